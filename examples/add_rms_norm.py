"""The step between two layers of a Llama, in place and in fp16, as inference servers do it."""

import torch

SHAPES = [{"tokens": 16}, {"tokens": 4096}]


def add_rms_norm(x, residual, weight, eps=1e-6):
    residual += x
    wide = residual.float()
    x.copy_((wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).half() * weight)


def get_inputs(tokens=4096):
    x, residual = (torch.randn(tokens, 4096, dtype=torch.float16) for _ in range(2))
    return x, residual, torch.nn.Parameter(torch.ones(4096, dtype=torch.float16))
