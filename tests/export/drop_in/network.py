"""A model of which two modules are what gated.py's kernel stands for."""

import torch
from gated import Gated
from torch import nn


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Gated(8), Gated(8), nn.Linear(8, 4), Gated(4)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def get_inputs():
    return [torch.randn(4, 8)]
