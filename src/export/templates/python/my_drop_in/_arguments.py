"""Between the user's arguments and result, and the kernel's tensors, scalars and sizes."""

import ast
import importlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ._copies import BESIDE, file_beside
from ._signature import Formula, Size, read_json

STORED = read_json("call.json")
ORIGINAL_MODULE = f"{__package__}._original"


class Found:
    """The leaves of one call."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.scalars: dict[str, float] = {}
        self.sizes: list[tuple[Formula, int]] = []


def _constant(text: str) -> Any:
    if text.startswith("torch.") and hasattr(torch, text[6:]):
        return getattr(torch, text[6:])
    return float(text) if text in ("inf", "-inf", "nan") else ast.literal_eval(text)


class Node:
    """An argument or a result, or a part of one. `place` names it to the user."""

    def __init__(self, stored: Mapping[str, Any], place: str) -> None:
        self.place = place
        self.class_name: str | None = stored.get("class")
        (self.kind,) = stored.keys() - {"class"}
        self.content = stored[self.kind]
        if self.kind == "constant":
            self.content = _constant(self.content)
        elif self.kind == "size":
            self.content = Formula(self.content)
        elif self.kind == "dict":
            self.content = {k: Node(v, f"{place}[{k!r}]") for k, v in self.content.items()}
        elif self.kind in ("tuple", "list"):
            self.content = [Node(item, f"{place}[{i}]") for i, item in enumerate(self.content)]
        self.mismatch = f"{place} is not {self._describe()}, as it was in the example"
        self.result_class: Any = None

    def _describe(self) -> str:
        if self.kind == "constant":
            return repr(self.content)
        if self.kind in ("tuple", "list", "dict"):
            keys = list(self.content) if self.kind == "dict" else len(self.content)
            return f"a {self.kind} of {keys}"
        return {"tensor": "a tensor", "scalar": "a float", "size": "an int"}[self.kind]

    def find_classes(self) -> None:
        """Of named tuples and the like, which may be the user's own."""
        if self.class_name is not None:
            module, _, name = self.class_name.partition(":")
            load = file_beside if module in BESIDE else importlib.import_module
            self.result_class = load(
                ORIGINAL_MODULE if module == "autokernel_reference" else module
            )
            for part in name.split("."):
                self.result_class = getattr(self.result_class, part)
        if self.kind in ("tuple", "list", "dict"):
            for child in self.content.values() if self.kind == "dict" else self.content:
                child.find_classes()

    def gather(self, value: Any, found: Found) -> str | None:
        """Why the kernel cannot take the value, if it cannot."""
        if self.kind == "tensor":
            if not isinstance(value, torch.Tensor):
                return self.mismatch
            if found.tensors.setdefault(self.content, value) is not value:
                return f"{self.place} was the same tensor as {self.content} in the example"
        elif self.kind == "scalar" and isinstance(value, float):
            found.scalars[self.content] = value
        elif self.kind == "size" and type(value) in (int, torch.SymInt):
            found.sizes.append((self.content, value))
        elif self.kind == "constant":
            if type(value) is not type(self.content) or value != self.content:
                return self.mismatch
        elif self.kind == "dict" and isinstance(value, dict) and len(value) == len(self.content):
            if not all(key in value for key in self.content):
                return self.mismatch
            return gather_all(list(self.content.values()), [value[k] for k in self.content], found)
        elif self.kind in ("tuple", "list") and isinstance(value, (tuple, list)):
            if len(value) != len(self.content):
                return self.mismatch
            return gather_all(self.content, value, found)
        else:
            return self.mismatch
        return None

    def build(self, values: Mapping[str, Any], size: Size) -> Any:
        if self.kind in ("tensor", "scalar"):
            return values[self.content]
        if self.kind == "size":
            return self.content.at(size)
        if self.kind == "constant":
            return self.content
        if self.kind == "dict":
            members = {key: child.build(values, size) for key, child in self.content.items()}
            return members if self.result_class is None else self.result_class(**members)
        items = [child.build(values, size) for child in self.content]
        if self.result_class is None:
            return tuple(items) if self.kind == "tuple" else items
        is_named_tuple = hasattr(self.result_class, "_make")
        return self.result_class(*items) if is_named_tuple else self.result_class(items)


def gather_all(nodes: Sequence[Node], values: Sequence[Any], found: Found) -> str | None:
    for node, value in zip(nodes, values):
        reason = node.gather(value, found)
        if reason is not None:
            return reason
    return None


ARGUMENTS = [Node(node, name) for name, node in STORED["arguments"].items()]
RESULT = Node(STORED["result"], "the result")


class Binder:
    """Puts a call's arguments in order, several times faster than inspect.Signature.bind."""

    def __init__(self, signature: inspect.Signature) -> None:
        plain = [
            p.replace(annotation=p.empty, default=p.empty) for p in signature.parameters.values()
        ]
        names = "".join(f"{parameter.name}, " for parameter in plain)
        self.bind = eval(f"lambda {str(inspect.Signature(plain))[1:-1]}: ({names})")
        given = [p for p in signature.parameters.values() if p.default is not p.empty]
        self.bind.__defaults__ = tuple(p.default for p in given if p.kind != p.KEYWORD_ONLY)
        self.bind.__kwdefaults__ = {p.name: p.default for p in given if p.kind == p.KEYWORD_ONLY}
