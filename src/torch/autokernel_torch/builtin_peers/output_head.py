import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm

from . import Peers, Size, eager_and_compiled, elements

EPSILON = 1e-5


def inputs(size: Size, device: torch.device) -> list[Tensor]:
    hidden = size["hidden"]
    shapes = (size["batch"], hidden), (hidden,), (size["vocabulary"], hidden)
    return [elements(size, device, *shape) for shape in shapes]


def logits(x: Tensor, norm: Tensor, weight: Tensor) -> Tensor:
    return linear(rms_norm(x, norm.shape, norm, EPSILON), weight)


def peers(size: Size, device: torch.device) -> Peers:
    return eager_and_compiled(logits)
