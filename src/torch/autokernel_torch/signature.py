"""signature.json: how a call of the user's code maps to a kernel's tensors, scalars and axes."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

# How far a tensor's values may stray from the example's.
ANY_VALUES = "any"
SAME_SIGN = "same_sign"
SHUFFLED = "shuffled"  # Along the last dimension.
AS_GIVEN = "given"

# One of {"tensor": name}, {"scalar": name}, {"size": formula}, {"constant": repr},
# {"tuple": nodes}, {"list": nodes} and {"dict": nodes by key}. A subclass of these three also has
# "class": "module:name", and so has a dataclass, which counts as a dict.
Node = dict[str, Any]
Size = Mapping[str, int]


def evaluate(formula: str, size: Size) -> int:
    return int(eval(formula, {"__builtins__": {}}, dict(size)))


@dataclass(frozen=True)
class Budget:
    """What --tolerance allows each value, beside PyTorch's own error."""

    rtol: float
    atol: float


@dataclass
class TensorSpec:
    name: str
    dtype: str
    role: str
    shape: list[str]
    strides: list[str]
    state: str | None = None  # Its path in the module, if it is no argument.
    values: str = AS_GIVEN
    may_be_masked: bool = False  # With -inf, as logits are.
    may_be_all_masked: bool = False  # In a whole row.
    wraps_at: str | None = None  # Of indices that may be negative: the length that they count from.
    rare_values: list[int] = field(default_factory=list)  # Of integers, such as an ignore_index.

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    @property
    def is_read(self) -> bool:
        return self.role != "output"

    @property
    def is_written(self) -> bool:
        return self.role in ("output", "in_place")

    @property
    def takes_new_values(self) -> bool:
        return self.values in (ANY_VALUES, SAME_SIGN)

    @property
    def has_rare_indices(self) -> bool:
        return bool(self.wraps_at or self.rare_values)

    def layout(self, size: Size) -> tuple[list[int], list[int]]:
        return [evaluate(n, size) for n in self.shape], [evaluate(n, size) for n in self.strides]

    def span(self, size: Size) -> int:
        """Elements from the first to the last, gaps included."""
        return 1 + sum((length - 1) * stride for length, stride in zip(*self.layout(size)))


@dataclass
class Signature:
    source: str
    entry: str
    kind: str
    tensors: list[TensorSpec]
    scalars: list[dict[str, Any]]
    arguments: dict[str, Node]
    result: Node
    settings: dict[str, int] = field(default_factory=dict)
    axes: dict[str, dict[str, Any]] = field(default_factory=dict)
    only_sizes: list[dict[str, int]] = field(default_factory=list)
    # If the file names no axis: the tensors, in the order of the arguments, whose rows vary.
    resized: list[int] = field(default_factory=list)
    budget: Budget | None = None
    module: dict[str, Any] | None = None  # See module_facts.py.
    torch_calls: int = 0  # That compute, in one call of the code. Each costs time on the host.
    source_hash: str = ""
    format: int = 1

    @classmethod
    def parse(cls, text: str) -> "Signature":
        fields = json.loads(text)
        fields["tensors"] = [TensorSpec(**spec) for spec in fields["tensors"]]
        fields["budget"] = Budget(**fields["budget"]) if "budget" in fields else None
        return cls(**fields)

    def text(self) -> str:
        fields = {key: it for key, it in dataclasses.asdict(self).items() if it is not None}
        return json.dumps(fields, indent=1) + "\n"

    @property
    def example_size(self) -> dict[str, int]:
        return {name: axis["default"] for name, axis in self.axes.items()}

    @property
    def example_scalars(self) -> dict[str, float]:
        return {scalar["name"]: scalar["example"] for scalar in self.scalars}


def build(node: Node, values: Mapping[str, Any], size: Size) -> Any:
    """What the node stands for, with tensors and scalars taken from `values`."""
    kind, content = next(iter(node.items()))
    if kind in ("tensor", "scalar"):
        return values[content]
    if kind == "size":
        return evaluate(content, size)
    if kind == "constant":
        return eval(content, {"__builtins__": {}, "torch": torch, "inf": math.inf, "nan": math.nan})
    if kind == "dict":
        return {key: build(child, values, size) for key, child in content.items()}
    children = [build(child, values, size) for child in content]
    return tuple(children) if kind == "tuple" else children


def leaves(node: Node, value: Any) -> Iterator[tuple[Node, Any]]:
    """Each leaf of the node, with what stands in its place in `value`."""
    kind, content = next(iter(node.items()))
    if kind == "dict":
        for key, child in content.items():
            yield from leaves(child, value[key] if isinstance(value, dict) else getattr(value, key))
    elif kind in ("tuple", "list"):
        for child, item in zip(content, value, strict=True):
            yield from leaves(child, item)
    else:
        yield node, value


def tensors_in(node: Node, value: Any) -> dict[str, torch.Tensor]:
    return {leaf["tensor"]: item for leaf, item in leaves(node, value) if "tensor" in leaf}
