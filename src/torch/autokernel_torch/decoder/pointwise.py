"""What lies around a prefill's products. `profile` writes each as a target."""

from torch import Tensor
from torch.nn import functional


def norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = heads.shape[-1] // 2
    turned = heads * cos[:, None]
    turned[..., :half].addcmul_(heads[..., half:], sin[:, None, :half], value=-1)
    turned[..., half:].addcmul_(heads[..., :half], sin[:, None, half:])
    return turned


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return _rotate(q, cos, sin), _rotate(k, cos, sin)


def norm_rope(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, q_norm: Tensor, k_norm: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    return rope(norm(q, q_norm, eps), norm(k, k_norm, eps), cos, sin)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up
