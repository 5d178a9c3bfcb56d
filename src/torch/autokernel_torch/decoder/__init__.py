"""Runs a Llama-style model's generate() on decoder-layer and output-head.

A model's export holds a copy of this folder, so it imports nothing else of ours.
"""
