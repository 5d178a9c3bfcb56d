"""Decides, from what autokernel-time measured, which calls the hook takes."""

from __future__ import annotations

import json
import operator
from statistics import median
from typing import NamedTuple

# Closer times than this are a tie, which llama.cpp keeps.
LEAST_SPEED_UP = 1.03
# Most rounds were interrupted if their median is this many times the fastest.
DISTURBED_SLOW_DOWN = 1.1
# A card is too busy if interruptions have hidden the winner of more than this share of its forms.
MOST_HIDDEN_SHARE = 0.25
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
    mean_square: float
    worst_element: float
    stock_us: list[float]  # Of each round.
    own_us: list[float]

    @property
    def is_right(self) -> bool:
        """NaN fails."""
        return self.mean_square <= MOST_MEAN_SQUARE and self.worst_element <= MOST_ELEMENT_ERROR

    @property
    def speed_up(self) -> float:
        return median(self.stock_us) / median(self.own_us)

    @property
    def is_won(self) -> bool:
        """Other work on the card only adds time, so llama.cpp's best round is the one to beat. To
        win every round will do too, since a card's clock may drift. With 11 rounds, noise of any
        size does either for under 1% of ties."""
        beats_best_round = median(self.own_us) <= min(self.stock_us)
        wins_every_round = all(map(operator.lt, self.own_us, self.stock_us))
        return self.speed_up >= LEAST_SPEED_UP and (beats_best_round or wins_every_round)

    @property
    def is_hidden(self) -> bool:
        """Whether it may be a win that interruptions have hidden."""
        sides = [self.stock_us, self.own_us]
        is_disturbed = any(median(side) > DISTURBED_SLOW_DOWN * min(side) for side in sides)
        may_win = median(self.stock_us) >= LEAST_SPEED_UP * min(self.own_us)
        won_a_round = max(map(operator.truediv, *sides)) >= LEAST_SPEED_UP
        return is_disturbed and may_win and won_a_round and not self.is_won

    @property
    def verdict(self) -> str:
        if not self.is_right:
            return "WRONG"
        if self.is_won:
            return "taken"
        return "noisy" if self.is_hidden or self.speed_up >= LEAST_SPEED_UP else "left"

    def as_cpp(self) -> str:
        form = ", ".join(map(str, self.form))
        return f"{{{json.dumps(self.card)}, {{{form}}}, {json.dumps(self.is_won)}}},"


def parse_line(line: str) -> Timing:
    card, *fields = line.split("\t")
    mean_square, worst_element, *rounds = map(float, fields[7:])
    form = Form(*map(int, fields[:7]))
    return Timing(card, form, mean_square, worst_element, rounds[0::2], rounds[1::2])


def by_card(timings: list[Timing]) -> dict[str, list[Timing]]:
    cards: dict[str, list[Timing]] = {}
    for timing in timings:
        cards.setdefault(timing.card, []).append(timing)
    return cards


def busy_cards(timings: list[Timing]) -> list[str]:
    return [
        card
        for card, forms in by_card(timings).items()
        if sum(timing.is_hidden for timing in forms) > MOST_HIDDEN_SHARE * len(forms)
    ]


def table(timings: list[Timing], type_names: dict[int, str]) -> str:
    lines = []
    for card, forms in by_card(timings).items():
        lines.append(f"\n{card:<44} llama.cpp us  autokernel us  Speed-up")
        for timing in forms:
            lines.append(
                f"{timing.form.describe(type_names):<44}{median(timing.stock_us):13.1f}"
                f"{median(timing.own_us):15.1f}{timing.speed_up:9.2f}x  {timing.verdict}"
            )
    return "\n".join(lines)
