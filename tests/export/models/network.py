import torch
from blocks import Gate
from torch import nn


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=1) for _ in range(4))
        self.gates = nn.ModuleList(Gate(4) for _ in range(4))
        self.drop = nn.ReLU()
        self.drop.register_forward_hook(lambda module, args, out: out.sin().exp())

    def forward(self, images):
        for convolution, gate in zip(self.convolutions, self.gates):
            images = gate(convolution(images), gain=2.0)
        return self.drop(images)


model = Network().to(memory_format=torch.channels_last)


def get_inputs(batch=2):
    return torch.randn(batch, 4, 6, 6).to(memory_format=torch.channels_last)
