"""Chooses between the kernel and the user's own code. torch.compile traces it, and so guards on it."""

import functools
import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._arguments import ARGUMENTS, RESULT, STORED, Found
from ._built import DEVICE_TYPE
from ._call import prepare as prepare_call
from ._eager import gains_outside_a_graph, is_capturing
from ._op import Prepared, launch, operator, prepare, shared_memory, span
from ._signature import (
    DEFAULTS,
    FIELDS,
    INPUTS,
    OUTPUTS,
    SCALARS,
    Size,
    TensorRule,
    has_strides,
    read_json,
    solve_size,
)
from ._wins import MEASURED, wins_at

POLICIES = ("where_faster", "as_in_a_graph", "always", "never")
_MOST_ELEMENTS = 2**31 - 1
_MOST_REMEMBERED = 1024
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_CHECKED = read_json("checked.json")

# A rehearsal's kernel is emulated, so it never wins.
policy = "where_faster" if DEVICE_TYPE == "cuda" else "always"
last_refusal = ""  # Of any call outside torch.compile.
_log = logging.getLogger(__package__)
# Only then do the shapes of a call's arguments tell its size.
_IS_FLAT = all(node.kind in ("tensor", "scalar", "constant") for node in ARGUMENTS)


def _bytes(rule: TensorRule, size: Size) -> int:
    return span(rule.shape_at(size), rule.strides_at(size)) * int(rule.dtype.itemsize)


def _byte_limit(rule: TensorRule, checked: Sequence[Size]) -> int:
    """An offset of 32 bits fails past 2 or 4 GiB, and only a timed size is checked that large."""
    largest = max((_bytes(rule, size) for size in checked), default=0)
    return next(limit for limit in (2**31, 2**32, 2**62) if largest <= limit)


_BYTE_LIMITS = [_byte_limit(rule, [it["size"] for it in MEASURED]) for rule in INPUTS + OUTPUTS]


class NoGain(str):
    """A reason that holds for every call of that size outside a graph."""


class Way(NamedTuple):
    """How the kernel takes a call."""

    size: Size
    prepared: Prepared | None = None  # None while torch.compile traces.
    needs_a_graph: bool = False


_LOST = f"the kernel was not {'faster at such a size' if MEASURED else 'timed beside PyTorch'}"
_TOO_SHORT = NoGain("so short a call gains only in a CUDA graph")
_remembered: dict[Any, Way | str] = {}
_without_gain: set[Any] = set()


class Choice(NamedTuple):
    uses_kernel: bool
    reason: str


def use_kernel(when: str) -> None:
    """Where it is faster, where it would be in a CUDA graph, wherever it applies, or nowhere."""
    global policy
    if when not in POLICIES:
        raise ValueError(f"my_drop_in: use_kernel takes one of {POLICIES}, not {when!r}.")
    policy = when
    _remembered.clear()
    _without_gain.clear()


def _shapes(args: Any, kwargs: Any) -> Any:
    given = *args, *kwargs.values()
    return *[type(it) in _PLAIN_TYPES and not it.is_nested and it.shape for it in given], *kwargs


def is_known_not_to_gain(args: Any, kwargs: Any) -> bool:
    """For a short call, even the choice would cost more than the user's own code."""
    if torch.compiler.is_compiling() or not _without_gain:
        return False
    return _shapes(args, kwargs) in _without_gain and not is_capturing()


def remember_refusal(reason: str, args: Any, kwargs: Any) -> None:
    global last_refusal
    if torch.compiler.is_compiling():
        return
    last_refusal = reason
    if _IS_FLAT and isinstance(reason, NoGain):
        if len(_without_gain) >= _MOST_REMEMBERED:
            _without_gain.clear()
        _without_gain.add(_shapes(args, kwargs))


@functools.cache
def _why_not_loaded(device: int) -> str | None:
    try:
        prepare_call(device, tuple(DEFAULTS.values()))
    except RuntimeError as error:
        return str(error)
    except ValueError:
        pass  # It has loaded, and that size is not the question.
    return None


@torch.compiler.assume_constant_result
def _why_not_on(device: int) -> str | None:
    return _why_not_loaded(device)


def _why_not_tensors(inputs: Sequence[Tensor]) -> str | None:
    device = inputs[0].device
    for rule, tensor in zip(INPUTS, inputs):
        if tensor.dtype != rule.dtype:
            return f"{rule.name} is not {rule.dtype}"
        if tensor.device.type != DEVICE_TYPE or tensor.device != device:
            return (
                f"{rule.name} is on {tensor.device}, and the kernel needs one {DEVICE_TYPE} device"
            )
    return _why_not_on(device.index or 0)


def _is_checked(size: Size) -> bool:
    """Code that ran out of memory was checked up to some sizes. Any other failure may be anywhere."""
    if _CHECKED is None:
        return True
    lengths = [size[name] for name in _CHECKED["fields"]]
    return any(
        all(n == most if _CHECKED["has_gaps"] else n <= most for n, most in zip(lengths, checked))
        for checked in _CHECKED["sizes"]
    )


def _why_not_size(inputs: Sequence[Tensor], found: Found, size: Size) -> str | None:
    for rule, tensor in zip(INPUTS, inputs):
        if not rule.fits(tensor.shape, size):
            return f"{rule.name} does not have the shape {rule.describe_shape()}"
        if not has_strides(tensor, rule.strides_at(size)):
            return f"{rule.name} has other strides than in the example"
    for formula, value in found.sizes:
        if formula.at(size) != value:
            return f"an int argument is not {formula.text}"
    for name, (_, least, most, step) in FIELDS.items():
        if size[name] < least or size[name] > most or size[name] % step != 0:
            kind = f"a multiple of {step} " if step > 1 else ""
            return f"{name} is not {kind}from {least} to {most}, as was checked"
    for rule, limit in zip(INPUTS + OUTPUTS, _BYTE_LIMITS):
        if math.prod(rule.shape_at(size)) > _MOST_ELEMENTS:
            return f"{rule.name} has 2^31 elements or more"
        if _bytes(rule, size) > limit:
            return f"{rule.name} is over {limit >> 30} GiB, which it was at no timed size"
    only = STORED.get("only_sizes")
    if only and not any(all(size[name] == n for name, n in it.items()) for it in only):
        return "the kernel was checked only at the sizes of its workloads"
    if not _is_checked(size):
        return "the reference failed at some sizes, and this is none that was checked"
    return None if policy == "always" or wins_at(size) else _LOST


def _way_or_reason(inputs: Sequence[Tensor], found: Found) -> Way | str:
    reason = _why_not_tensors(inputs)
    if reason is not None:
        return reason
    size = solve_size([tensor.shape for tensor in inputs], {}, found.sizes)
    return _why_not_size(inputs, found, size) or Way(size)


def _prepared_way_or_reason(inputs: Sequence[Tensor], found: Found) -> Way | str:
    answer = _way_or_reason(inputs, found)
    if isinstance(answer, str):
        return NoGain(answer) if answer is _LOST else answer
    shapes = tuple(tensor.shape for tensor in inputs)
    try:
        prepared = prepare(inputs[0].device.index or 0, shapes, tuple(answer.size.items()))
    except ValueError as error:
        return str(error)
    needs_a_graph = policy == "where_faster" and not gains_outside_a_graph(answer.size)
    return Way(answer.size, prepared, needs_a_graph)


def _remembered_way_or_reason(inputs: Sequence[Tensor], found: Found) -> Way | str:
    key = (*[(it.shape, it.stride(), it.dtype, it.device) for it in inputs], *found.sizes)
    answer = known = _remembered.get(key)
    if answer is None:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        answer = _remembered[key] = _prepared_way_or_reason(inputs, found)
    if not isinstance(answer, str) and answer.needs_a_graph and not is_capturing():
        answer = _TOO_SHORT
    if known is None:
        _log.info("%s: %s", [tensor.shape for tensor in inputs], describe(answer))
    return answer if isinstance(answer, str) else shared_memory(inputs) or answer


def choose(found: Found) -> Way | str:
    """How the kernel takes this call, or the reason why it does not."""
    if policy == "never":
        return 'use_kernel("never") was called'
    if torch.is_autocast_enabled(DEVICE_TYPE):
        return "autocast is on"
    inputs = [found.tensors[rule.name] for rule in INPUTS]
    wants_gradients = torch.is_grad_enabled()
    for rule, tensor in zip(INPUTS, inputs):
        if type(tensor) not in _PLAIN_TYPES or tensor.layout != torch.strided or tensor.is_nested:
            return f"{rule.name} is no plain tensor"
        if wants_gradients and tensor.requires_grad:
            return f"{rule.name} needs a gradient: call it under torch.no_grad()"
    for name, _, _, least, most in SCALARS:
        if not least <= found.scalars[name] <= most:
            return f"{name} is not from {least:g} to {most:g}, as was checked"
    if torch.compiler.is_compiling():
        return _way_or_reason(inputs, found)
    # vmap and grad wrap their tensors, forward-mode AD adds to them, and a trace would keep a size.
    if (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.jit.is_tracing()
    ):
        return "the call is being transformed or traced"
    if any(map(Tensor.is_neg, inputs)):
        return "a tensor's memory holds its negation"
    return _remembered_way_or_reason(inputs, found)


def describe(answer: Way | str) -> Choice:
    if isinstance(answer, str):
        return Choice(False, str(answer))
    if policy == "always":
        return Choice(True, "the kernel is used wherever it applies")
    return Choice(True, "the kernel was faster at such a size")


def run_kernel(found: Found, way: Way) -> Any:
    """Returns what the user's code would."""
    inputs = [found.tensors[rule.name] for rule in INPUTS]
    # The dispatcher takes longer than a small kernel, and is needed only by what watches operators.
    if way.prepared is None or torch._C._len_torch_dispatch_stack() > 0:
        result = operator(*inputs, **found.scalars, **way.size)
    else:
        result = launch(way.prepared, inputs, [found.scalars[it.name] for it in SCALARS])
    outputs = [result] if len(OUTPUTS) == 1 else result or ()
    values = {**found.tensors, **found.scalars}
    for rule, tensor in zip(OUTPUTS, outputs):
        values[rule.name] = tensor
    return RESULT.build(values, way.size)
