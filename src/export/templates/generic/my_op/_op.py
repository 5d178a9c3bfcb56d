"""The custom operator torch.ops.my_op.forward."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from . import _call
from ._runtime import aligned_empty, common_device, define_operator
from ._signature import (
    FIELDS,
    INPUTS,
    OPTIONS,
    OUTPUTS,
    SCALARS,
    TENSORS,
    Size,
    TensorRule,
    has_strides,
    implied_size,
)

Result: TypeAlias = Tensor | tuple[Tensor, ...] | None

_UPDATED = [index for index, rule in enumerate(INPUTS) if rule.is_in_place]
_TARGET_ORDER = [(INPUTS + OUTPUTS).index(rule) for rule in TENSORS]
_SCHEMA_TYPES = {"f32": "float", "i32": "int", "i64": "int", "bool": "bool"}


class Prepared(NamedTuple):
    call: _call.Call
    input_strides: list[list[int]]
    output_layouts: list[tuple[list[int], list[int]]]


def _check_inputs(inputs: Sequence[Tensor]) -> None:
    for rule, tensor in zip(INPUTS, inputs):
        if tensor.dtype != rule.dtype:
            raise TypeError(f"my_op: {rule.name} must be {rule.dtype}, not {tensor.dtype}.")
        if tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError("my_op: there is no backward pass. Call it under torch.no_grad().")


def _fields(size: Size) -> tuple[int, ...]:
    return tuple(int(size[field]) for field in FIELDS)


def _output_layout(rule: TensorRule, size: Size) -> tuple[list[int], list[int]]:
    if rule.shape is not None:
        return rule.shape_at(size), rule.strides_at(size)
    return [_call.tensor_bytes(_fields(size))[TENSORS.index(rule)] // rule.dtype.itemsize], []


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from the first to the last."""
    if not strides:
        return math.prod(shape)
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides))


# A small call is shorter than these checks.
@functools.lru_cache(maxsize=256)
def prepare(
    device: int, shapes: tuple[torch.Size, ...], options: tuple[tuple[str, int], ...]
) -> Prepared:
    size = implied_size(shapes, dict(options))
    needed = dict(zip(TENSORS, _call.tensor_bytes(_fields(size))))
    input_strides = [rule.strides_at(size) for rule in INPUTS]
    output_layouts = [_output_layout(rule, size) for rule in OUTPUTS]
    layouts = [*zip(shapes, input_strides), *output_layouts]
    for rule, (shape, strides) in zip(INPUTS + OUTPUTS, layouts):
        if span(shape, strides) * rule.dtype.itemsize != needed[rule]:
            raise ValueError(
                f"my_op: {rule.name} is {list(shape)}, and at {size} it must have "
                f"{needed[rule] // rule.dtype.itemsize} elements. Check the keyword arguments."
            )
    return Prepared(_call.prepare(device, _fields(size)), input_strides, output_layouts)


def _usable(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    if has_strides(tensor, strides):
        if tensor.data_ptr() % _call.ALIGNMENT_BYTES == 0:
            return tensor
        # As a whole, since elements may share their memory.
        flat = [span(tensor.shape, strides)]
        copy = aligned_empty(flat, tensor.dtype, tensor.device)
        return copy.copy_(tensor.as_strided(flat, [1])).as_strided(tensor.shape, tensor.stride())
    return aligned_empty(tensor.shape, tensor.dtype, tensor.device, strides).copy_(tensor)


def _addresses(tensor: Tensor) -> tuple[int, int]:
    begin = tensor.data_ptr()
    return begin, begin + span(tensor.shape, tensor.stride()) * tensor.element_size()


def shared_memory(inputs: Sequence[Tensor]) -> str | None:
    """Names two inputs that overlap, of which the kernel updates one."""
    spans = [_addresses(tensor) for tensor in inputs] if _UPDATED else []
    for updated in _UPDATED:
        for other, (begin, end) in enumerate(spans):
            if other != updated and begin < spans[updated][1] and spans[updated][0] < end:
                return f"{INPUTS[updated].name} is updated and overlaps {INPUTS[other].name}"
    return None


def _returned(outputs: Sequence[Tensor]) -> Result:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def run(*inputs: Tensor, **options: Any) -> Result:
    _check_inputs(inputs)
    scalars = [options.pop(scalar.name, scalar.default) for scalar in SCALARS]
    shapes = tuple([tensor.shape for tensor in inputs])
    prepared = prepare(common_device(*inputs), shapes, tuple(options.items()))
    return launch(prepared, inputs, scalars)


def launch(prepared: Prepared, inputs: Sequence[Tensor], scalars: Sequence[float]) -> Result:
    """For inputs of the dtypes, the shapes and the device that were prepared for."""
    # PyTorch hands the copies out again only to later work on the same stream.
    tensors = list(map(_usable, inputs, prepared.input_strides))
    if overlap := shared_memory(tensors):
        raise ValueError(f"my_op: {overlap}. Pass a clone of the other.")
    device = inputs[0].device
    for rule, (shape, strides) in zip(OUTPUTS, prepared.output_layouts):
        tensors.append(aligned_empty(shape, rule.dtype, device, strides))
    prepared.call.run([tensors[index] for index in _TARGET_ORDER], scalars)
    for index in _UPDATED:
        if tensors[index] is not inputs[index]:
            inputs[index].copy_(tensors[index])
        torch.autograd.graph.increment_version(inputs[index])
    return _returned(tensors[len(inputs) :])


def _infer(*inputs: Tensor, **options: Any) -> Result:
    _check_inputs(inputs)
    fields = {name: value for name, value in options.items() if name in OPTIONS}
    size = implied_size([tensor.shape for tensor in inputs], fields)
    outputs = []
    for rule in OUTPUTS:
        shape, strides = _output_layout(rule, size)
        like = inputs[0].new_empty(shape, dtype=rule.dtype)
        outputs.append(like.new_empty_strided(shape, strides) if strides else like)
    return _returned(outputs)


def _schema() -> str:
    parameters = [
        f"Tensor(a{index}!) {rule.name}" if rule.is_in_place else f"Tensor {rule.name}"
        for index, rule in enumerate(INPUTS)
    ]
    keywords = [f"{_SCHEMA_TYPES[it.type]} {it.name}={it.default}" for it in SCALARS]
    keywords += [f"SymInt {name}={default}" for name, default in OPTIONS.items()]
    if keywords:
        parameters += ["*", *keywords]
    return f"forward({', '.join(parameters)}) -> ({', '.join('Tensor' for _ in OUTPUTS)})"


operator = define_operator(_schema(), run, _infer)
