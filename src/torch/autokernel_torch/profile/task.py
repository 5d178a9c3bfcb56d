"""Times a model, and drafts its plan. See src/cli/profile_pytorch.cpp."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..channel import Message, Refusal, Task, serve_task
from ..decoder.structure import Unsupported
from ..operation import use_device
from ..whole_model import WholeModel, import_model_class, load_model, within_memory
from . import llama_style, modules
from .account import IDLE, Account, Draft, Limits, Phase, wall_us
from .trace import trace

TIMED_DECODE_STEPS = 16
LEAST_SHOWN_SHARE = 0.001


def _phases(whole: WholeModel, device: torch.device) -> tuple[list[Phase], Callable[[], Any]]:
    """With a call that runs each of them once."""
    if whole.generate is None:
        forward = functools.partial(whole.steps["forward"], whole.model)
        return [Phase("Forward", 1, wall_us(forward, device))], forward
    first = functools.partial(whole.generate, 1)
    phases = [Phase("Prefill", 1, wall_us(first, device))]
    if (repeats := whole.details["new_tokens"] - 1) == 0:
        return phases, first
    count = min(repeats, TIMED_DECODE_STEPS)
    later_us = wall_us(functools.partial(whole.generate, 1 + count), device) - phases[0].us
    return [*phases, Phase("Decode", repeats, later_us / count)], functools.partial(
        whole.generate, 2
    )


def _untouched(draft: Draft, account: Account) -> list[dict[str, Any]]:
    idle = sum(map(account.idle_share, set(range(len(account.phases))) - draft.has_idle))
    found: list[Any] = [(IDLE, idle, "the device waits for Python, which a CUDA graph would end")]
    found += [(it.name, account.share(it.pieces), it.why_untouched) for it in draft.parts]
    return [
        {"name": name, "share": min(share, 1), "why": why}
        for name, share, why in sorted(found, key=lambda part: -part[1])
        if why and share >= LEAST_SHOWN_SHARE
    ]


def profile(request: Message) -> Task:
    """The request is a plan's "model", with the device and the built-in targets' limits."""
    import_model_class(request)
    yield "loading the model"
    device = use_device(torch.device(request["device"]))
    whole = load_model(request, device)
    model, summary = whole.model, whole.summary
    yield "timing the model"
    phases, run = _phases(whole, device)
    outermost = trace(model, run, device)
    for operator in outermost.operators:
        operator.phase = min(operator.phase, len(phases) - 1)
    if not any(operator.us for operator in outermost.operators):
        raise Refusal(
            f"PyTorch's profiler saw no work on {device}. Close any other profiler, and check that "
            "the model computes there."
        )
    dtypes = [it.dtype for it in model.parameters() if it.is_floating_point() and it.itemsize > 1]
    limits = Limits.measure(device, dtypes[0] if dtypes else torch.float32)
    account = Account(phases, outermost.operators, limits)

    structure = None
    if len(phases) > 1:
        try:
            structure = llama_style.fitting_structure(model, whole.details, request["limits"])
        except Unsupported as error:
            summary += f". decoder-layer does not fit: {error}"
    if structure:
        draft = llama_style.draft_plan(structure, outermost, account, whole.details)
    else:
        draft = yield from modules.draft_plan(outermost, account, device)
    found = {"is_llama_style": bool(structure), "measured": account.table(draft.parts)}
    return {
        "summary": summary,
        "details": whole.details | found,
        "step_us": account.us,
        "targets": sorted(draft.targets, key=lambda target: -target["share"]),
        "untouched": _untouched(draft, account),
        "files": draft.files,
    }


def _profile_within_memory(request: Message) -> Task:
    with within_memory():
        return (yield from profile(request))


def main() -> None:
    # Compiled code would hide its modules and operators.
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        serve_task(_profile_within_memory)
