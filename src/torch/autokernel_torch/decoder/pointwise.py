"""What lies around a prefill's products. A kernel may take the place of each."""

from collections.abc import Mapping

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


def rope(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, layer: Mapping[str, Tensor], eps: float
) -> tuple[Tensor, Tensor]:
    if "q_norm" in layer:
        q, k = norm(q, layer["q_norm"], eps), norm(k, layer["k_norm"], eps)
    return _rotate(q, cos, sin), _rotate(k, cos, sin)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up
