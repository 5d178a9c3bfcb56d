"""Finds the values of integer tensors that the user's code takes and an example seldom has. An
export cannot look at values before it chooses the kernel, so the kernel must be right on them."""

from dataclasses import dataclass, field
from typing import Any

import torch

from .channel import Refusal
from .families import draw
from .operation import Inputs, Operation
from .precise import call_eager, call_precise, pass_on
from .signature import SHUFFLED, Size, TensorSpec, evaluate
from .value_ranges import count_not_finite

PADDINGS = (-100, -1)
MOST_CONSTANTS = 6
# As for positions in a longer context than the example's.
GROWTH = 16
# A value that came twice in these would be a race in any kernel.
INDEXED_WRITES = {"setitem", "index_copy", "index_put", "put", "scatter"}
# Repeated indices may be rare. They are looked for in as many examples as these limits allow.
MOST_DRAWS, MOST_DRAWN_ELEMENTS = 32, 1 << 22


@dataclass
class _Uses:
    """What the code does with its integer tensors."""

    constants: dict[int, None] = field(default_factory=dict)  # Such as an ignore_index.
    has_indexed_write: bool = False

    def watch(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        values = [*args, *kwargs.values()]
        if any(isinstance(it, torch.Tensor) and _is_index_type(it.dtype) for it in values):
            self.constants |= {it: None for it in values if type(it) is int}
        self.has_indexed_write |= getattr(function, "__name__", "").strip("_") in INDEXED_WRITES
        return pass_on(function, args, kwargs)


def _is_index_type(dtype: torch.dtype) -> bool:
    return dtype in (torch.int32, torch.int64)


def _counts_from_the_end(operation: Operation, given: Inputs, name: str, length: str) -> bool:
    wrapped = given.tensors[name] - evaluate(length, given.size)
    try:
        usual, results = operation.call(given), operation.call(given.changed({name: wrapped}))
    except Exception:
        return False
    return bool((wrapped < 0).all()) and all(
        torch.equal(usual[key].double().nan_to_num(), results[key].double().nan_to_num())
        for key in usual
    )


def _takes(operation: Operation, given: Inputs, name: str, value: int) -> bool:
    tensor = given.tensors[name]
    limits = torch.iinfo(tensor.dtype)
    if not limits.min <= value <= limits.max:
        return False
    # On a GPU, an index out of range would end the process, so no position may raise.
    everywhere = given.changed({name: torch.full_like(tensor, value)})
    return count_not_finite(operation, everywhere) < float("inf")


def _learn(operation: Operation, examples: list[Inputs], spec: TensorSpec, uses: _Uses) -> None:
    lengths = dict.fromkeys(length for other in operation.read for length in other.shape)
    for length in lengths:
        if all(_counts_from_the_end(operation, it, spec.name, length) for it in examples):
            spec.wraps_at = length
            break
    if uses.has_indexed_write:
        return
    largest = max(int(given.tensors[spec.name].max()) for given in examples)
    candidates = [*PADDINGS, *list(uses.constants)[:MOST_CONSTANTS], GROWTH * (largest + 1)]
    spec.rare_values = [
        value
        for value in dict.fromkeys(candidates)
        # Which negative indices are in range depends on the size.
        if (value >= 0 or not spec.wraps_at)
        and all(_takes(operation, given, spec.name, value) for given in examples)
    ]


def learn_rare_indices(operation: Operation, size: Size) -> None:
    specs = [
        spec
        for spec in operation.read
        if spec.values == SHUFFLED and not spec.state and _is_index_type(spec.torch_dtype)
    ]
    if not specs:
        return
    signature = operation.signature
    examples = [operation.given(size)]
    # A table that follows an axis is shortest there.
    if not signature.only_sizes:
        examples.append(operation.given({n: axis["min"] for n, axis in signature.axes.items()}))
    uses = _Uses()
    call_eager(operation, examples[0], uses.watch)
    for spec in specs:
        _learn(operation, examples, spec, uses)


def _writes(name: str, places: torch.Tensor, rest: list[Any]) -> list[torch.Tensor]:
    """Which of a tensor's `places` a call writes to, and the values. Empty unless it replaces them."""
    match name, rest:
        case "setitem", [index, torch.Tensor() as values]:
            chosen = places[index]
        case "index_put", [index, torch.Tensor() as values]:
            chosen = places[tuple(index)]
        case "index_copy", [dim, index, torch.Tensor() as values]:
            chosen = places.index_select(dim, index)
        case "scatter", [dim, index, torch.Tensor() as values]:
            chosen, values = places.gather(dim, index), values[tuple(map(slice, index.shape))]
        case _:
            return []
    return [each.reshape(-1) for each in torch.broadcast_tensors(chosen, values)]


def _first_write_wins(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """On the CPU it is otherwise the last."""
    name = getattr(function, "__name__", "").strip("_")
    if name not in INDEXED_WRITES or kwargs:
        return pass_on(function, args, kwargs)
    writes = _writes(name, torch.arange(args[0].numel()).view(args[0].shape), args[1:])
    writes = [each.flip(0) for each in writes]
    result = pass_on(function, args, kwargs)
    if writes:
        written = args[0] if result is None else result
        written.put_(writes[0], writes[1].to(written.dtype))
    return result


def refuse_repeated_writes(operation: Operation, size: Size) -> None:
    """A GPU keeps any one of the values that are written to one place, in PyTorch's kernels too."""
    names = [spec.name for spec in operation.read if _is_index_type(spec.torch_dtype)]
    uses = _Uses()
    if names:
        call_eager(operation, operation.given(size), uses.watch)
    elements = sum(spec.span(size) for spec in operation.signature.tensors)
    draws = min(MOST_DRAWN_ELEMENTS // elements, MOST_DRAWS) if uses.has_indexed_write else 0
    for seed in range(draws):
        given = draw(operation, size, "either_sign", 2 * seed)
        last, first = (
            call_precise(operation, given),
            call_precise(operation, given, _first_write_wins),
        )
        for name in last:
            if not torch.allclose(last[name], first[name], equal_nan=True):
                raise Refusal(
                    f"{operation.code.entry} writes several values to one place of `{name}`, and a "
                    f"GPU keeps any of them. Draw `{'` or `'.join(names)}` without repeats in "
                    "get_inputs(n=...), as in torch.randperm(places)[:n]."
                )
