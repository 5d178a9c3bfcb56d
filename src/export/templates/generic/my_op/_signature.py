"""The target's tensors and size fields, and the size that a call's tensors imply."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch


class Dimension(NamedTuple):
    """A size field, or else 1, times a fraction."""

    text: str
    field: str | None
    numerator: int
    denominator: int

    def length(self, size: Mapping[str, int]) -> int:
        return (size[self.field] // self.denominator if self.field else 1) * self.numerator


class TensorRule(NamedTuple):
    name: str
    dtype: torch.dtype
    is_output: bool
    is_in_place: bool
    shape: tuple[Dimension, ...] | None  # None if the target gives none.


_signature = json.loads(Path(__file__).with_name("signature.json").read_text(encoding="utf-8"))

FIELDS: list[str] = _signature["fields"]
# The fields that no input's shape gives, with their defaults.
OPTIONS: dict[str, int] = _signature["options"]
TENSORS = [
    TensorRule(
        entry["name"],
        getattr(torch, entry["torch_type"]),
        entry["output"],
        entry["in_place"],
        None if entry["shape"] is None else tuple(Dimension(*axis) for axis in entry["shape"]),
    )
    for entry in _signature["tensors"]
]
INPUTS = [rule for rule in TENSORS if not rule.is_output]
OUTPUTS = [rule for rule in TENSORS if rule.is_output]


def implied_size(shapes: Sequence[Sequence[int]], options: Mapping[str, int]) -> dict[str, int]:
    """Raises ValueError unless the inputs' shapes agree with the target and with each other."""
    size = {**OPTIONS, **options}
    for rule, shape in zip(INPUTS, shapes):
        if rule.shape is None:
            continue
        for dimension, length in zip(rule.shape, shape):
            if dimension.field and dimension.field not in size:
                size[dimension.field] = length // dimension.numerator * dimension.denominator
        if len(shape) != len(rule.shape) or any(
            own.length(size) != length for own, length in zip(rule.shape, shape)
        ):
            wanted = ", ".join(dimension.text for dimension in rule.shape)
            found = ", ".join(f"{other.name} {list(own)}" for other, own in zip(INPUTS, shapes))
            raise ValueError(f"my_op: {rule.name} must be [{wanted}]. The inputs are {found}.")
    return size
