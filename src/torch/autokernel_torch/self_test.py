"""Shows that the reference can tell a right kernel from a wrong one, with no kernel at hand."""

from collections.abc import Callable

import torch

from .accuracy import Reference
from .channel import Refusal
from .decisions import rounding_error
from .families import FAMILIES, draw, families_of, narrowed
from .operation import Operation, Tensors
from .precise import call_precise
from .signature import Budget, Size

TOO_LARGE = 0.05


def _distance(one: torch.Tensor, other: torch.Tensor) -> float:
    return float((one.double() - other.double()).nan_to_num(0, 0, 0).norm())


def _rounding(tensor: torch.Tensor, dtype: torch.dtype) -> float:
    """As a distance."""
    size = _distance(tensor, torch.zeros_like(tensor))
    return size * rounding_error(dtype) if dtype.is_floating_point else 0


def require_repeatable(operation: Operation, size: Size, seed: int) -> None:
    for family in ("example", "either_sign"):
        inputs = draw(operation, size, family, seed)
        first, second = operation.call(inputs), operation.call(inputs)
        for name in first:
            # The order of an atomic sum may differ.
            if _distance(first[name], second[name]) > 4 * _rounding(first[name], first[name].dtype):
                raise Refusal(
                    f"{operation.code.entry} is random: two calls on the same inputs give "
                    f"different values of `{name}`, so no kernel can match it. If it has dropout, "
                    "call .eval() on the module; pass other random values in as tensors."
                )


def require_dependence(operation: Operation, size: Size, seed: int) -> None:
    def tells_apart(family: str) -> bool:
        inputs = draw(operation, size, "either_sign", seed)
        others = draw(operation, size, family, seed + 2)
        eager, precise = operation.call(inputs), call_precise(operation, inputs)
        return any(
            _distance(other, precise[name])
            > 4 * (_distance(eager[name], precise[name]) + _rounding(other, eager[name].dtype))
            for name, other in call_precise(operation, others).items()
        )

    if not any(map(tells_apart, ("example", "large", "tiny"))):
        raise Refusal(
            f"{operation.code.entry} is constant: apart from rounding errors and NaN, its results are the "
            "same for all inputs and weights, so a kernel could skip the work. Look for a step "
            "that cancels what came before, such as a softmax or a mean over one element."
        )


def _require_types(operation: Operation, size: Size) -> None:
    results = operation.call(operation.given(size))
    for spec in operation.written:
        if results[spec.name].dtype != spec.torch_dtype:
            raise Refusal(
                f"`{spec.name}` is {results[spec.name].dtype} here and {spec.dtype} on the CPU. "
                "Cast it with .to(), in place of autocast."
            )


def _too_large(tensor: torch.Tensor, budget: Budget | None) -> torch.Tensor:
    if not tensor.is_floating_point():
        return ~tensor
    share = max(TOO_LARGE, 4 * rounding_error(tensor.dtype), 2 * budget.rtol if budget else 0)
    return narrowed(tensor.double() * (1 + share), tensor.dtype)


def _rounded(reference: Reference) -> Tensors:
    return {name: reference.precise[name].to(own.dtype) for name, own in reference.eager.items()}


def self_test(operation: Operation, size: Size, seed: int) -> float:
    """Raises Refusal, or returns the largest share of the allowance that eager PyTorch uses."""
    _require_types(operation, size)
    require_repeatable(operation, size, seed)
    require_dependence(operation, size, seed)
    budget = operation.signature.budget
    spoilers: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "is all zeros": torch.zeros_like,
        "is too large everywhere": lambda tensor: _too_large(tensor, budget),
    }
    unseen = {(spec.name, how) for spec in operation.written for how in spoilers}
    is_ever_set = set()
    worst = 0.0
    for index, family in enumerate(families_of(operation.read)):
        reference = Reference(operation, draw(operation, size, family, seed + 2 * index))
        for right in (_rounded(reference), reference.eager):
            findings = reference.judge(right)
            if findings.wrong_rows:
                raise Refusal(
                    f"with {FAMILIES[family]}, PyTorch's own `{findings.wrong_tensors[0]}` in its usual "
                    "types and in float64 differ by more than rounding explains. Look for code "
                    "that depends on a tensor's type."
                )
            worst = max(worst, findings.worst)
        for name, how in sorted(unseen):
            right = reference.eager
            if right[name].double().nan_to_num(0, 0, 0).any():
                is_ever_set.add(name)
            if reference.judge(right | {name: spoilers[how](right[name])}).wrong_rows:
                unseen.remove((name, how))
    for name, how in sorted(unseen):
        if name not in is_ever_set:
            continue
        cause = (
            "--tolerance is too loose. Lower it"
            if budget
            else "PyTorch's own error is that large. Compute the sensitive steps in float32"
        )
        raise Refusal(f"a kernel whose `{name}` {how} would pass, since {cause}.")
    return worst
