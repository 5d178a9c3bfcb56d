"""Where a call's time goes, and the least that each part could take."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .trace import Operator

SAMPLES = 3
IDLE = "idle"


def wall_us(run: Callable[[], Any], device: torch.device) -> float:
    samples = []
    for _ in range(1 + SAMPLES):
        start = time.perf_counter()
        run()
        if device.type == "cuda":
            torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) * 1e6)
    return statistics.median(samples[1:])


@dataclass(frozen=True)
class Limits:
    bytes_per_us: float
    operations_per_us: float

    @classmethod
    def measure(cls, device: torch.device, dtype: torch.dtype) -> "Limits":
        """By PyTorch's best: a sum of more than any cache holds, and a large product."""
        elements, side, repeats = (1 << 27, 8192, 8) if device.type == "cuda" else (1 << 23, 256, 1)
        long = torch.ones(elements, device=device)
        read_us = wall_us(lambda: [long.sum() for _ in range(repeats)], device) / repeats
        square = torch.randn(side, side, device=device, dtype=dtype)
        product_us = wall_us(lambda: [(square @ square.T).shape for _ in range(repeats)], device)
        return cls(long.nbytes / read_us, 2 * side**3 * repeats / product_us)

    def least_us(self, operators: Sequence[Operator]) -> float:
        """As one kernel, which reads what none of them wrote and writes the last result."""
        read: dict[int, int] = {}
        written: set[int] = set()
        for operator in operators:
            read |= {place: n for place, n in operator.reads.items() if place not in written}
            written |= operator.writes.keys()
        moved = sum(read.values()) + sum(operators[-1].writes.values())
        operations = sum(operator.operations for operator in operators)
        return max(moved / self.bytes_per_us, operations / self.operations_per_us)


@dataclass
class Phase:
    name: str
    repeats: int
    us: float  # By the clock, idle time included.


@dataclass
class Part:
    """Some of the model's work. Each piece is the operators of one call of it."""

    name: str
    pieces: list[list[Operator]] = field(default_factory=list)
    why_untouched: str = ""


def parts_by(label: Callable[[Operator], tuple[str, Any]], operators: Iterable[Operator]) -> Any:
    """`label` gives an operator's part, and something that is equal within one piece."""
    pieces: dict[Any, list[Operator]] = defaultdict(list)
    for operator in operators:
        pieces[(*label(operator), operator.phase)].append(operator)
    parts: dict[str, Part] = {}
    for (name, *_), piece in pieces.items():
        parts.setdefault(name, Part(name)).pieces.append(piece)
    return parts


class Account:
    def __init__(self, phases: list[Phase], operators: list[Operator], limits: Limits) -> None:
        self.phases, self.limits = phases, limits
        self.busy_us = [0.0] * len(phases)
        for operator in operators:
            self.busy_us[operator.phase] += operator.us
        for phase, busy_us in zip(phases, self.busy_us):
            phase.us = max(phase.us, busy_us)  # The two come from different calls.
        self.us = sum(phase.repeats * phase.us for phase in phases)

    def calls(self, pieces: Iterable[Sequence[Operator]]) -> int:
        return sum(self.phases[piece[0].phase].repeats for piece in pieces)

    def share(self, pieces: Iterable[Sequence[Operator]]) -> float:
        operators = (operator for piece in pieces for operator in piece)
        return sum(self.phases[it.phase].repeats * it.us for it in operators) / self.us

    def least_share(self, pieces: Iterable[Sequence[Operator]]) -> float:
        return sum(self.calls([piece]) * self.limits.least_us(piece) for piece in pieces) / self.us

    def idle_share(self, index: int) -> float:
        phase = self.phases[index]
        return phase.repeats * (phase.us - self.busy_us[index]) / self.us

    def table(self, parts: Sequence[Part]) -> dict[str, Any]:
        """What describe_phases of profile_pytorch.cpp prints."""
        phases = []
        for index, phase in enumerate(self.phases):
            idle_us = phase.us - self.busy_us[index]
            rows: list[Any] = [{"name": IDLE, "calls": 0, "us": idle_us, "least_us": 0}]
            for part in parts:
                pieces = [piece for piece in part.pieces if piece[0].phase == index]
                if us := sum(operator.us for piece in pieces for operator in piece):
                    # Data that a cache still holds can be read faster.
                    least_us = min(us, sum(map(self.limits.least_us, pieces)))
                    row = {"name": part.name, "calls": len(pieces), "us": us, "least_us": least_us}
                    rows.append(row)
            phases.append(vars(phase) | {"rows": sorted(rows, key=lambda row: -row["us"])})
        return vars(self.limits) | {"phases": phases}


@dataclass
class Draft:
    """A plan in the making."""

    targets: list[dict[str, Any]] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    parts: list[Part] = field(default_factory=list)
    has_idle: set[int] = field(default_factory=set)  # The phases whose idle time a target takes.

    def add(
        self, name: str, target: str, shapes: list[tuple[dict[str, int], int, float]], **more: Any
    ) -> None:
        """Each shape is its fields, its calls and its share. It is a PlanTarget."""
        self.targets.append(
            {
                "name": name,
                "target": target,
                "parameters": {},
                "binding": {},
                "calls": sum(calls for _, calls, _ in shapes),
                "share": min(1, sum(share for _, _, share in shapes)),
                "shapes": [dict(zip(("fields", "calls", "share"), it)) for it in shapes if it[0]],
            }
            | more
        )
