"""Learns all that a target needs from the user's code, by calling it on the CPU at small sizes
and on the meta device, which has shapes and no values, at large ones."""

import dataclasses
import inspect
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from .channel import Refusal
from .formulas import Axis, Fitter, first_that
from .indices import learn_rare_indices, refuse_repeated_writes
from .layout import TAKEN_NAMES, all_leaves, dense_strides, describe_call, numbers_of
from .module_facts import module_facts
from .operation import Operation
from .reached_code import Reached, reached_by, refuse_globals, refuse_unregistered, tensors_held
from .self_test import require_dependence, require_repeatable
from .signature import Signature, Size, tensors_in
from .user_code import UserCode, map_tensors
from .value_ranges import learn_masks, learn_scalar_ranges, learn_values, require_varied_integers

CPU = torch.device("cpu")
META = torch.device("meta")
MOST_TENSORS = 64
MOST_AXES = 8
# How far past the user's own sizes a kernel must work.
REACH = 4
LOOKUPS = ("embedding", "gather", "index", "index_copy", "index_put", "index_select", "scatter")
LONGEST_AXIS = 2**31 - 1
# What the CPU device emulates in a few milliseconds, in elements of all that varies.
SMALL_ELEMENTS = 1 << 14
SMALL_OPERATIONS = 1 << 22
# The CPU computes the reference of the smallest size in float64, with its temporaries.
MOST_CPU_ELEMENTS = 1 << 29


@dataclass
class Survey:
    signature: Signature
    small_size: dict[str, int]
    # About how many operations a call takes: a factor, and the power of each axis.
    work: tuple[float, dict[str, int]]
    reached: Reached = field(default_factory=dict)


def elements(signature: Signature, size: Size) -> int:
    return sum(spec.span(size) for spec in signature.tensors)


def _refuse_bound_tensors(code: UserCode) -> None:
    function = inspect.unwrap(code.function.forward if code.is_module else code.function)
    if inspect.isfunction(function) or inspect.ismethod(function):
        refuse_globals(code.entry, dict(inspect.getclosurevars(function).nonlocals))
    owner = getattr(function, "__self__", function)
    bound = [owner, getattr(owner, "__dict__", {}), getattr(owner, "args", ())]
    if not code.is_module and any(True for _ in tensors_held(bound)):
        raise Refusal(
            f"{code.entry} is bound to tensors, which a kernel cannot see. Name the nn.Module "
            "that holds them, or pass them as arguments."
        )


class _Operators(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.add(func.overloadpacket.__name__.rstrip("_"))
        return func(*args, **(kwargs or {}))


class _TorchCalls(TorchFunctionMode):
    """Counts those that make a new tensor. A GPU fuses some that the CPU splits into operators."""

    count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = {id(leaf) for leaf in tree_leaves((args, kwargs))}
        self.count += any(
            isinstance(leaf, torch.Tensor) and id(leaf) not in given and not leaf._is_view()
            for leaf in tree_leaves(result)
        )
        return result


class _Caller:
    """Calls the code at any size, as cheaply as it allows."""

    def __init__(self, code: UserCode, defaults: Size) -> None:
        self.code = code
        self.resized: list[int] = []
        self.device = META
        try:
            self.usual = describe_call(code, defaults, [], META)
        except Refusal:
            raise
        except Exception:
            # It looks at values, or it is at fault, which the CPU will say more plainly.
            self.device = CPU
            self.usual = describe_call(code, defaults, [], CPU)

    def numbers(self, size: Size) -> list[int] | None:
        try:
            found = describe_call(self.code, size, self.resized, self.device)
        except Exception:
            return None
        if self._form(found) != self._form(self.usual):
            return None
        return [int(owner[key]) for owner, key in numbers_of(found)]

    @staticmethod
    def _form(signature: Signature) -> object:
        leaves = all_leaves({"tuple": [{"dict": signature.arguments}, signature.result]})
        tensors = [(spec.dtype, len(spec.shape)) for spec in signature.tensors]
        return tensors, [leaf.get("constant", list(leaf)) for leaf in leaves]

    def vary_rows(self) -> dict[str, int]:
        """With no axis named, the first argument's rows vary, with those of what must follow."""
        specs = [spec for spec in self.usual.tensors if spec.is_read and not spec.state]
        if not specs or not specs[0].shape:
            return {}
        rows, rank = specs[0].shape[0], len(specs[0].shape)
        is_written = any(spec.role == "in_place" for spec in specs)
        alike = [
            position
            for position, spec in enumerate(specs)
            if spec.shape[:1] == [rows]
            and int(spec.strides[0]) == max(map(int, spec.strides))
            # Drawn rows repeat, and two writes to one place would race.
            and not (spec.role == "index" and is_written)
        ]
        same_rank = [position for position in alike if len(specs[position].shape) == rank]
        for self.resized in (same_rank, alike[:1], alike):
            if 0 in self.resized and self.numbers({"rows": int(rows) + 1}):
                return {"rows": int(rows)}
        self.resized = []
        return {}

    def _call_under(self, mode: AbstractContextManager[object], size: Size) -> Any:
        arguments = self.code.example(size, self.resized, self.device)
        state = map_tensors(lambda t: t.detach().to(self.device, copy=True), self.code.state())
        with mode:
            return self.code.call(arguments, state, self.device)

    def results(self, size: Size) -> dict[str, torch.Tensor]:
        return tensors_in(self.usual.result, self._call_under(nullcontext(), size))

    def operations(self, size: Size) -> float:
        counter = FlopCounterMode(display=False)
        self._call_under(counter, size)
        return float(counter.get_total_flops())

    def torch_calls(self, size: Size) -> int:
        seen = _TorchCalls()
        self._call_under(seen, size)
        return seen.count

    def looks_up_positions(self, size: Size) -> bool:
        """As in table[arange(n)], whose end the meta device does not see."""
        seen = _Operators()
        self._call_under(seen, size)
        return "arange" in seen.names and not seen.names.isdisjoint(LOOKUPS)


def _work(caller: _Caller, signature: Signature, center: Size) -> tuple[float, dict[str, int]]:
    def at(size: Size) -> float:
        return max(caller.operations(size), 1.0)

    usual = at(center)
    powers = {}
    for name, axis in signature.axes.items():
        other = axis["max"] if axis["max"] > center[name] else axis["min"]
        growth = 1.0 if signature.only_sizes else at(dict(center) | {name: other}) / usual
        powers[name] = (
            round(math.log(growth) / math.log(other / center[name])) if growth != 1 else 0
        )
    return usual / math.prod(center[name] ** power for name, power in powers.items()), powers


def _small_size(survey: Survey, runs: Fitter) -> dict[str, int]:
    """Halves the longest axis until a call is small, or nothing can be cut."""
    signature = survey.signature
    size = signature.example_size
    floor = {
        name: min(axis["min"] + 2 * axis["multiple_of"], size[name])
        for name, axis in signature.axes.items()
    }
    factor, powers = survey.work
    fixed = elements(signature, floor)
    while cuttable := [name for name in size if size[name] > floor[name]]:
        work = factor * math.prod(size[name] ** power for name, power in powers.items())
        if elements(signature, size) - fixed <= SMALL_ELEMENTS and work <= SMALL_OPERATIONS:
            break
        name = max(cuttable, key=lambda name: size[name] - floor[name])
        step = signature.axes[name]["multiple_of"]
        smaller = size | {name: max(size[name] // 2 // step * step, floor[name])}
        if runs.numbers(smaller):
            size = smaller
        else:
            floor[name] = size[name]
    return size


def _start_axes_where_values_run(code: UserCode, survey: Survey) -> None:
    """The meta device takes randint(0) and the maximum of nothing. No kernel can be checked there."""
    signature, small = survey.signature, survey.small_size
    if elements(signature, small) > MOST_CPU_ELEMENTS:
        return

    def runs(name: str, length: int, device: torch.device) -> bool:
        try:
            describe_call(code, small | {name: length}, signature.resized, device)
        except Exception:
            return False
        return True

    for name, axis in signature.axes.items():
        least, step = axis["min"], axis["multiple_of"]
        if not runs(name, least, CPU) and runs(name, least, META):
            axis["min"] = first_that(least, small[name], step, partial(runs, name, device=CPU))


def _candidate_axes(code: UserCode) -> dict[str, int]:
    code.require_settings()
    named = code.named_axes()
    axes = named or code.global_axes()
    for name in axes.keys() & (TAKEN_NAMES | {"weight"}) if named else ():
        raise Refusal(f"an axis cannot be called `{name}`. Rename that parameter of get_inputs().")
    return {
        name: value
        for name, value in axes.items()
        if name not in code.settings and name not in TAKEN_NAMES and value > 0 and name[0].isalpha()
    }


def _record_axes(signature: Signature, axes: dict[str, Axis]) -> None:
    for name, axis in axes.items():
        signature.axes[name] = dataclasses.asdict(axis)
        for spec in signature.tensors:
            if name in spec.shape and spec.is_read:
                signature.axes[name].setdefault("from", [spec.name, spec.shape.index(name)])
    for leaf in all_leaves({"tuple": [{"dict": signature.arguments}, signature.result]}):
        if leaf.get("size", "").lstrip("-").isdigit():
            leaf["constant"] = leaf.pop("size")


def _fit_shapes(caller: _Caller, center: dict[str, int], wanted: Sequence[Size]) -> Fitter:
    signature = caller.usual
    # An index may point into a table that ends at the largest size that the user has named.
    has_indices = any(spec.role == "index" for spec in signature.tensors) and not caller.resized
    reach = 1 if has_indices or caller.device == CPU or caller.looks_up_positions(center) else REACH
    most = {
        n: min(reach * max(size.get(n, 0) for size in [center, *wanted]), LONGEST_AXIS)
        for n in center
    }
    fitter = Fitter(caller.numbers, center)
    axes, formulas = fitter.fit(dict(list(most.items())[:MOST_AXES]))
    for (owner, key), formula in zip(numbers_of(signature), formulas, strict=True):
        owner[key] = formula
    signature.resized = caller.resized if axes else []
    _record_axes(signature, axes)
    return fitter


def _take_declared_shapes(
    signature: Signature, shapes: list[list[str]], sizes: Sequence[Size]
) -> None:
    for spec, shape in zip(signature.tensors, shapes, strict=True):
        spec.shape, spec.strides = shape, dense_strides(shape)
    values = {name: [size[name] for size in sizes] for name in sizes[0]}
    _record_axes(
        signature, {n: Axis(each[0], min(each), max(each), 1) for n, each in values.items()}
    )
    signature.only_sizes = [dict(size) for size in sizes]


def _order(tensor: torch.Tensor) -> list[int] | None:
    """Of its dimensions in memory, the outermost first, unless that is the usual order."""
    order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim))
    return order if not tensor.is_contiguous() and tensor.permute(order).is_contiguous() else None


def _keep_memory_formats(caller: _Caller, operation: Operation, size: Size) -> None:
    """A result that follows an input's format, such as channels_last, does so in a kernel too. Some
    operators keep a format on the CPU alone, which the meta device shows."""
    given = operation.given(size)
    orders = [order for tensor in given.tensors.values() if (order := _order(tensor))]
    if not orders or caller.device != META:
        return
    on_cpu, on_meta = operation.call(given), caller.results(size)
    for spec in (spec for spec in operation.written if not spec.is_read):
        order = _order(on_cpu[spec.name])
        if order and order in orders and order == _order(on_meta[spec.name]):
            strides = dense_strides([spec.shape[dim] for dim in order])
            spec.strides = [strides[order.index(dim)] for dim in range(len(order))]


def survey(
    code: UserCode, wanted: Sequence[Size], declared: list[list[str]] | None = None
) -> Survey:
    """Kernels must take the `wanted` sizes. With each tensor's `declared` shape, only those."""
    _refuse_bound_tensors(code)
    center = dict(wanted[0]) if declared else _candidate_axes(code)
    caller = _Caller(code, center)
    signature = caller.usual
    if len(signature.tensors) > MOST_TENSORS:
        raise Refusal(
            f"{code.entry} has {len(signature.tensors)} tensors, and a kernel can have "
            f"{MOST_TENSORS}. Name a part of it."
        )
    if not center and not code.named_axes():
        center = caller.vary_rows()
        for spec in signature.tensors:
            if center and spec.name in center:
                raise Refusal(f"`{spec.name}` is the name of the first dimension. Rename it.")
    signature.settings = code.settings
    if declared:
        _take_declared_shapes(signature, declared, wanted)
        small = dict(min(wanted, key=lambda size: elements(signature, size)))
        result = Survey(signature, small, _work(caller, signature, center))
    else:
        fitter = _fit_shapes(caller, center, wanted)
        result = Survey(signature, {}, _work(caller, signature, center))
        result.small_size = _small_size(result, fitter)
        _start_axes_where_values_run(code, result)
    signature.torch_calls = caller.torch_calls(result.small_size)
    _learn_from_values(code, result, is_data_blind=caller.device == META)
    if not declared:
        _keep_memory_formats(caller, Operation(code, signature), result.small_size)
    return result


def _learn_from_values(code: UserCode, result: Survey, is_data_blind: bool) -> None:
    signature, size = result.signature, result.small_size
    if (count := elements(signature, size)) > MOST_CPU_ELEMENTS:
        raise Refusal(
            f"the inputs are too large: even the smallest size has {count:.2g} elements. Give "
            "get_inputs() a parameter for a length that can be cut, or lower a constant with --set."
        )
    real = describe_call(code, size, signature.resized, CPU)
    for spec, seen in zip(signature.tensors, real.tensors):
        spec.role = "in_place" if seen.role == "in_place" else spec.role
    if not any(spec.is_written for spec in signature.tensors):
        raise Refusal(f"{code.entry} returns no new tensor and changes none. Return its result.")
    operation = Operation(code, signature)
    given = operation.given(size)
    result.reached = reached_by(lambda: operation.call(given))
    for function, named in result.reached.items():
        refuse_globals(function.co_name, named)
    if code.is_module:
        signature.module = module_facts(code.function, lambda: operation.call(given))
        refuse_unregistered(code.function, signature.module)
    learn_scalar_ranges(operation, size)
    if not signature.only_sizes:
        require_varied_integers(operation, size)
    learn_values(operation, size, is_data_blind)
    learn_masks(operation, size)
    learn_rare_indices(operation, size)
    refuse_repeated_writes(operation, size)
    require_repeatable(operation, size, 0)
    require_dependence(operation, size, 0)
