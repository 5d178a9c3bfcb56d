"""A kernel for PyTorch, exported by autokernel. See README.md and card.md."""
