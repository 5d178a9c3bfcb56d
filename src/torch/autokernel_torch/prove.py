"""Compares a model with itself as patched by its export, which has been built."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from .channel import Message, Task, serve_task
from .operation import use_device
from .peers import gpu_us, waits_for_gpu
from .whole_model import WholeModel, import_model_class, load_model, within_memory

LARGEST_ERROR = 1e30  # JSON has no infinity.


def with_eager_kernels() -> contextlib.AbstractContextManager[Any]:
    """In a capture, transformers builds the masks that it otherwise leaves out.

    An encoder's has a last stride of 0, which no fused attention takes, so the graph would hold
    attention in fp32 as separate operators.
    """
    if (home := sys.modules.get("transformers.utils.import_utils")) is None:
        return contextlib.nullcontext()
    return mock.patch.object(home, "is_cuda_stream_capturing", lambda: False, create=True)


def _in_graph_us(call: Callable[[], Any]) -> float:
    with with_eager_kernels():
        return gpu_us(call, list)


@torch.no_grad()
def _fits_a_graph(whole: WholeModel, device: torch.device) -> bool:
    if whole.generate or device.type != "cuda":
        return False
    whole.steps["forward"](whole.model)  # A first call may wait while it sets things up.
    return not waits_for_gpu(whole.steps["forward"], [whole.model])


def _prove(request: Message) -> Task:
    sys.path.insert(0, request["folder"])
    package = importlib.import_module(request["name"])
    import_model_class(package.PLAN["model"])
    yield "loading the model"
    device = use_device(torch.device(request["device"]))
    with within_memory(" --no-bench exports without the proof."):
        whole = load_model(package.PLAN["model"], device)
        yield "comparing the patched model with the original"
        in_graph_us = _in_graph_us if _fits_a_graph(whole, device) else None
        proof = package.prove(whole.model, whole.steps, in_graph_us=in_graph_us)
    figures = [
        step._replace(
            original_error=min(step.original_error, LARGEST_ERROR),
            patched_error=min(step.patched_error, LARGEST_ERROR),
        )._asdict()
        for step in proof.steps
    ]
    return {"steps": figures, "refusal": proof.refusal, "advice": proof.advice}


def main() -> None:
    serve_task(_prove)
