"""The custom operator torch.ops.my_op.forward."""

import ctypes
import functools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._runtime import check, define_operator, library, scratch_bytes
from ._signature import FIELDS, INPUTS, OPTIONS, OUTPUTS, TENSORS, TensorRule, implied_size

_ALIGNMENT_BYTES = 128
_NAMES = [rule.name for rule in INPUTS + OUTPUTS]

library.my_op_forward.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_size_t, ctypes.c_void_p]
_pack_addresses = struct.Struct(f"{len(TENSORS)}Q").pack


class _Prepared(NamedTuple):
    size: bytes
    output_shapes: list[list[int]]
    scratch_bytes: int


def _pack_size(size: Mapping[str, int]) -> bytes:
    return struct.pack(f"{len(FIELDS)}q", *(int(size[field]) for field in FIELDS))


def _tensor_bytes(size: bytes) -> dict[str, int]:
    result = (ctypes.c_size_t * len(TENSORS))()
    check(library.my_op_tensor_bytes(size, result))
    return {rule.name: count for rule, count in zip(TENSORS, result)}


def _check_inputs(inputs: Sequence[Tensor]) -> None:
    for rule, tensor in zip(INPUTS, inputs):
        if tensor.dtype != rule.dtype:
            raise TypeError(f"my_op: {rule.name} must be {rule.dtype}, not {tensor.dtype}.")
        if tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError("my_op: there is no backward pass. Call it under torch.no_grad().")


def _output_shape(rule: TensorRule, size: Mapping[str, int]) -> list[int]:
    if rule.shape:
        return [dimension.length(size) for dimension in rule.shape]
    return [_tensor_bytes(_pack_size(size))[rule.name] // rule.dtype.itemsize]


# A model repeats one size in every layer, and a small call is shorter than these checks.
@functools.lru_cache(maxsize=256)
def _prepare(
    device: int, shapes: tuple[torch.Size, ...], options: tuple[tuple[str, int], ...]
) -> _Prepared:
    size = implied_size(shapes, dict(options))
    packed = _pack_size(size)
    needed = _tensor_bytes(packed)
    output_shapes = [_output_shape(rule, size) for rule in OUTPUTS]
    for rule, shape in zip(INPUTS + OUTPUTS, [*shapes, *output_shapes]):
        if math.prod(shape) * rule.dtype.itemsize != needed[rule.name]:
            raise ValueError(
                f"my_op: {rule.name} is {list(shape)}, and at {size} it must have "
                f"{needed[rule.name] // rule.dtype.itemsize} elements. Check the keyword arguments."
            )
    return _Prepared(packed, output_shapes, scratch_bytes(packed))


def _usable(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() and tensor.data_ptr() % _ALIGNMENT_BYTES == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _results(like: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    return [like.new_empty(shape, dtype=rule.dtype) for rule, shape in zip(OUTPUTS, shapes)]


def _returned(outputs: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _launch(
    inputs: Sequence[Tensor], options: Mapping[str, int], device: int, stream: int
) -> list[Tensor]:
    prepared = _prepare(device, tuple(tensor.shape for tensor in inputs), tuple(options.items()))
    outputs = _results(inputs[0], prepared.output_shapes)
    # PyTorch hands the copies and the scratch out again only to later work on the same stream.
    tensors = dict(zip(_NAMES, [*map(_usable, inputs), *outputs]))
    room = prepared.scratch_bytes
    scratch = inputs[0].new_empty(room, dtype=torch.uint8) if room else None
    addresses = _pack_addresses(*[tensors[rule.name].data_ptr() for rule in TENSORS])
    scratch_address = 0 if scratch is None else scratch.data_ptr()
    check(library.my_op_forward(prepared.size, addresses, scratch_address, room, stream))
    return outputs


def _run(*inputs: Tensor, **options: int) -> Tensor | tuple[Tensor, ...]:
    _check_inputs(inputs)
    device = inputs[0].get_device()
    if not all(tensor.is_cuda and tensor.get_device() == device for tensor in inputs):
        places = ", ".join(str(tensor.device) for tensor in inputs)
        raise ValueError(f"my_op: the inputs must be on one NVIDIA GPU, not on {places}.")
    if device != torch.cuda.current_device():
        with torch.cuda.device(device):
            return _run(*inputs, **options)
    return _returned(_launch(inputs, options, device, torch._C._cuda_getCurrentRawStream(device)))


def _infer(*inputs: Tensor, **options: int) -> Tensor | tuple[Tensor, ...]:
    _check_inputs(inputs)
    size = implied_size([tensor.shape for tensor in inputs], options)
    return _returned(_results(inputs[0], [_output_shape(rule, size) for rule in OUTPUTS]))


def _schema() -> str:
    parameters = [f"Tensor {rule.name}" for rule in INPUTS]
    if OPTIONS:
        parameters += ["*", *(f"int {name}={default}" for name, default in OPTIONS.items())]
    return f"forward({', '.join(parameters)}) -> ({', '.join('Tensor' for _ in OUTPUTS)})"


operator = define_operator(_schema(), _run, _infer)
