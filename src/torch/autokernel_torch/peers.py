"""Times what the user already has, by the harness's method. See harness/judge/peers.cpp."""

import copy
import importlib
import math
import signal
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from .builtin_peers import COMPILED, Peers, Size, eager_and_compiled
from .card_turns import CardTurns
from .channel import Message, Refusal, interject, serve
from .operation import Operation
from .timing import MOST_SETS, SAMPLE_US, SETS_BYTES, Contender, cache_evictor, race

CPU_SAMPLES = 7


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


class _UsersCode:
    """As a module of builtin_peers. The function is an input, so that each set has its weights."""

    def __init__(self, device: torch.device) -> None:
        self.operation = Operation.load(sys.argv[-1], device)

    def inputs(self, size: Size, device: torch.device) -> list[Any]:
        return [self.operation.function, *self.operation.example(size)]

    def peers(self, size: Size, device: torch.device) -> Peers:
        return eager_and_compiled(_call)


class _Ungraphed(Contender):
    """For code that waits for the GPU, which no graph can hold."""

    def record(self, calls: list[list[Any]]) -> None:
        self.calls = self.outputs = calls

    def replay(self, count: int) -> None:
        for inputs in self.calls * count:
            self.function(*inputs)


def waits_for_gpu(function: Callable[..., Any], inputs: list[Any]) -> bool:
    torch.cuda.set_sync_debug_mode("error")
    try:
        function(*inputs)
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def _graph_us(function: Callable[..., Any], make_inputs: Callable[[], list[Any]]) -> float:
    first = make_inputs()
    function(*first)
    kind = _Ungraphed if waits_for_gpu(function, first) else Contender
    held = torch.cuda.memory_allocated()
    sets = [first, copy.deepcopy(first)]
    pilot = kind(function, sets[1:])
    set_bytes = max(torch.cuda.memory_allocated() - held, 1)
    count = max(1, min(MOST_SETS, SETS_BYTES // set_bytes, math.ceil(SAMPLE_US / pilot.graph_us)))
    del pilot, sets[count:]
    sets += [copy.deepcopy(first) for _ in range(count - len(sets))]
    for inputs in sets:
        function(*inputs)  # Nothing may be compiled while the graph is captured.
    contender = kind(function, sets)
    race([contender], is_sustained=False, before_sample=cache_evictor())
    return contender.median_us()


def gpu_us(function: Callable[..., Any], make_inputs: Callable[[], list[Any]]) -> float:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    # A graph cannot be captured on the default stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        return _graph_us(function, make_inputs)


def _cpu_us(function: Callable[..., Any], make_inputs: Callable[[], list[Any]]) -> float:
    """On one thread and by its clock, as the CPU device times a kernel."""
    torch.set_num_threads(1)
    inputs = make_inputs()
    function(*inputs)
    samples = []
    for _ in range(CPU_SAMPLES):
        start = time.thread_time_ns()
        function(*inputs)
        samples.append((time.thread_time_ns() - start) / 1e3)
    return statistics.median(samples)


class Timer:
    def __init__(self, card: CardTurns) -> None:
        self.source: Any = None
        self.card = card

    def __call__(self, request: Message) -> Message:
        """Times the request's peer at its size. Without one, it names the peers."""
        # The signal ends this process even inside a kernel or a compiler.
        signal.alarm(request["seconds"])
        try:
            with torch.no_grad():
                return self._answer(request)
        finally:
            signal.alarm(0)

    def _answer(self, request: Message) -> Message:
        device, size = torch.device(request["device"]), request["size"]
        self.card.hold(True)
        if device.type == "cuda":
            if not torch.cuda.is_available():
                raise Refusal("this PyTorch cannot use the GPU. Name another with --python PATH.")
            torch.cuda.set_device(device)
        if self.source is None:
            builtin = request["builtin"]
            self.source = (
                importlib.import_module(f".builtin_peers.{builtin}", __package__)
                if builtin
                else _UsersCode(device)
            )
        if request.get("peer") == COMPILED:
            # After compiling a few times it would give up, and the eager code would be timed.
            torch.compiler.reset()
            torch._dynamo.config.fail_on_recompile_limit_hit = True
        peers = self.source.peers(size, device)
        if "peer" not in request:
            return {"pytorch": torch.__version__, "peers": list(peers)}
        time_us = gpu_us if device.type == "cuda" else _cpu_us
        is_users = isinstance(self.source, _UsersCode)
        with (
            self.source.operation.code.own_default_device() if is_users else nullcontext(),
            self.card.left_while_compiling() if request["peer"] == COMPILED else nullcontext(),
        ):
            return {"us": time_us(peers[request["peer"]], lambda: self.source.inputs(size, device))}


def main() -> None:
    if torch.cuda.is_available():
        importlib.import_module("torch._inductor.compile_fx")  # Seconds, before the card is taken.
    serve(Timer(CardTurns(interject)))
