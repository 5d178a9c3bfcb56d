"""A module with weights, a submodule, a function and settings."""

import torch
from torch import nn


class Settings:
    def __init__(self, gain):
        self.gain = gain
        self.unread = object()


class Gated(nn.Module):
    def __init__(self, width, gain=2.0):
        super().__init__()
        self.gate = nn.Linear(width, width, bias=False)
        self.twin = self.gate
        self.squash = torch.sigmoid
        self.settings = Settings(gain)

    def forward(self, x):
        return x * self.squash(self.twin(x)) * self.settings.gain


def get_init_inputs():
    return [8]


def get_inputs(rows=8):
    return [torch.randn(rows, 8)]
