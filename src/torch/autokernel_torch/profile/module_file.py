"""Writes one module of a model as a target: a Python file that builds it, with example inputs."""

import ast
import functools
import inspect
import math
import site
import sys
import sysconfig
import textwrap
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .trace import Sketch

LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)
ASSEMBLE = '''def _assemble(kind, /, **members):
    """A module with the members that its forward() reads."""
    module = kind.__new__(kind)
    torch.nn.Module.__init__(module)
    for name, member in members.items():
        setattr(module, name, member)
    return module.eval()
'''


class Unwritable(Exception):
    """Its text says why the module cannot be a target."""


def _is_installed(thing: Any) -> bool:
    name = thing.__name__ if inspect.ismodule(thing) else thing.__module__
    file = getattr(sys.modules.get(name), "__file__", None)
    is_known = name.split(".")[0] in ("torch", "transformers")
    return is_known or file is None or file.startswith(LIBRARY_FOLDERS)


def _source(thing: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(thing))
    except (OSError, TypeError):
        raise Unwritable(f"the source of {thing.__name__} is not at hand") from None


def tensor_code(sketch: Sketch, names: Mapping[int, str], deviation: float = 1) -> str:
    """`names` stand for the lengths of some dimensions."""
    lengths = [names.get(dim, str(length)) for dim, length in enumerate(sketch.shape)]
    like = torch.empty_strided(sketch.shape, sketch.strides, device="meta")
    order = list(range(like.dim()))
    if not like.is_contiguous():
        order.sort(key=lambda dim: -sketch.strides[dim])
    if not like.permute(order).is_contiguous():
        raise Unwritable("it takes a tensor that is not dense")
    shape = f"[{', '.join(lengths[dim] for dim in order)}], dtype={sketch.dtype}"
    if sketch.dtype == torch.bool:
        code = f"torch.randint(2, {shape})"
    elif not sketch.dtype.is_floating_point:
        code = f"torch.randint({int(sketch.least)}, {int(sketch.most) + 1}, {shape})"
    elif sketch.least > 0:  # Such as a variance.
        code = f"(torch.rand({shape}) + 0.5)"
    else:
        code = f"torch.randn({shape})" + (f".mul({deviation:.3g})" if deviation != 1 else "")
    back = [order.index(dim) for dim in range(len(order))]
    return code if order == sorted(order) else f"{code}.permute({back})"


class _Writer:
    """The user's own classes and functions are copied, so the file needs none of theirs."""

    def __init__(self) -> None:
        self.imports = {"import torch"}
        self.definitions: list[str] = []
        self.named: dict[str, Any] = {"torch": torch}
        self.shown: dict[type, str] = {}

    def bind(self, name: str, value: Any) -> str:
        if name in self.named:
            if self.named[name] is not value:
                raise Unwritable(f"its code has two things called {name}")
            return name
        self.named[name] = value
        is_code = inspect.isclass(value) or inspect.isfunction(value)
        if inspect.ismodule(value) and _is_installed(value):
            alias = "" if name == value.__name__ else f" as {name}"
            self.imports.add(f"import {value.__name__}{alias}")
        elif is_code and not _is_installed(value):
            self._copy(name, value)
        else:
            self.definitions.append(f"{name} = {self.code(value)}\n")
        return name

    def _copy(self, name: str, thing: Any) -> None:
        if not thing.__qualname__.isidentifier():
            raise Unwritable(f"{thing.__qualname__} is not defined at the top of a file")
        text, home = _source(thing), vars(sys.modules[thing.__module__])
        tree = ast.parse(text)
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        local |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        if name != thing.__name__:
            self.definitions.append(f"{name} = {self.bind(thing.__name__, thing)}\n")
            return
        for used in dict.fromkeys(node.id for node in names):
            if used in home and (used not in local or isinstance(home[used], int | float)):
                self.bind(used, home[used])
        self.definitions.append(text)

    def _reference(self, value: Any) -> str:
        if not _is_installed(value):
            return self.bind(value.__name__, value)
        name = value.__name__
        for home in "torch.nn", "torch.nn.functional", "torch", value.__module__:
            if getattr(sys.modules.get(home), name, None) is value:
                self.imports.add(f"import {home}")
                return f"{home}.{name}"
        raise Unwritable(f"{name} cannot be imported")

    def code(self, value: Any, axes: Any = None) -> str:
        if isinstance(value, Sketch):
            return tensor_code(value, axes(value))
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or type(value) in (bool, int, float, str, torch.dtype, slice):
            return repr(value)
        if type(value) in (tuple, list, torch.Size):
            items = "".join(f"{self.code(item, axes)}, " for item in value)
            return f"[{items[:-2]}]" if type(value) is list else f"({items[:-1]})"
        if type(value) is dict:
            members = (f"{self.code(key)}: {self.code(item, axes)}" for key, item in value.items())
            return f"{{{', '.join(members)}}}"
        if type(value) is functools.partial:
            self.imports.add("import functools")
            function, args, keywords = map(self.code, (value.func, value.args, value.keywords))
            return f"functools.partial({function}, *{args}, **{keywords})"
        if inspect.isclass(value) or inspect.isfunction(value) or inspect.isbuiltin(value):
            return self._reference(value)
        raise Unwritable(f"it uses a {type(value).__name__}")

    def _state(self, tensor: Tensor) -> str:
        deviation = math.prod(tensor.shape[1:]) ** -0.5
        sketch = Sketch.of(tensor)
        if tensor.is_floating_point():  # So that the text is the same for every layer.
            is_positive = not isinstance(tensor, nn.Parameter) and sketch.least > 0
            sketch = Sketch(sketch.shape, sketch.strides, sketch.dtype, is_positive, 1)
        code = tensor_code(sketch, {}, deviation)
        is_parameter = isinstance(tensor, nn.Parameter)
        return f"torch.nn.Parameter({code}, False)" if is_parameter else f"torch.nn.Buffer({code})"

    def module(self, module: nn.Module, facts: Mapping[str, Any], path: str = "") -> str:
        kind = type(module)
        if _is_installed(kind) and not kind.__module__.startswith("torch."):
            self.shown[kind] = _source(kind)
        members: dict[str, str] = {}
        read = facts[path]["attributes"].keys() - {"training"}
        for name, value in (vars(module) | module._parameters | module._buffers).items():
            if isinstance(value, Tensor):
                members[name] = self._state(value)
            elif name in read or name in facts[path]["absent"]:
                members[name] = self.code(value)
        for name, child in module._modules.items():
            inner = f"{path}.{name}".lstrip(".")
            if inner not in facts:
                raise Unwritable(f"its {inner} is shared or missing")
            members[name] = self.module(child, facts, inner)
        lines = [self._reference(kind)] + [
            f"{name}={code}" if name.isidentifier() else f"**{{{name!r}: {code}}}"
            for name, code in members.items()
        ]
        return "_assemble(\n" + textwrap.indent(",\n".join(lines), "    ") + ",\n)"


def module_file(module: nn.Module, facts: Any, arguments: Mapping[str, Any], axes: Any) -> str:
    """It ends in get_inputs(), whose parameters are left as SIZES. `facts` are module_facts'."""
    writer = _Writer()
    built = f"target = {writer.module(module, facts)}\n"
    listed = "".join(
        f"        {name!r}: {writer.code(it, axes)},\n" for name, it in arguments.items()
    )
    if writer.named.keys() & {"target", "get_inputs", "_assemble"}:
        raise Unwritable("its code uses a name that a target's file needs")
    # Whoever writes the kernel sees only this file.
    shown = [textwrap.indent(text, "# ") for text in writer.shown.values()]
    head = f'"""A {type(module).__name__} of the model, with random weights."""\n\n'
    head += "from __future__ import annotations\n\n" + "\n".join(sorted(writer.imports)) + "\n"
    inputs = f"def get_inputs(SIZES):\n    return {{\n{listed}    }}\n"
    return "\n\n".join([head, *shown, *writer.definitions, ASSEMBLE, built, inputs])
