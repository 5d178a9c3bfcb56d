"""Times implementations in turn, each as a CUDA graph of calls."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

BURST_SAMPLES = 21
SUSTAINED_SAMPLES = 5
LEAST_IDLE_US = 500  # Time for the host to queue a sample before its clock starts.
FIRST_HEATING_US, HEATING_US, SUSTAINED_SAMPLE_US = 400e3, 70e3, 20e3
# A sample is calls on distinct inputs, as in the harness: until it lasts this long, up to this
# many, or as many as fit.
SAMPLE_US, MOST_SETS, SETS_BYTES = 2000, 64, 1 << 30


def cache_evictor() -> Callable[[], Any]:
    """It reads, since writing would leave dirty lines for the timed kernel to pay for."""
    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    return torch.zeros(3 * l2_bytes, dtype=torch.uint8, device="cuda").max


def idle(us: float) -> None:
    """Holds the stream with one sleeping thread, which lets the card cool."""
    cycles_per_us = 2000  # A slower clock only lengthens the rest.
    torch.cuda._sleep(int(us * cycles_per_us))


class Contender:
    """A graph of one implementation's calls, which keeps every output."""

    def __init__(self, function: Callable[..., Any], calls: list[list[Any]]) -> None:
        self.function = function  # The graph reads any tensor that this holds.
        function(*calls[0])
        self.record(calls)
        self.replay(1)
        self.graph_us = self.time(lambda: idle(LEAST_IDLE_US), 1)
        self.samples_us: list[float] = []

    def record(self, calls: list[list[Any]]) -> None:
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        try:
            self.outputs = [self.function(*inputs) for inputs in calls]
        finally:
            self.graph.capture_end()

    def replay(self, count: int) -> None:
        for _ in range(count):
            self.graph.replay()

    def time(self, lead_in: Callable[[], None], replays: int) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        lead_in()
        start.record()
        self.replay(replays)
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) * 1e3 / replays

    def sample(self, is_sustained: bool) -> None:
        if is_sustained:
            replays = math.ceil(SUSTAINED_SAMPLE_US / self.graph_us)
            us = self.time(lambda: self.heat(HEATING_US), replays)
        else:
            us = self.time(lambda: idle(max(self.graph_us, LEAST_IDLE_US)), 1)
        self.samples_us.append(us / len(self.outputs))

    def heat(self, us: float) -> None:
        self.replay(math.ceil(us / self.graph_us))

    def median_us(self) -> float:
        return statistics.median(self.samples_us)


def race(
    order: Sequence[Contender], is_sustained: bool, before_sample: Callable[[], Any] | None = None
) -> None:
    """Samples each in turn, starting every round with the next."""
    if is_sustained:
        order[0].heat(FIRST_HEATING_US)
    for turn in range(SUSTAINED_SAMPLES if is_sustained else BURST_SAMPLES):
        for index in range(len(order)):
            if before_sample:
                before_sample()
            order[(turn + index) % len(order)].sample(is_sustained)


def describe_method(is_sustained: bool) -> str:
    mode, samples = ("Sustained", SUSTAINED_SAMPLES) if is_sustained else ("Burst", BURST_SAMPLES)
    return f"{mode}: microseconds per call, median of {samples}."


def worst_difference(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    """Of any row, as a share of its norm. NaN if either side has one."""
    rows = [
        ((a.float() - b).norm(dim=-1) / b.float().norm(dim=-1)).max()
        for a, b in zip(ours, theirs, strict=True)
    ]
    return float(torch.stack(rows).max())
