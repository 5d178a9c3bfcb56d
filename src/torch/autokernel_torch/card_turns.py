"""Leaves the card to other workers while torch.compile works, which takes most of the time."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._dynamo import callback_handler
from torch._inductor.runtime.benchmarking import benchmarker

from .channel import Message


class CardTurns:
    def __init__(self, tell_harness: Callable[[Message], None]) -> None:
        self.tell_harness = tell_harness
        self.is_ours = False

    def hold(self, is_ours: bool) -> None:
        """Waits until the card is ours alone, or leaves it."""
        if is_ours == self.is_ours:
            return
        if not is_ours and torch.cuda.is_initialized():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        seconds_left = signal.alarm(0)  # Waiting for others is not being slow.
        self.tell_harness({"needs_card": is_ours})
        signal.alarm(seconds_left)
        self.is_ours = is_ours

    @contextmanager
    def left_while_compiling(self) -> Iterator[None]:
        """Until torch.compiler.reset(). Inductor still has the card to time its own choices."""
        benchmark = benchmarker.benchmark_gpu

        def benchmark_alone(*args: Any, **kwargs: Any) -> Any:
            was_ours = self.is_ours
            self.hold(True)
            try:
                return benchmark(*args, **kwargs)
            finally:
                self.hold(was_ours)

        callback_handler.register_start_callback(lambda *_: self.hold(False))
        callback_handler.register_end_callback(lambda *_: self.hold(True))
        with mock.patch.object(benchmarker, "benchmark_gpu", benchmark_alone):
            yield
