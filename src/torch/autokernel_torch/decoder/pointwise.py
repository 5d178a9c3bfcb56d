"""What lies around a prefill's products. `profile` writes each as a target."""

import torch
from torch import Tensor
from torch.nn import functional


def norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = heads.chunk(2, -1)
    return torch.addcmul(heads * cos[:, None], torch.cat((-high, low), -1), sin[:, None])


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return _rotate(q, cos, sin), _rotate(k, cos, sin)


def norm_rope(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, q_norm: Tensor, k_norm: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    return rope(norm(q, q_norm, eps), norm(k, k_norm, eps), cos, sin)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up
