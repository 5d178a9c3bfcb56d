"""Finds out how far from the example's values the user's code still means something."""

import math
from dataclasses import replace
from typing import Any

import torch

from .channel import Refusal
from .families import vary
from .layout import all_leaves
from .operation import Inputs, Operation
from .precise import call_eager, pass_on
from .signature import ANY_VALUES, AS_GIVEN, SAME_SIGN, SHUFFLED, Size, TensorSpec

SOFTMAXES = {"softmax", "log_softmax", "logsumexp", "cross_entropy"}
# Nearer to 1 than this, a kernel's fp32 argument has too few digits of 1 - x.
LEAST_DISTANCE_FROM_ONE = 2.0**-8


def count_not_finite(operation: Operation, inputs: Inputs) -> float:
    """Infinities do not count if the code names one itself, as it does to filter logits."""
    names_infinity = False

    def watch(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        nonlocal names_infinity
        names_infinity |= any(
            type(it) is float and math.isinf(it) for it in [*args, *kwargs.values()]
        )
        return pass_on(function, args, kwargs)

    try:
        results = [result.double() for result in call_eager(operation, inputs, watch).values()]
    except Exception:
        return float("inf")
    return sum(int((it.isnan() if names_infinity else ~it.isfinite()).sum()) for it in results)


def learn_scalar_ranges(operation: Operation, size: Size) -> None:
    """From half to twice the example's value, where the code allows. Else it is a constant."""
    signature = operation.signature
    given = operation.given(size)
    usual = count_not_finite(operation, given)

    def takes(name: str, value: float) -> bool:
        changed = replace(given, scalars=given.scalars | {name: value})
        return count_not_finite(operation, changed) <= usual

    def ends(name: str, example: float) -> list[float]:
        if 0 < abs(example - 1) < LEAST_DISTANCE_FROM_ONE:
            return []
        low, high = example / 2, example * 2
        # Code that divides by 1 - x, as Adam does, means nothing on the other side.
        if low <= 1 <= high and not takes(name, 1.0):
            low, high = (low, (example + 1) / 2) if example < 1 else ((example + 1) / 2, high)
        return [end for end in (low, high) if takes(name, end)]

    for scalar in list(signature.scalars):
        name, example = scalar["name"], scalar["example"]
        values = [example, *ends(name, example)]
        scalar["range"] = [min(values), max(values)]
        if len(values) > 1:
            continue
        signature.scalars.remove(scalar)
        for leaf in all_leaves({"dict": signature.arguments}):
            if leaf.get("scalar") == name:
                del leaf["scalar"]
                leaf["constant"] = repr(example)


def _choices(operation: Operation, spec: TensorSpec, given: torch.Tensor) -> list[str]:
    if not given.is_floating_point():
        return []
    if not (given.float().abs() < torch.finfo(given.dtype).max / 2).all() and given.itemsize > 1:
        return []  # A mask.
    is_parameter = spec.state and isinstance(operation.code.state()[spec.state], torch.nn.Parameter)
    # A buffer is a variance, a table or a mask as often as not.
    return [ANY_VALUES, SAME_SIGN] if is_parameter or not spec.state else [SAME_SIGN]


def _searched_tensors(operation: Operation, given: Inputs) -> list[str]:
    """Those that must stay sorted."""
    searched = set()

    def watch(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if function in (torch.searchsorted, torch.bucketize):
            table = [*args, *kwargs.values()][function is torch.bucketize]
            searched.add(table.untyped_storage().data_ptr())
        return pass_on(function, args, kwargs)

    call_eager(operation, given, watch)
    return [
        n for n, tensor in given.tensors.items() if tensor.untyped_storage().data_ptr() in searched
    ]


def require_varied_integers(operation: Operation, size: Size) -> None:
    """Nothing says which other values an integer may take, so the example must show them."""
    for spec in operation.read:
        if spec.state or spec.torch_dtype.is_floating_point:
            continue
        first = operation.given(size).tensors[spec.name].reshape(-1)[0]
        if all((operation.given(size).tensors[spec.name] == first).all() for _ in range(32)):
            raise Refusal(
                f"`{spec.name}` is always {first.item()} in the example, so a kernel could ignore "
                "it. Draw it at random in get_inputs(), over all that it can be."
            )


def learn_values(operation: Operation, size: Size, is_data_blind: bool) -> None:
    """A logarithm needs the example's signs, and a probability its very values. Code that takes
    numbers out of a tensor, such as offsets, is not data-blind and may rely on their order."""
    given = operation.given(size)
    usual = count_not_finite(operation, given)

    def bears(spec: TensorSpec) -> bool:
        # Several draws, since one value of a scalar tensor may be positive by chance.
        draws = 8 if given.tensors[spec.name].numel() < 8 else 1
        varied = [vary(given, [spec], "either_sign") for _ in range(draws)]
        if any(count_not_finite(operation, inputs) > usual for inputs in varied):
            return False
        # Overflow is to be expected of large values, but an exception is not.
        return bool(spec.state) or count_not_finite(
            operation, vary(given, [spec], "large")
        ) < float("inf")

    searched = _searched_tensors(operation, given)
    for spec in (spec for spec in operation.read if spec.name not in searched):
        choices = _choices(operation, spec, given.tensors[spec.name])
        choices += [SHUFFLED] if is_data_blind and spec.shape else []
        spec.values = next((c for c in choices if bears(replace(spec, values=c))), AS_GIVEN)


def _gives_no_nan(operation: Operation, inputs: Inputs) -> bool:
    try:
        results = operation.call(inputs).values()
    except Exception:
        return False
    return not any(result.double().isnan().any() for result in results)


def learn_masks(operation: Operation, size: Size) -> None:
    """People mask logits with -inf, though an example seldom does. Those are the first argument of
    code with a softmax that gives no NaN for it."""
    called = set()

    def watch(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        called.add(getattr(function, "__name__", ""))
        return pass_on(function, args, kwargs)

    given = operation.given(size)
    call_eager(operation, given, watch)
    for spec in operation.read if called & SOFTMAXES else ():
        is_free = spec.values == ANY_VALUES and spec.role != "weight" and not spec.state
        if not is_free or not spec.shape or spec.torch_dtype.itemsize == 1:
            continue
        masked = vary(given, [replace(spec, may_be_masked=True)], "masked")
        if not masked.tensors[spec.name].isinf().any():
            continue
        spec.may_be_masked = _gives_no_nan(operation, masked)
        if spec.may_be_masked:
            nothing = torch.full_like(given.tensors[spec.name], -torch.inf)
            spec.may_be_all_masked = _gives_no_nan(operation, given.changed({spec.name: nothing}))
            return
