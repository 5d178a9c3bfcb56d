"""Reads a user's PyTorch code and judges kernels against it. The user's own Python runs this."""
