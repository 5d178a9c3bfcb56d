"""Whether a kernel's results are as accurate as eager PyTorch's.

Both are measured against the same code in float64. One call of eager PyTorch may be lucky, so
before a row counts as wrong, its error is sampled again on inputs a last digit away.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from .decisions import FP32_SLACK, Decisions, rounding_error, with_ties
from .families import narrowed
from .operation import Inputs, Operation, Tensors
from .precise import Interceptor, call_eager, call_precise, pass_on
from .signature import Budget

RESAMPLINGS = 6
# Fewer values say little about the size of an error, so shorter rows are joined.
SHORTEST_ROW = 32
CHUNK_ELEMENTS = 1 << 24
TF32_ERROR = 2.0**-11
# Only NaN or infinity in a kernel's output is an infinite error.
LARGEST_SHARE = 1e30
PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum")


@dataclass
class Findings:
    worst: float = 0  # The largest share of a row's allowance that was used.
    rows: int = 0
    wrong_rows: int = 0
    first_wrong: float = 1  # From 0 to 1, within an output.
    last_wrong: float = 0
    wrong_tensors: list[str] = field(default_factory=list)

    def add(self, name: str, shares: torch.Tensor) -> None:
        worst = float(shares.max())
        self.worst = max(self.worst, worst)
        self.rows += len(shares)
        if worst <= 1:
            return
        wrong = (shares > 1).nonzero().flatten()
        self.wrong_rows += len(wrong)
        self.first_wrong = min(self.first_wrong, (int(wrong[0]) + 0.5) / len(shares))
        self.last_wrong = max(self.last_wrong, (int(wrong[-1]) + 0.5) / len(shares))
        self.wrong_tensors.append(name)


def as_rows(tensor: torch.Tensor) -> torch.Tensor:
    length = 1
    for dimension in reversed(tensor.shape):
        if length < SHORTEST_ROW:
            length *= dimension
    return tensor.reshape(-1, length)


def _norms(rows: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(rows, dim=1, keepdim=True)


def _distances(values: torch.Tensor, precise: torch.Tensor) -> torch.Tensor:
    """PyTorch widens all but fp8 as it subtracts."""
    return (precise - (values.double() if values.element_size() == 1 else values)).abs_()


class Allowance:
    """For one result: what is right, and the largest errors seen of each value and each row."""

    def __init__(self, eager: torch.Tensor, precise: torch.Tensor, slack: float) -> None:
        self.eager, self.precise = as_rows(eager), as_rows(precise)
        self.is_float = eager.is_floating_point()
        self.slack = slack
        self.peak: torch.Tensor | None = None
        # Differs from `precise` where a close call decides whether a value is masked.
        self.otherwise: torch.Tensor | None = None
        self.norm = torch.zeros(len(self.eager), 1, dtype=torch.float64, device=eager.device)

    def _chunks(self) -> Iterator[slice]:
        count, length = self.eager.shape
        step = max(CHUNK_ELEMENTS // length, 1)
        return (slice(first, first + step) for first in range(0, count, step))

    def widen(self, one: torch.Tensor, other: torch.Tensor) -> None:
        """By the difference of two results that are both right."""
        one, other = as_rows(one), as_rows(other)
        if self.peak is None:
            self.peak = torch.zeros(self.eager.shape, dtype=torch.float64, device=one.device)
        for rows in self._chunks():
            error = (one[rows].double() - other[rows].double()).nan_to_num_(0, 0, 0).abs_()
            self.peak[rows] = self.peak[rows].maximum(error)
            self.norm[rows] = self.norm[rows].maximum(_norms(error))

    def allow_masks_of(self, other: torch.Tensor) -> None:
        """Of a result that is right too, and has decided close calls the other way."""
        other = as_rows(other)
        is_flipped = other.isinf() != self.precise.isinf()
        if is_flipped.any():
            known = self.precise if self.otherwise is None else self.otherwise
            self.otherwise = torch.where(is_flipped & ~other.isnan(), other, known)

    def shares(self, found: torch.Tensor, budget: Budget | None) -> torch.Tensor:
        """How much of its allowance each row uses."""
        found = as_rows(found)
        if self.is_float:
            return torch.cat([self._float_shares(found[r], r, budget) for r in self._chunks()])
        is_wrong = found != self.precise
        if self.peak is not None:
            is_wrong &= (found.double() - self.precise.double()).abs().clamp(min=1) > self.peak
        return is_wrong.any(1).double() * LARGEST_SHARE

    def _float_shares(
        self, found: torch.Tensor, rows: slice, budget: Budget | None
    ) -> torch.Tensor:
        """On a GPU this is half of a trial's time, so it makes as few passes as it can."""
        eager, precise = self.eager[rows], self.precise[rows].double()
        if self.otherwise is not None:
            other = self.otherwise[rows].double()
            is_taken = (other.isinf() != precise.isinf()) & (
                other.isinf() == found.double().isinf()
            )
            precise = torch.where(is_taken, other, precise)
            eager = torch.where(is_taken, other, eager.double()).to(eager.dtype)
        limits = torch.finfo(eager.dtype)
        error, noise, size = _distances(found, precise), _distances(eager, precise), precise.abs()
        # Where PyTorch itself overflows or gives NaN, there is nothing to be as accurate as.
        is_judged = noise < math.inf
        if eager.element_size() > 1:  # The largest fp8 is in daily use.
            is_judged &= size <= limits.max * (1 - 2 * limits.eps)
        if not is_judged.all():
            is_mask = precise.isinf() & (eager.double() == precise)
            error, noise, size = (torch.where(is_judged, each, 0) for each in (error, noise, size))
            error.masked_fill_(is_mask & (found.double() != precise), math.inf)
        # fp32 arithmetic may flush its own denormals, and so also bf16's.
        least = max(limits.smallest_normal * limits.eps / 2, 2.0**-120)
        rounding = rounding_error(eager.dtype)
        noise.clamp_(min=(max(self.slack, rounding / 2) * size).clamp_(min=least / 2))
        norm = self.norm[rows].maximum(_norms(noise))
        if self.peak is not None:
            noise.clamp_(min=self.peak[rows])
        per_value = (rounding * size).clamp_(min=least).clamp_(min=noise)
        per_value = torch.add(6 / math.sqrt(size.shape[1]) * norm, per_value, alpha=3)
        per_row = 2 * norm + 4 * noise.amax(1, keepdim=True)
        if budget:
            budgeted = budget.atol + budget.rtol * size
            per_value, per_row = per_value.maximum(budgeted), per_row.maximum(_norms(budgeted))
        shares = (error / per_value).amax(1).maximum((_norms(error) / per_row).flatten())
        shares = shares.nan_to_num_(LARGEST_SHARE).clamp_(max=LARGEST_SHARE)
        return torch.where(error.amax(1) < math.inf, shares, math.inf)


def _allows_tf32(backend: Any) -> bool:
    """PyTorch 2.9 renamed the setting."""
    return (
        backend.fp32_precision == "tf32"
        if hasattr(backend, "fp32_precision")
        else backend.allow_tf32
    )


def _may_use_tf32(function: Any, args: list[Any]) -> bool:
    first = next((value for value in args if isinstance(value, torch.Tensor)), None)
    if first is None or not first.is_cuda or first.dtype != torch.float32:
        return False
    name = getattr(function, "__name__", "").strip("_")
    backends = torch.backends
    if name.startswith(("conv", "lstm", "gru", "rnn_")):
        is_allowed = _allows_tf32(getattr(backends.cudnn, "conv", backends.cudnn))
    else:
        is_allowed = name in PRODUCTS and _allows_tf32(backends.cuda.matmul)
    return is_allowed and torch.cuda.get_device_capability(first.device) >= (8, 0)


class Reference:
    """What is right for one set of inputs."""

    def __init__(self, operation: Operation, inputs: Inputs, is_stable: bool = False) -> None:
        self.operation, self.inputs = operation, inputs
        self._is_stable = is_stable
        self._slack = FP32_SLACK
        self._choices: dict[int, torch.Tensor] = {}
        self.eager = call_eager(operation, inputs, with_ties(self._note_tf32, is_stable))
        self.precise = call_precise(operation, inputs, with_ties(pass_on, is_stable))
        self._start_from(self.eager, self.precise)

    def _note_tf32(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        # cuDNN takes up that licence at some sizes and not at others. A kernel has it at all.
        if _may_use_tf32(function, args):
            self._slack = TF32_ERROR
        return pass_on(function, args, kwargs)

    def _start_from(self, eager: Tensors, precise: Tensors) -> None:
        self._allowances = {n: Allowance(eager[n], precise[n], self._slack) for n in eager}
        self._resamplings = 0

    @cached_property
    def _decisions(self) -> Decisions:
        return Decisions(self.operation, self.inputs, self._is_stable)

    @cached_property
    def _stable(self) -> "Reference":
        """No kernel can copy PyTorch's order of equal values, so it may take the first of them."""
        return Reference(self.operation, self.inputs, is_stable=True)

    def _steered(self) -> Interceptor:
        return self._decisions.steered(self._choices)

    def _both(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        eager = call_eager(self.operation, inputs, self._steered())
        return eager, call_precise(self.operation, inputs, self._steered())

    def judge(self, found: Tensors) -> Findings:
        findings = Findings() if self._choices else self._compare(found)
        if findings.rows and not findings.wrong_rows:
            return findings
        if choices := self._decisions.choices_of(found, self.precise):
            self._choices = choices
            self._start_from(*self._both(self.inputs))
            findings = self._compare(found)
        while findings.wrong_rows and self._resamplings < RESAMPLINGS:
            self._resample()
            findings = self._compare(found)
        if findings.wrong_rows and self._decisions.has_hidden_ties(self._choices):
            return self._stable.judge(found)
        return findings

    def _compare(self, found: Tensors) -> Findings:
        findings = Findings()
        for name, allowance in self._allowances.items():
            findings.add(name, allowance.shares(found[name], self.operation.signature.budget))
        return findings

    def _moved(self, is_precise: bool) -> Inputs:
        """The inputs, off by about fp32's slack, or else by a last digit of their own type."""
        moved = {}
        for spec in self.operation.read:
            tensor = self.inputs.tensors[spec.name]
            if not spec.takes_new_values or (tensor.element_size() == 1 and not is_precise):
                continue
            step = self._slack if is_precise else torch.finfo(tensor.dtype).eps
            values = torch.randn(tensor.shape, dtype=torch.float64, device=tensor.device)
            values.mul_(step).add_(1).mul_(tensor.double())
            moved[spec.name] = values if is_precise else narrowed(values, tensor.dtype)
        return self.inputs.changed(moved)

    def _resample(self) -> None:
        floats = {name: each for name, each in self._allowances.items() if each.is_float}
        eager, precise = self._both(self._moved(is_precise=False))
        for name, allowance in floats.items():
            allowance.widen(eager[name], precise[name])
        precise = call_precise(self.operation, self._moved(is_precise=True), self._steered())
        for name, allowance in floats.items():
            allowance.widen(precise[name], allowance.precise)
        if self._decisions.steps:
            nudged = self._decisions.steered(self._choices, self._resamplings)
            precise = call_precise(self.operation, self.inputs, nudged)
            for name, allowance in self._allowances.items():
                allowance.widen(precise[name], allowance.precise)
                allowance.widen(allowance.eager, allowance.precise)
                # Or a kernel that keeps all of some equal values would pass.
                if not self._decisions.has_hidden_ties(self._choices):
                    allowance.allow_masks_of(precise[name])
        self._resamplings += 1
