"""Compares the patched model with the original, for accuracy and for speed."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ._parts import PLAN, as_in_a_graph, kernel_calls, put_in, undo, why_unused
from ._precise import in_higher_precision

# Gives the same tensors, such as logits, each time that it is called with the same model.
Step: TypeAlias = Callable[[nn.Module], Any]
Timer: TypeAlias = Callable[[Callable[[], Any]], float]

# Two roundings of one computation differ by chance, and the worst row of one can be twice the other's.
MOST_ERROR_RATIO = 2
LEAST_ALLOWED_ERROR = 1e-5
# With few rows it can be far more, so the original is run again with other roundings.
MOST_RESAMPLES, NUDGE_EVERY = 12, 61
MOST_SLOWDOWN = 1.02
WARM_UPS, SAMPLES, ROUNDS = 2, 3, 2
# A host's noise is over 2%, so a patch that seems slower is timed again.
MOST_ROUNDS = 8
# A call that takes this long needs no warm-up beyond the one that gave its results.
LONG_CALL_US = 1e6
# Nor does it need a second round, if the patch wins by this much.
CLEAR_GAIN = 1.5


class StepProof(NamedTuple):
    name: str
    original_error: float
    patched_error: float
    original_us: float
    patched_us: float


class Proof(NamedTuple):
    steps: list[StepProof]
    refusal: str  # Empty if the patch may be used.
    advice: str = ""  # How to use it, if that matters.


@contextlib.contextmanager
def _rounded_otherwise(model: nn.Module, turn: int) -> Iterator[None]:
    """Moves a few values of each module's result by one last place."""

    def nudge(_: nn.Module, __: Any, result: Any) -> Tensor | None:
        is_plain = type(result) is Tensor and not result.is_nested and not result.is_sparse
        if not is_plain or not result.is_floating_point() or result.element_size() == 1:
            return None
        factors = result.new_ones(result.shape)
        factors.view(-1)[turn::NUDGE_EVERY] += torch.finfo(result.dtype).eps
        return result.clone().mul_(factors)

    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            if not module._modules:
                hooks.enter_context(module.register_forward_hook(nudge))
        yield


def _results(step: Step, model: nn.Module) -> list[Tensor]:
    # Copies, since a graph writes its next results to the same memory. They can take gigabytes.
    tensors = [leaf for leaf in tree_leaves(step(model)) if isinstance(leaf, Tensor)]
    return [tensor.to("cpu", copy=True) for tensor in tensors]


def _error(found: list[Tensor], exact: list[Tensor]) -> float:
    """Of the worst row, as a share of the usual row's norm. Infinite if it is no number."""
    if [it.shape for it in found] != [it.shape for it in exact]:
        return float("inf")
    worst = 0.0
    for own, wanted in zip(found, exact):
        if not wanted.is_floating_point() or wanted.numel() == 0:
            continue
        own, wanted = torch.atleast_1d(own.to(wanted.dtype), wanted)
        distances = torch.where(own == wanted, 0, own - wanted).norm(dim=-1)
        usual = wanted.nan_to_num(0, 0, 0).norm(dim=-1).square().mean().sqrt()
        share = distances.max() / usual.clamp(min=torch.finfo(wanted.dtype).tiny)
        worst = max(worst, float(share.nan_to_num(float("inf"), float("inf"))))
    return worst


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, (time.perf_counter() - start) * 1e6


def wall_clock_us(call: Callable[[], Any]) -> float:
    samples = []
    for _ in range(WARM_UPS + SAMPLES):
        samples.append(_timed(call)[1])
        if min(samples) > LONG_CALL_US:
            return min(samples)
    return statistics.median(samples[WARM_UPS:])


@contextlib.contextmanager
def _patched(model: nn.Module) -> Iterator[None]:
    put_in(model)
    try:
        yield
    finally:
        undo(model)


def _is_slower(original_us: float, patched_us: float) -> bool:
    # A rehearsal's kernels are emulated, so their speed says nothing.
    return not PLAN["rehearsal"] and patched_us > MOST_SLOWDOWN * original_us


def _race(model: nn.Module, step: Step, time_us: Timer) -> tuple[float, float]:
    original_us = patched_us = float("inf")
    for rounds in range(1, MOST_ROUNDS + 1):
        original_us = min(original_us, time_us(functools.partial(step, model)))
        with _patched(model):
            _timed(functools.partial(step, model))  # A new patch allocates, and captures its graph.
            patched_us = min(patched_us, time_us(functools.partial(step, model)))
        is_clear = original_us > max(LONG_CALL_US, CLEAR_GAIN * patched_us)
        if is_clear or (rounds >= ROUNDS and not _is_slower(original_us, patched_us)):
            break
    return original_us, patched_us


def _allowed(original_error: float) -> float:
    return max(MOST_ERROR_RATIO * original_error, LEAST_ALLOWED_ERROR) + float(PLAN["budget"])


def _why_wrong(step: StepProof) -> str:
    if step.original_error == float("inf"):
        return f"in {step.name}, the original model gives results that are no numbers."
    if MOST_ERROR_RATIO * step.original_error >= 1:
        return (
            f"in {step.name}, the original model is {step.original_error:.0%} from itself in higher "
            "precision, so even zeros would pass. Turn off sampling and other randomness."
        )
    if not step.patched_error <= _allowed(step.original_error):
        return (
            f"the patched model is wrong: in {step.name} it is {step.patched_error:.2%} from the "
            f"model in higher precision, and the original {step.original_error:.2%}."
        )
    return ""


def _verdict(timings: list[list[StepProof]]) -> Proof:
    """Each step has been timed in one way or in several, and may lose in one if it wins in another."""
    steps = [step for ways in timings for step in ways]
    if refusal := next(filter(None, map(_why_wrong, steps)), ""):
        return Proof(steps, refusal)
    advice = ""
    for ways in timings:
        lost = next((it for it in ways if _is_slower(it.original_us, it.patched_us)), None)
        won = next((it for it in ways if _is_slower(it.patched_us, it.original_us)), None)
        if lost and won:
            advice = f"Apply it only for {won.name}. It makes {lost.name} slower."
        elif lost:
            return Proof(
                steps,
                f"the patched model is slower: {lost.name} takes {lost.patched_us:.0f} us, and "
                f"took {lost.original_us:.0f}.",
            )
    return Proof(steps, "", advice)


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Dropout would hide a kernel's errors, and BatchNorm would learn from the proof."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _compare(model: nn.Module, name: str, step: Step) -> tuple[StepProof, str]:
    """With the times of one call each, and what to say if no kernel was used."""
    with in_higher_precision(model):
        exact = _results(step, model)
    if not any(tensor.is_floating_point() for tensor in exact):
        raise ValueError(f"my_model: {name} must return floating-point tensors, such as logits.")
    original, original_us = _timed(functools.partial(_results, step, model))
    with _patched(model), as_in_a_graph():
        patched, patched_us = _timed(functools.partial(_results, step, model))
        unused = why_unused(model)
    original_error, patched_error = _error(original, exact), _error(patched, exact)
    for turn in range(MOST_RESAMPLES):
        if patched_error > _allowed(original_error):
            with _rounded_otherwise(model, turn):
                original_error = max(original_error, _error(_results(step, model), exact))
    return StepProof(name, original_error, patched_error, original_us, patched_us), unused


@torch.no_grad()
def prove(
    model: nn.Module,
    steps: Mapping[str, Step],
    time_us: Timer = wall_clock_us,
    in_graph_us: Timer | None = None,
) -> Proof:
    """Leaves the model with its own code. With `in_graph_us`, each step is also timed by that."""
    undo(model)
    calls_before = kernel_calls()
    timings, unused = [], "there is no step"
    with _evaluating(model):
        for name, step in steps.items():
            once, unused = _compare(model, name, step)
            timers = {name: time_us}
            if in_graph_us:
                timers = {f"eager {name}": time_us, f"{name} in a CUDA graph": in_graph_us}
            errors = once.original_error, once.patched_error
            ways = (StepProof(way, *errors, *_race(model, step, it)) for way, it in timers.items())
            timings.append([once] if PLAN["rehearsal"] else list(ways))
    proof = _verdict(timings)
    if kernel_calls() == calls_before:
        return Proof(proof.steps, f"no kernel was used: {unused}.")
    return proof
