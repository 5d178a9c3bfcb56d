"""A file beside mix.py, which imports it."""

LARGEST = 400
