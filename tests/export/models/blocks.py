import torch.nn.functional as F
from torch import nn

SHIFT = 0.5


def squash(x):
    return F.softsign(x + SHIFT)


class Gate(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        self.act = squash

    def forward(self, x, gain):
        return self.act(self.norm(x)) * x * gain
