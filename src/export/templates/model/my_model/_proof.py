"""Compares the patched model with the original, for accuracy and for speed."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from ._parts import PLAN, as_in_a_graph, kernel_calls, put_in, undo, why_unused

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


def _floats(modules: Iterable[nn.Module]) -> list[Tensor]:
    tensors = [it for own in modules for it in (*own.parameters(False), *own.buffers(False))]
    return [it for it in tensors if it.is_floating_point() and it.element_size() > 1]


@contextlib.contextmanager
def _widened(tensors: list[Tensor], dtype: torch.dtype) -> Iterator[None]:
    originals = [tensor.data for tensor in tensors]
    try:
        for tensor in tensors:
            tensor.data = tensor.data.to(dtype)
        yield
    finally:
        for tensor, original in zip(tensors, originals):
            tensor.data = original


@contextlib.contextmanager
def _in_higher_precision(model: nn.Module) -> Iterator[None]:
    """A layer is widened only while it runs, so that no second copy of the model has to fit."""
    is_narrow = any(tensor.element_size() == 2 for tensor in _floats(model.modules()))
    dtype = torch.float32 if is_narrow else torch.float64
    layers = [it for own in model.modules() if isinstance(own, nn.ModuleList) for it in own]
    # A list or a dict is never called, and a layer inside another is widened with that.
    layers = [it for it in layers if type(it).forward is not nn.Module.forward]
    inside = {part for layer in layers for part in layer.modules()}
    running: list[contextlib.ExitStack] = []

    def enter(layer: nn.Module, _: Any) -> None:
        running.append(contextlib.ExitStack())
        running[-1].enter_context(_widened(_floats(layer.modules()), dtype))

    def widen(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    def widen_inputs(_: nn.Module, args: Any, kwargs: Any) -> Any:
        return tree_map_only(Tensor, widen, (args, kwargs))

    with contextlib.ExitStack() as stack:
        stack.enter_context(_widened(_floats(set(model.modules()) - inside), dtype))
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        stack.enter_context(model.register_forward_pre_hook(widen_inputs, with_kwargs=True))
        for layer in set(layers):
            stack.enter_context(layer.register_forward_pre_hook(enter))
            stack.enter_context(
                layer.register_forward_hook(lambda *_: running.pop().close(), always_call=True)
            )
        yield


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
    # Copies, since a graph writes its next results to the same memory.
    return [leaf.clone() for leaf in tree_leaves(step(model)) if isinstance(leaf, Tensor)]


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


def _race(model: nn.Module, step: Step, time_us: Timer) -> tuple[float, float]:
    original_us = patched_us = float("inf")
    for _ in range(ROUNDS):
        original_us = min(original_us, time_us(functools.partial(step, model)))
        with _patched(model):
            patched_us = min(patched_us, time_us(functools.partial(step, model)))
        if original_us > max(LONG_CALL_US, CLEAR_GAIN * patched_us):
            break
    return original_us, patched_us


def _allowed(original_error: float) -> float:
    return max(MOST_ERROR_RATIO * original_error, LEAST_ALLOWED_ERROR) + float(PLAN["budget"])


def _refusal(step: StepProof) -> str:
    if step.original_error == float("inf"):
        return f"in {step.name}, the original model gives results that are no numbers."
    if not step.patched_error <= _allowed(step.original_error):
        return (
            f"the patched model is wrong: in {step.name} it is {step.patched_error:.2%} from the "
            f"model in higher precision, and the original {step.original_error:.2%}."
        )
    # A rehearsal's kernels are emulated, so their speed says nothing.
    if not PLAN["rehearsal"] and step.patched_us > MOST_SLOWDOWN * step.original_us:
        return (
            f"the patched model is slower: {step.name} takes {step.patched_us:.0f} us, and took "
            f"{step.original_us:.0f}."
        )
    return ""


@torch.no_grad()
def prove(
    model: nn.Module,
    steps: Mapping[str, Step],
    time_us: Timer = wall_clock_us,
) -> Proof:
    """Leaves the model with its own code."""
    undo(model)
    calls_before = kernel_calls()
    proofs, unused = [], "there is no step"
    for name, step in steps.items():
        with _in_higher_precision(model):
            exact = _results(step, model)
        if not any(tensor.is_floating_point() for tensor in exact):
            raise ValueError(
                f"my_model: {name} must return floating-point tensors, such as logits."
            )
        original, original_us = _timed(functools.partial(_results, step, model))
        with _patched(model), as_in_a_graph():
            patched, patched_us = _timed(functools.partial(_results, step, model))
            unused = why_unused(model)
        original_error, patched_error = _error(original, exact), _error(patched, exact)
        for turn in range(MOST_RESAMPLES):
            if patched_error > _allowed(original_error):
                with _rounded_otherwise(model, turn):
                    original_error = max(original_error, _error(_results(step, model), exact))
        del exact, original, patched
        if not PLAN["rehearsal"]:
            original_us, patched_us = _race(model, step, time_us)
        proofs.append(StepProof(name, original_error, patched_error, original_us, patched_us))
    if kernel_calls() == calls_before:
        return Proof(proofs, f"no kernel was used: {unused}.")
    return Proof(proofs, next(filter(None, map(_refusal, proofs)), ""))
