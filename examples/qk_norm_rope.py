"""Qwen3's RMSNorm of each query and key head, then RoPE. q and k are views of one projection."""

import torch

SHAPES = [{"tokens": 16}, {"tokens": 4096}]


class QkNormRope(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.q_norm = torch.nn.RMSNorm(128, eps=1e-6, dtype=torch.bfloat16)
        self.k_norm = torch.nn.RMSNorm(128, eps=1e-6, dtype=torch.bfloat16)
        self.register_buffer("frequencies", 1e6 ** (-torch.arange(64) / 64))

    def forward(self, q, k, positions):
        angles = positions[:, None, None] * self.frequencies
        cos, sin = angles.cos(), angles.sin()

        def rotate(x):
            low, high = x.chunk(2, -1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)

        return rotate(self.q_norm(q)), rotate(self.k_norm(k))


def get_inputs(tokens=4096):
    q, k, _ = torch.randn(tokens, 48, 128, dtype=torch.bfloat16).split([32, 8, 8], 1)
    return q, k, torch.randint(32768, (tokens,))
