import torch
from torch import Tensor

from . import COMPILED, EAGER, Peers, Size, normals

EPSILON = 1e-5


def inputs(size: Size, device: torch.device) -> list[Tensor]:
    rows = [normals(device, size["rows"], size["width"]) for _ in range(2)]
    return [*rows, normals(device, size["width"])]


def exact(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x.float() + residual.float()
    scale = torch.rsqrt(total.square().mean(dim=-1, keepdim=True) + EPSILON)
    return total.to(x.dtype), (total * scale * weight.float()).to(x.dtype)


def usual(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return total, torch.nn.functional.rms_norm(total, weight.shape, weight, EPSILON)


def peers(size: Size, device: torch.device) -> Peers:
    # Each size gets code of its own. fullgraph makes falling back to eager an error.
    return {EAGER: usual, COMPILED: torch.compile(exact, dynamic=False, fullgraph=True)}
