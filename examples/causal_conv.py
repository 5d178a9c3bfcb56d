"""Mamba's causal depthwise convolution of width 4, with SiLU. Channels come last."""

import torch

SHAPES = [{"tokens": 16}, {"tokens": 4096}]


class CausalConv(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(4096, 4096, 4, padding=3, groups=4096, dtype=torch.bfloat16)

    def forward(self, x):
        return torch.nn.functional.silu(self.conv(x.T)[:, : len(x)]).T


def get_inputs(tokens=4096):
    return torch.randn(tokens, 4096, dtype=torch.bfloat16)
