"""The custom operator torch.ops.my_op.forward."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from . import _call
from ._runtime import aligned_empty, common_device, define_operator
from ._signature import FIELDS, INPUTS, OPTIONS, OUTPUTS, TENSORS, TensorRule, implied_size

Result: TypeAlias = Tensor | tuple[Tensor, ...] | None

_UPDATED = [index for index, rule in enumerate(INPUTS) if rule.is_in_place]
_TARGET_ORDER = [(INPUTS + OUTPUTS).index(rule) for rule in TENSORS]


class _Prepared(NamedTuple):
    call: _call.Call
    output_shapes: list[list[int]]


def _check_inputs(inputs: Sequence[Tensor]) -> None:
    for rule, tensor in zip(INPUTS, inputs):
        if tensor.dtype != rule.dtype:
            raise TypeError(f"my_op: {rule.name} must be {rule.dtype}, not {tensor.dtype}.")
        if tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError("my_op: there is no backward pass. Call it under torch.no_grad().")


def _fields(size: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(int(size[field]) for field in FIELDS)


def _output_shape(rule: TensorRule, size: Mapping[str, int]) -> list[int]:
    if rule.shape is not None:
        return [dimension.length(size) for dimension in rule.shape]
    return [_call.tensor_bytes(_fields(size))[TENSORS.index(rule)] // rule.dtype.itemsize]


# A small call is shorter than these checks.
@functools.lru_cache(maxsize=256)
def _prepare(
    device: int, shapes: tuple[torch.Size, ...], options: tuple[tuple[str, int], ...]
) -> _Prepared:
    size = implied_size(shapes, dict(options))
    needed = dict(zip(TENSORS, _call.tensor_bytes(_fields(size))))
    output_shapes = [_output_shape(rule, size) for rule in OUTPUTS]
    for rule, shape in zip(INPUTS + OUTPUTS, [*shapes, *output_shapes]):
        if math.prod(shape) * rule.dtype.itemsize != needed[rule]:
            raise ValueError(
                f"my_op: {rule.name} is {list(shape)}, and at {size} it must have "
                f"{needed[rule] // rule.dtype.itemsize} elements. Check the keyword arguments."
            )
    return _Prepared(_call.prepare(device, _fields(size)), output_shapes)


def _usable(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() and tensor.data_ptr() % _call.ALIGNMENT_BYTES == 0:
        return tensor
    return aligned_empty(tensor.shape, tensor.dtype, tensor.device).copy_(tensor)


def _span(tensor: Tensor) -> tuple[int, int]:
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def shared_memory(inputs: Sequence[Tensor]) -> str | None:
    """Names two inputs that overlap, of which the kernel updates one."""
    spans = [_span(tensor) for tensor in inputs] if _UPDATED else []
    for updated in _UPDATED:
        for other, (begin, end) in enumerate(spans):
            if other != updated and begin < spans[updated][1] and spans[updated][0] < end:
                return f"{INPUTS[updated].name} is updated and overlaps {INPUTS[other].name}"
    return None


def _returned(outputs: Sequence[Tensor]) -> Result:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def _run(*inputs: Tensor, **options: int) -> Result:
    _check_inputs(inputs)
    shapes = tuple(tensor.shape for tensor in inputs)
    call, output_shapes = _prepare(common_device(*inputs), shapes, tuple(options.items()))
    # PyTorch hands the copies out again only to later work on the same stream.
    tensors = [_usable(tensor) for tensor in inputs]
    if overlap := shared_memory(tensors):
        raise ValueError(f"my_op: {overlap}. Pass a clone of the other.")
    device = inputs[0].device
    for rule, shape in zip(OUTPUTS, output_shapes):
        tensors.append(aligned_empty(shape, rule.dtype, device))
    call.run([tensors[index] for index in _TARGET_ORDER])
    for index in _UPDATED:
        if tensors[index] is not inputs[index]:
            inputs[index].copy_(tensors[index])
        torch.autograd.graph.increment_version(inputs[index])
    return _returned(tensors[len(inputs) :])


def _infer(*inputs: Tensor, **options: int) -> Result:
    _check_inputs(inputs)
    size = implied_size([tensor.shape for tensor in inputs], options)
    return _returned(
        [inputs[0].new_empty(_output_shape(rule, size), dtype=rule.dtype) for rule in OUTPUTS]
    )


def _schema() -> str:
    parameters = [
        f"Tensor(a{index}!) {rule.name}" if rule.is_in_place else f"Tensor {rule.name}"
        for index, rule in enumerate(INPUTS)
    ]
    if OPTIONS:
        parameters += ["*", *(f"int {name}={default}" for name, default in OPTIONS.items())]
    return f"forward({', '.join(parameters)}) -> ({', '.join('Tensor' for _ in OUTPUTS)})"


operator = define_operator(_schema(), _run, _infer)
