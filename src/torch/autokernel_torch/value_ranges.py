"""Finds out how far from the example's values the user's code still means something."""

from dataclasses import replace

import torch

from .families import vary
from .layout import all_leaves
from .operation import Inputs, Operation
from .signature import ANY_VALUES, AS_GIVEN, SAME_SIGN, Size, TensorSpec


def _count_not_finite(operation: Operation, inputs: Inputs) -> float:
    try:
        results = operation.call(inputs).values()
    except Exception:
        return float("inf")
    return sum(int((~result.double().isfinite()).sum()) for result in results)


def learn_scalar_ranges(operation: Operation, size: Size) -> None:
    """From half to twice the example's value, where the code allows. Else it is a constant."""
    signature = operation.signature
    given = operation.given(size)
    usual = _count_not_finite(operation, given)
    for scalar in list(signature.scalars):
        name, example = scalar["name"], scalar["example"]
        values = [example] + [
            value
            for value in (example / 2, example * 2)
            if _count_not_finite(operation, replace(given, scalars=given.scalars | {name: value}))
            <= usual
        ]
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
    if given.element_size() > 1 and not (given.abs() < torch.finfo(given.dtype).max / 2).all():
        return []  # A mask.
    is_parameter = spec.state and isinstance(operation.code.state()[spec.state], torch.nn.Parameter)
    # A buffer is a variance, a table or a mask as often as not.
    return [ANY_VALUES, SAME_SIGN] if is_parameter or not spec.state else [SAME_SIGN]


def learn_values(operation: Operation, size: Size) -> None:
    """A logarithm needs the example's signs, and a probability its very values."""
    given = operation.given(size)
    usual = _count_not_finite(operation, given)

    def bears(spec: TensorSpec) -> bool:
        # Several draws, since one value of a scalar tensor may be positive by chance.
        draws = 8 if given.tensors[spec.name].numel() < 8 else 1
        varied = [vary(given, [spec], "either_sign") for _ in range(draws)]
        if any(_count_not_finite(operation, inputs) > usual for inputs in varied):
            return False
        # Overflow is to be expected of large values, but an exception is not.
        return bool(spec.state) or _count_not_finite(
            operation, vary(given, [spec], "large")
        ) < float("inf")

    for spec in operation.read:
        choices = _choices(operation, spec, given.tensors[spec.name])
        spec.values = next((c for c in choices if bears(replace(spec, values=c))), AS_GIVEN)
