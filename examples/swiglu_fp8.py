"""SwiGLU, quantised to fp8 with one scale for each token."""

import torch

SHAPES = [{"tokens": 16}, {"tokens": 4096}]


def swiglu_fp8(gate_up):
    gate, up = gate_up.float().chunk(2, -1)
    y = torch.nn.functional.silu(gate) * up
    scale = y.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
    return (y / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def get_inputs(tokens=4096):
    return torch.randn(tokens, 2 * 14336, dtype=torch.bfloat16)
