"""Compares a model with itself as patched by its export, which has been built."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch

from .channel import Message, Task, serve_task
from .operation import use_device
from .peers import gpu_us
from .whole_model import import_model_class, load_model, within_memory

LARGEST_ERROR = 1e30  # JSON has no infinity.


def _in_graph_us(call: Callable[[], Any]) -> float:
    return gpu_us(call, list)


def _prove(request: Message) -> Task:
    sys.path.insert(0, request["folder"])
    package = importlib.import_module(request["name"])
    import_model_class(package.PLAN["model"])
    yield "loading the model"
    device = use_device(torch.device(request["device"]))
    with within_memory():
        whole = load_model(package.PLAN["model"], device)
        model, steps = whole.model, whole.steps
        yield "comparing the patched model with the original"
        if whole.generate or device.type != "cuda":
            proof = package.prove(model, steps)
        else:
            graphed = {f"{name} in a CUDA graph": step for name, step in steps.items()}
            proof = package.prove(model, graphed, _in_graph_us)
    figures = [
        step._replace(
            original_error=min(step.original_error, LARGEST_ERROR),
            patched_error=min(step.patched_error, LARGEST_ERROR),
        )._asdict()
        for step in proof.steps
    ]
    return {"steps": figures, "refusal": proof.refusal}


def main() -> None:
    serve_task(_prove)
