"""Finds out which values each axis may take, and each length and stride as a formula of the axes.

The user's code is only ever asked what it gives at a size, so any code will do. A formula counts
once it has predicted sizes that it was not made from. An axis with no such formula stays fixed.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations_with_replacement

from .signature import Size, evaluate

# The lengths, strides and integer arguments of a call; None where the code refuses the size.
Probe = Callable[[Size], list[int] | None]
Samples = list[tuple[dict[str, int], list[int]]]

STEPS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Axis:
    default: int
    min: int
    max: int
    multiple_of: int

    def draw(self, dice: random.Random) -> int:
        most = dice.choice([self.max, min(self.max, self.min + 16 * self.multiple_of)])
        return dice.randrange(self.min, most + 1, self.multiple_of)


@dataclass(frozen=True)
class Staircase:
    """rise * ((axis + shift) // run) + offset, which covers windows, strides and their chains."""

    axis: str
    rise: int
    shift: int
    run: int
    offset: int

    def reduced(self) -> "Staircase":
        common = math.gcd(self.rise, self.offset)
        return replace(self, rise=self.rise // common, offset=self.offset // common)

    def __str__(self) -> str:
        text = f"({self.axis} + {self.shift})" if self.shift else self.axis
        if self.run > 1:
            text = f"{text} // {self.run}"
        if self.rise != 1:
            text = f"({text}) * {self.rise}" if self.run > 1 else f"{text} * {self.rise}"
        return (
            f"{text} {'+' if self.offset > 0 else '-'} {abs(self.offset)}" if self.offset else text
        )


class NoFormula(Exception):
    def __init__(self, axis: str) -> None:
        self.axis = axis


def first_that(low: int, high: int, step: int, holds: Callable[[int], bool]) -> int:
    """The least multiple of `step` above `low` at which it holds, given that it does at `high`."""
    reach = step
    while high - low > step:
        middle = low + min(reach, (high - low) // step // 2 * step)
        low, high = (low, middle) if holds(middle) else (middle, high)
        reach *= 2
    return high


def _staircase(name: str, axis: Axis, at: Callable[[int], int]) -> Staircase:
    step = axis.multiple_of
    edges = [axis.min]
    while len(edges) < 3 and at(axis.max) != (level := at(edges[-1])):
        edges.append(first_that(edges[-1], axis.max, step, lambda value: at(value) != level))
    if len(edges) < 2:
        raise NoFormula(name)
    run, rise = edges[-1] - edges[-2], at(edges[-1]) - at(edges[-2])
    if run == step and rise % run == 0:
        run, rise = 1, rise // run
    shift = -edges[-1] % run
    return Staircase(name, rise, shift, run, at(edges[-1]) - rise * ((edges[-1] + shift) // run))


def _product(factors: Sequence[str], center: Size, value: int) -> str:
    """With the constant that makes it `value` at the center."""
    scale = value // max(math.prod(evaluate(factor, center) for factor in factors), 1)
    terms = [factor if factor.isidentifier() else f"({factor})" for factor in factors]
    return " * ".join(terms + [str(scale)] * (scale != 1))


def _joined(parts: list[Staircase], center: Size, value: int) -> list[str]:
    """The candidates for a number that follows several axes: a product, and a sum."""
    if len(parts) < 2:
        return [str(parts[0] if parts else value)]
    offset = sum(part.offset for part in parts) - (len(parts) - 1) * value
    terms = [replace(part, offset=offset if part is parts[-1] else 0) for part in parts]
    factors = [str(part.reduced()) for part in parts]
    return [_product(factors, center, value), " + ".join(map(str, terms))]


def _products(lengths: list[str], center: Size, value: int) -> Iterator[str]:
    """The candidates for a stride over square images, which holds one axis twice."""
    varying = list(dict.fromkeys(length for length in lengths if not length.isdigit()))
    for count in (2, 3, 4):
        for factors in combinations_with_replacement(varying[-8:], count):
            yield _product(factors, center, value)


class Fitter:
    """`center` is a size that the code takes."""

    def __init__(self, probe: Probe, center: Size) -> None:
        self._probe = probe
        self._seen: dict[tuple[int, ...], list[int] | None] = {}
        self.center = dict(center)

    def numbers(self, changes: Size) -> list[int] | None:
        size = self.center | dict(changes)
        key = tuple(size.values())
        if key not in self._seen:
            self._seen[key] = self._probe(size)
        return self._seen[key]

    def _axis(self, name: str, most: int, least_step: int) -> Axis | None:
        default = self.center[name]

        def runs(value: int) -> bool:
            return self.numbers({name: value}) is not None

        for step in (step for step in STEPS if step >= least_step and default % step == 0):
            if runs(default + step) or (default > step and runs(default - step)):
                break
        else:
            return None
        most = most // step * step
        if not runs(most):
            most = first_that(default, most, step, lambda value: not runs(value)) - step
        least = first_that(0, default, step, runs)
        if self.numbers({name: least}) == self.numbers({name: most}):
            return None
        return Axis(default, least, most, step)

    def _formulas(self, axes: dict[str, Axis]) -> list[str]:
        dice = random.Random(0)
        trials = [
            {name: value}
            for name, axis in axes.items()
            for value in (axis.min, axis.max, *(axis.draw(dice) for _ in range(4)))
        ]
        for trial in trials:
            if self.numbers(trial) is None:
                raise NoFormula(*trial)
        trials += [{name: axis.draw(dice) for name, axis in axes.items()} for _ in range(4)]
        known = [(self.center | t, n) for t in [{}, *trials] if (n := self.numbers(t)) is not None]
        formulas: list[str] = []
        for index in range(len(known[0][1])):
            formulas.append(self._formula(index, axes, known, formulas))
        return formulas

    def _formula(
        self, index: int, axes: dict[str, Axis], known: Samples, earlier: list[str]
    ) -> str:
        def along(name: str) -> Callable[[int], int]:
            def at(value: int) -> int:
                if (numbers := self.numbers({name: value})) is None:
                    raise NoFormula(name)
                return numbers[index]

            return at

        names = [n for n, axis in axes.items() if along(n)(axis.min) != along(n)(axis.max)]
        parts = [_staircase(name, axes[name], along(name)) for name in names]
        value = known[0][1][index]
        for formula in chain(
            _joined(parts, self.center, value), _products(earlier, self.center, value)
        ):
            if all(evaluate(formula, size) == numbers[index] for size, numbers in known):
                return formula
        raise NoFormula((names or list(axes))[-1])

    def fit(self, most: Size) -> tuple[dict[str, Axis], list[str]]:
        """The axes that can vary, up to `most`, and a formula for each of the probe's numbers."""
        axes = {name: axis for name in most if (axis := self._axis(name, most[name], 1))}
        while True:
            try:
                return axes, self._formulas(axes)
            except NoFormula as failure:
                name = failure.axis
                if coarser := self._axis(name, most[name], 2 * axes[name].multiple_of):
                    axes[name] = coarser
                else:
                    del axes[name]
