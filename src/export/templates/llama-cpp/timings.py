"""Decides, from what autokernel-time measured, which calls the hook takes."""

from __future__ import annotations

import json
from typing import NamedTuple

# Closer times than this are a tie, which llama.cpp keeps.
LEAST_SPEED_UP = 1.03
# The harness has judged the kernels' accuracy. These limits catch a call that means something else
# in this release, and the second one a few wrong rows among many. Against ggml's CPU back end,
# which rounds the vector in its own way, right results have come to 4e-4 and 0.04.
MOST_MEAN_SQUARE = 5e-3
MOST_ELEMENT_ERROR = 0.5


class Form(NamedTuple):
    type: int
    rows: int
    columns: int
    vectors: int
    activation: int
    biases: int
    is_staged: int

    def describe(self, type_names: dict[int, str]) -> str:
        words = [f"{type_names[self.type]} {self.rows}x{self.columns}"]
        words += [f"by {self.vectors}"] * (self.vectors > 1)
        words += [[], ["SiLU"], ["GELU"]][self.activation]
        words += [[], ["bias"], ["biases"]][self.biases]
        return ", ".join(words + ["in place"] * self.is_staged)


class Timing(NamedTuple):
    card: str
    form: Form
    stock_us: float
    own_us: float
    mean_square: float
    worst_element: float

    @property
    def is_right(self) -> bool:
        """NaN fails."""
        return self.mean_square <= MOST_MEAN_SQUARE and self.worst_element <= MOST_ELEMENT_ERROR

    @property
    def is_won(self) -> bool:
        return self.stock_us >= LEAST_SPEED_UP * self.own_us

    def as_cpp(self) -> str:
        form = ", ".join(map(str, self.form))
        return f"{{{json.dumps(self.card)}, {{{form}}}, {json.dumps(self.is_won)}}},"


def parse(output: str) -> list[Timing]:
    rows = [line.split("\t") for line in output.splitlines()]
    return [Timing(row[0], Form(*map(int, row[1:8])), *map(float, row[8:])) for row in rows]


def table(timings: list[Timing], type_names: dict[int, str]) -> str:
    lines = []
    for card in dict.fromkeys(timing.card for timing in timings):
        lines.append(f"\n{card:<44} llama.cpp us  autokernel us  Speed-up")
        for timing in timings:
            if timing.card != card:
                continue
            verdict = "WRONG" if not timing.is_right else "taken" if timing.is_won else "left"
            lines.append(
                f"{timing.form.describe(type_names):<44}{timing.stock_us:13.1f}"
                f"{timing.own_us:15.1f}{timing.stock_us / timing.own_us:9.2f}x  {verdict}"
            )
    return "\n".join(lines)
