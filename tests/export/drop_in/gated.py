"""A module with weights, a submodule and a setting."""

import torch
from torch import nn


class Gated(nn.Module):
    def __init__(self, width, gain=2.0):
        super().__init__()
        self.gate = nn.Linear(width, width, bias=False)
        self.gain = gain

    def forward(self, x):
        return x * torch.sigmoid(self.gate(x)) * self.gain


def get_init_inputs():
    return [8]


def get_inputs(rows=8):
    return [torch.randn(rows, 8)]
