"""`autokernel profile` for a PyTorch model. task.py is where it starts."""
