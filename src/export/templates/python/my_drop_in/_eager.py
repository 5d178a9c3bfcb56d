"""Wins are measured in CUDA graphs. Outside one, a call lasts at least as long as its Python."""

import math

import torch

from ._arguments import STORED
from ._built import DEVICE_TYPE
from ._signature import INPUTS, OUTPUTS, Size
from ._wins import MEASURED

# Estimates of time on the host: of one of PyTorch's calls, and of ours by what it has to check.
TORCH_CALL_US = 6
LEAST_US, TENSOR_US, MODULE_US = 25, 4, 8
HOST_US = LEAST_US + TENSOR_US * len(INPUTS + OUTPUTS) + MODULE_US * len(STORED.get("module", ()))


def is_capturing() -> bool:
    return DEVICE_TYPE == "cuda" and torch.cuda.is_current_stream_capturing()


def _elements(size: Size) -> int:
    return max(1, sum(math.prod(rule.shape_at(size)) for rule in INPUTS + OUTPUTS))


def _pytorch_gpu_us(size: Size) -> float:
    """At least. It is scaled down from larger sizes, and never up from a launch's bare latency."""
    shares = [min(_elements(size) / _elements(it["size"]), 1) for it in MEASURED]
    return max((share * it["peer_us"] for share, it in zip(shares, MEASURED)), default=0)


def gains_outside_a_graph(size: Size) -> bool:
    """Whether the user's own code keeps the host or the GPU busy for as long as our call takes."""
    return bool(max(TORCH_CALL_US * STORED["torch_calls"], _pytorch_gpu_us(size)) >= HOST_US)
