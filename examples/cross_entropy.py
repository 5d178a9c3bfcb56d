"""Each token's loss over Llama 3's vocabulary."""

import torch

SHAPES = [{"tokens": 16}, {"tokens": 4096}]


def cross_entropy(logits, labels):
    return torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")


def get_inputs(tokens=4096):
    return torch.randn(tokens, 128256, dtype=torch.bfloat16), torch.randint(128256, (tokens,))
