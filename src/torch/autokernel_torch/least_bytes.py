"""A lower bound on the memory that a right kernel touches, for the floor under its time."""

import math
import random

from .families import draw, narrowed
from .operation import Operation, Tensors
from .signature import Size, TensorSpec

PROBES = 128
# By Hoeffding's inequality, the probes overstate a share by more than this once in a million times.
MARGIN = math.sqrt(math.log(1e6) / (2 * PROBES))
# Far more than any order of summation or close call explains.
PLAIN_CHANGE = 0.25


def _distinct_bytes(spec: TensorSpec, size: Size) -> int:
    return min(math.prod(spec.layout(size)[0]), spec.span(size)) * spec.torch_dtype.itemsize


def _differ(usual: Tensors, results: Tensors) -> bool:
    for name, one in usual.items():
        one, other = one.float(), results[name].float()
        scale = one.abs().maximum(one.abs().mean())
        if ((other - one).abs() > PLAIN_CHANGE * scale).any():
            return True
    return False


def least_bytes(operation: Operation, size: Size, seed: int) -> float:
    """A kernel must write the outputs, and read each value that can change them by itself."""
    written = sum(_distinct_bytes(spec, size) for spec in operation.written if not spec.is_read)
    # A value that an update in place leaves alone would seem to matter.
    specs = [spec for spec in operation.read if spec.takes_new_values and not spec.is_written]
    if not specs:
        return written
    inputs = draw(operation, size, "example", seed)
    usual = operation.call(inputs)
    weights = [_distinct_bytes(spec, size) for spec in specs]
    dice = random.Random(seed)
    matters = 0
    for spec in dice.choices(specs, weights, k=PROBES):
        tensor = inputs.tensors[spec.name]
        place = tuple(dice.randrange(length) for length in tensor.shape)
        value = tensor[place].clone()
        tensor[place] = narrowed(1e3 * value.float(), tensor.dtype)
        matters += _differ(usual, operation.call(inputs))
        tensor[place] = value
    return written + sum(weights) * max(matters / PROBES - MARGIN, 0)
