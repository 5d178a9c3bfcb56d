"""The steps at which a last digit decides: rounding, comparing and choosing the largest. A kernel
that is as accurate as PyTorch may decide a close call the other way, and no other."""

from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch

from .operation import Inputs, Operation, Tensors
from .precise import Interceptor, call_eager, call_precise, pass_on

# With the position and the default of the argument `dim`.
SELECTIONS = {
    "topk": (2, -1),
    "sort": (1, -1),
    "argsort": (1, -1),
    "argmax": (1, None),
    "argmin": (1, None),
    "max": (1, None),
    "min": (1, None),
}
THRESHOLDS = set(
    "round floor ceil trunc frac sign sgn heaviside threshold hardshrink remainder fmod mod "
    "floor_divide floordiv bucketize gt ge lt le greater greater_equal less less_equal "
    "long int short char byte".split()
)
CASTS = ("to", "type")
# A kernel's fp32 arithmetic may be this far from PyTorch's: another order of a long sum, or the
# hardware's approximate exp and rsqrt. TF32 and fp16 are 64 times coarser.
FP32_SLACK = 2.0**-17


def rounding_error(dtype: torch.dtype) -> float:
    """The most that one rounding changes a value by, as a share of it."""
    return max(torch.finfo(dtype).eps / 2, FP32_SLACK)


def _name(function: Any) -> str:
    return getattr(function, "__name__", "").strip("_")


def _is_decision(function: Any, args: list[Any], kwargs: dict[str, Any]) -> bool:
    if not args or not isinstance(args[0], torch.Tensor) or not args[0].is_floating_point():
        return False
    name = _name(function)
    others = [*args[1:], *kwargs.values()]
    if name in CASTS:
        return any(isinstance(a, torch.dtype) and not a.is_floating_point for a in others)
    if name in ("max", "min"):
        return any(type(other) is int for other in others)
    return name in SELECTIONS or name in THRESHOLDS


@dataclass
class Decision:
    """One such step, as float64 takes it. A selection's tensors have its dimension last."""

    operand: torch.Tensor
    margin: torch.Tensor | None = None  # How far a kernel's operand may be from it.
    indices: torch.Tensor | None = None
    dim: int | None = None
    takes_first_of_equals: bool = False
    is_sorted: bool = True

    def along(self, tensor: torch.Tensor) -> torch.Tensor:
        """The operand, or indices into it, with the dimension of the choice last."""
        if self.dim is None:
            return tensor.reshape(-1)
        if tensor.dim() < self.operand.dim():
            tensor = tensor.unsqueeze(self.dim)
        return tensor.movedim(self.dim, -1)

    def accepted(self, found: torch.Tensor) -> torch.Tensor:
        """The kernel's indices where they are as good a choice as float64's, else those."""
        assert self.indices is not None and self.margin is not None
        scores = self.along(self.operand)
        own = self.along(self.indices)
        found = self.along(found.long().reshape(self.indices.shape))
        chosen = found.clamp(0, scores.shape[-1] - 1)
        taken, best = scores.gather(-1, chosen), scores.gather(-1, own)
        if not self.is_sorted:
            taken, best = taken.sort().values, best.sort().values
        is_close = (taken - best).abs() <= 2 * self.along(self.margin).gather(-1, own)
        is_tie = (taken == best) | (taken.isnan() & best.isnan())
        is_good = is_close | is_tie
        if self.takes_first_of_equals:
            is_good &= ~is_tie | (chosen == own)
        is_valid = (is_good & (chosen == found)).all(-1, keepdim=True)
        is_valid &= (chosen.sort().values.diff() != 0).all(-1, keepdim=True)
        return self._back(torch.where(is_valid, chosen, own), self.indices.shape)

    def stable(self) -> torch.Tensor:
        """Indices of the same values, which of equal ones take the first, then the second."""
        assert self.indices is not None
        scores = self.along(self.operand).contiguous()
        pool, places = scores.sort(stable=True)
        taken, turns = scores.gather(-1, self.along(self.indices)).contiguous().sort(stable=True)
        ranks = torch.arange(taken.shape[-1], device=taken.device)
        found = torch.searchsorted(pool, taken) + ranks - torch.searchsorted(taken, taken)
        first = places.gather(-1, found.clamp(0, pool.shape[-1] - 1))
        return self._back(torch.empty_like(first).scatter_(-1, turns, first), self.indices.shape)

    def _back(self, tensor: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        return (tensor if self.dim is None else tensor.movedim(-1, self.dim)).reshape(shape)

    def imposed(self, operand: torch.Tensor, result: Any, indices: torch.Tensor) -> Any:
        if isinstance(result, torch.Tensor):
            return indices
        values = self.along(operand).gather(-1, self.along(indices))
        return type(result)((self._back(values, indices.shape), indices))


def _record(function: Any, args: list[Any], kwargs: dict[str, Any]) -> tuple[Decision, Any]:
    decision = Decision(args[0].clone())
    result = function(*args, **kwargs)
    name = _name(function)
    if name in SELECTIONS and args[0].dim() > 0:
        position, default = SELECTIONS[name]
        decision.dim = args[position] if len(args) > position else kwargs.get("dim", default)
        decision.indices = result if isinstance(result, torch.Tensor) else result[1]
        decision.takes_first_of_equals = default is None or bool(kwargs.get("stable"))
        decision.is_sorted = bool(args[4] if len(args) > 4 else kwargs.get("sorted", True))
    return decision, result


def with_ties(interceptor: Interceptor, is_stable: bool) -> Interceptor:
    """If `is_stable`, every selection takes equal values in their order."""

    def intercept(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not _is_decision(function, args, kwargs):
            return interceptor(function, args, kwargs)

        @wraps(function)
        def stable(*args: Any, **kwargs: Any) -> Any:
            step, result = _record(function, list(args), kwargs)
            return result if step.indices is None else step.imposed(args[0], result, step.stable())

        return interceptor(stable, args, kwargs)

    return intercept if is_stable else interceptor


def _margin(eager: torch.Tensor, precise: torch.Tensor) -> torch.Tensor:
    finite = precise.nan_to_num(0, 0, 0)
    error = (eager.double() - precise).nan_to_num(0, 0, 0).abs()
    # An input is exact, and whole numbers come from a rounding that was a decision of its own.
    if not error.any() or torch.equal(finite, finite.round()):
        return torch.zeros_like(finite)
    return 2 * (error.amax(-1, keepdim=True) + rounding_error(eager.dtype) * finite.abs())


class Decisions:
    """Those of one call, in order."""

    def __init__(self, operation: Operation, inputs: Inputs, is_stable: bool) -> None:
        self.is_stable = is_stable

        def recorded(call: Any) -> list[Decision]:
            steps = []

            def record(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
                if not _is_decision(function, args, kwargs):
                    return pass_on(function, args, kwargs)
                decision, result = _record(function, args, kwargs)
                steps.append(decision)
                return result

            call(operation, inputs, with_ties(record, is_stable))
            return steps

        self.steps = recorded(call_precise)
        for step, eager in zip(self.steps, recorded(call_eager)):
            if eager.operand.shape == step.operand.shape:
                step.margin = _margin(eager.operand, step.operand)

    def choices_of(self, found: Tensors, precise: Tensors) -> dict[int, torch.Tensor]:
        """For each selection whose indices are a result, what to take of the kernel's."""
        choices = {}
        for position, step in enumerate(self.steps):
            if step.indices is None or step.margin is None:
                continue
            for name, result in precise.items():
                is_indices = not result.is_floating_point() and torch.equal(
                    result.reshape(-1).long(), step.indices.reshape(-1)
                )
                if is_indices:
                    choices[position] = step.accepted(found[name])
        return choices

    def has_hidden_ties(self, choices: dict[int, torch.Tensor]) -> bool:
        """Whether a selection takes any of equal values, and no result says which."""
        return not self.is_stable and any(
            step.indices is not None and not step.takes_first_of_equals and position not in choices
            for position, step in enumerate(self.steps)
        )

    def steered(self, choices: dict[int, torch.Tensor], nudge: int | None = None) -> Interceptor:
        """For one call. It imposes `choices`, and with a `nudge` moves the other steps' operands
        within their margins. Each odd nudge is the opposite of the one before it."""
        position = -1

        def steer(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
            nonlocal position
            if not _is_decision(function, args, kwargs):
                return pass_on(function, args, kwargs)
            position += 1
            step = self.steps[position] if position < len(self.steps) else None
            if step is None or step.margin is None or step.operand.shape != args[0].shape:
                return pass_on(function, args, kwargs)
            if position in choices:
                return step.imposed(args[0], function(*args, **kwargs), choices[position])
            if nudge is None:
                return pass_on(function, args, kwargs)
            generator = torch.Generator(args[0].device).manual_seed(nudge // 2)
            shift = _shift(step, generator, self.is_stable)
            shift = shift if nudge % 2 else -shift
            is_in_place = function.__name__ == _name(function) + "_"
            args[0] = args[0].add_(shift) if is_in_place else args[0] + shift
            return pass_on(function, args, kwargs)

        return with_ties(steer, self.is_stable)


def _shift(step: Decision, generator: torch.Generator, is_stable: bool) -> torch.Tensor:
    assert step.margin is not None
    draws = torch.empty_like(step.operand).uniform_(-1, 1, generator=generator)
    margin = step.margin
    if step.indices is not None and is_stable:
        # Equal values draw alike, and so stay equal.
        draws = draws.take(torch.unique(step.operand, return_inverse=True)[1])
    elif step.indices is not None and not step.takes_first_of_equals:
        margin = margin + 1e-12 * step.operand.nan_to_num(0, 0, 0).abs() + 1e-300  # Breaks ties.
    return margin * (draws + draws.sign()) / 2
