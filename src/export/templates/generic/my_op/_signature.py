"""The target's tensors, scalars and size fields, and the size that a call's tensors imply."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

Size = Mapping[str, int]


def read_json(name: str) -> Any:
    return json.loads(Path(__file__).with_name(name).read_text(encoding="utf-8-sig"))


class Field(NamedTuple):
    default: int
    min: int
    max: int
    multiple_of: int


class Scalar(NamedTuple):
    name: str
    type: str
    default: float
    least: float
    most: float


_signature = read_json("signature.json")

FIELDS = {name: Field(*rule) for name, rule in _signature["fields"].items()}
DEFAULTS = {name: field.default for name, field in FIELDS.items()}
# The fields that no input's shape gives, with their defaults.
OPTIONS: dict[str, int] = _signature["options"]
SCALARS = [Scalar(*entry) for entry in _signature["scalars"]]

_NAME = re.compile(r"[A-Za-z_]\w*")


class Formula:
    """Whole-number arithmetic on size fields. It takes torch.compile's symbolic sizes too."""

    def __init__(self, text: str) -> None:
        names = set(_NAME.findall(text))
        if not names <= FIELDS.keys() or not re.fullmatch(r"[\w +\-*/%()]+", text):
            raise ValueError(f"my_op: {text!r} is no formula of the size fields. Export again.")
        self.text = text
        self.at = eval("lambda size: " + _NAME.sub(r"size['\g<0>']", text))
        # With one field, on which it depends in even steps, it can be solved for that.
        self.field = None
        if len(names) == 1:
            (name,) = names
            self._start, _, _, self._step = FIELDS[name]
            self._first, second, third = (
                self.at({name: self._start + i * self._step}) for i in range(3)
            )
            self._slope = second - self._first
            if self._slope > 0 and third - second == self._slope:
                self.field = name

    def solve(self, value: int) -> int:
        if self.text == self.field:
            return value
        return int(self._start) + (value - self._first) // self._slope * self._step


class TensorRule:
    def __init__(self, entry: dict[str, Any]) -> None:
        self.name: str = entry["name"]
        self.dtype: torch.dtype = getattr(torch, entry["torch_type"])
        self.is_output = entry["role"] == "output"
        self.is_in_place = entry["role"] == "in_place"
        # None if the target gives no shape, or if the tensor is dense.
        self.shape, self.strides = (
            None if entry[key] is None else [Formula(text) for text in entry[key]]
            for key in ("shape", "strides")
        )

    def shape_at(self, size: Size) -> list[int]:
        return [formula.at(size) for formula in self.shape or ()]

    def strides_at(self, size: Size) -> list[int]:
        """Empty if it is dense."""
        return [formula.at(size) for formula in self.strides or ()]

    def fits(self, shape: Sequence[int], size: Size) -> bool:
        return self.shape is None or list(shape) == self.shape_at(size)

    def describe_shape(self) -> str:
        return f"[{', '.join(formula.text for formula in self.shape or ())}]"


TENSORS = [TensorRule(entry) for entry in _signature["tensors"]]
INPUTS = [rule for rule in TENSORS if not rule.is_output]
OUTPUTS = [rule for rule in TENSORS if rule.is_output]


def solve_size(
    shapes: Sequence[Sequence[int]], known: Size, more: Iterable[tuple[Formula, int]] = ()
) -> dict[str, int]:
    """The one size that inputs of these shapes can have. `more` has formulas with their values."""
    size = dict(known)
    equations: list[tuple[Formula, int]] = []
    for rule, shape in zip(INPUTS, shapes):
        equations += zip(rule.shape or (), shape)
    for formula, value in [*equations, *more]:
        if formula.field is not None and formula.field not in size:
            size[formula.field] = formula.solve(value)
    return {**DEFAULTS, **size}


def implied_size(shapes: Sequence[Sequence[int]], options: Size) -> dict[str, int]:
    """Raises ValueError unless the inputs' shapes agree with the target and with each other."""
    size = solve_size(shapes, {**OPTIONS, **options})
    for rule, shape in zip(INPUTS, shapes):
        if not rule.fits(shape, size):
            found = ", ".join(f"{other.name} {list(own)}" for other, own in zip(INPUTS, shapes))
            raise ValueError(
                f"my_op: {rule.name} must be {rule.describe_shape()}. The inputs are {found}."
            )
    return size


def has_strides(tensor: torch.Tensor, strides: Sequence[int]) -> bool:
    """No strides mean dense. That of a dimension of length 1 is of no account."""
    if not strides:
        return bool(tensor.is_contiguous())
    layout = zip(tensor.shape, tensor.stride(), strides)
    return all(own == wanted or length == 1 for length, own, wanted in layout)
