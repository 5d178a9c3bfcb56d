"""What a kernel takes for granted about a module: its classes, and the attributes that it reads.

An export holds a copy of this file, to tell whether a module is one that its kernel stands for.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import enum
import functools
import hashlib
import inspect
import textwrap
import types
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import nn

_OWN_STATE = set(vars(nn.Module())) - {"training"}
_DEEPEST = 3
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def _normal_source(thing: Any) -> str:
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(thing))))
    except (OSError, TypeError, SyntaxError):
        return ""


def _global_names(code: types.CodeType) -> list[str]:
    inner = [it for it in code.co_consts if isinstance(it, types.CodeType)]
    own = [it.argval for it in dis.get_instructions(code) if it.opname == "LOAD_GLOBAL"]
    return [*own, *(name for it in inner for name in _global_names(it))]


def _identity(name: str, functions: list[Any]) -> str:
    """PyTorch's own code means the same in every version.

    Any other goes by its text too, and by the constants and functions of its file that it names.
    """
    own = [inspect.unwrap(it) for it in functions if not (it.__module__ or "").startswith("torch.")]
    texts = set()
    for function in own:
        texts.add(_normal_source(function))
        names = getattr(function, "__globals__", {})
        for key in _global_names(function.__code__) if names else ():
            value = names.get(key)
            if isinstance(value, (int, float)):
                texts.add(f"{key} = {value}")
            elif getattr(value, "__globals__", None) is names and value not in own:
                own.append(value)
    digest = hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()
    return f"{name} {digest[:12]}" if own else name


def _find_identity(code: Any) -> str:
    if not isinstance(code, type):
        return _identity(code.__name__, [code] if inspect.isfunction(code) else [])
    members = [
        getattr(member, "__func__", None) or getattr(member, "fget", member)
        for base in code.__mro__
        for name, member in vars(base).items()
        # transformers adds methods to nn.Module once it has built a model.
        if name == "forward" or not base.__module__.startswith("torch.")
        # What a constructor has done shows in the attributes.
        if name != "__init__"
    ]
    return _identity(code.__name__, [member for member in members if inspect.isfunction(member)])


_identities: dict[Any, str] = {}


@torch.compiler.assume_constant_result
def identity(code: Any) -> str:
    """Of a class or a function."""
    key = code, getattr(code, "forward", None)  # Libraries of kernels replace it on the class.
    if key not in _identities:
        _identities[key] = _find_identity(code)
    return _identities[key]


def describe_value(value: Any) -> Any:
    """As JSON, which is equal for values that make a module compute the same.

    Another object goes by its class, and what is read of it is a fact of its own.
    """
    if value is None or isinstance(value, (bool, int, str)):
        return value
    if isinstance(value, float):
        return value if abs(value) < float("inf") else repr(value)
    if isinstance(value, (torch.dtype, slice, range, enum.Enum)):
        return repr(value)
    if isinstance(value, (tuple, list)):
        return [describe_value(item) for item in value]
    if isinstance(value, dict):
        return {str(key): describe_value(item) for key, item in value.items()}
    if isinstance(value, types.SimpleNamespace):
        return describe_value(vars(value))
    if isinstance(value, functools.partial):
        return describe_value([value.func, value.args, value.keywords])
    if isinstance(value, (types.FunctionType, types.BuiltinFunctionType)):
        return identity(value)
    return identity(type(value)) if callable(value) else type(value).__name__


class _Watch(contextlib.ExitStack):
    """Records what is read of some modules, and of the objects that they hold, such as a config."""

    def __init__(self) -> None:
        super().__init__()
        self._places: dict[int, list[tuple[dict[str, Any], str]]] = {}
        self._classes: set[type] = set()
        self._is_recording = False

    def add(self, holder: Any, facts: dict[str, Any], prefix: str) -> None:
        kind = nn.Module if isinstance(holder, nn.Module) else type(holder)
        self._places.setdefault(id(holder), []).append((facts, prefix))
        if kind in self._classes:
            return
        self._classes.add(kind)
        usual: Any = kind.__getattribute__

        def get(own: Any, name: str) -> Any:
            value = usual(own, name)
            if id(own) in self._places and not self._is_recording:
                self._is_recording = True
                self._record(own, name, value)
                self._is_recording = False
            return value

        self.enter_context(mock.patch.object(kind, "__getattribute__", get, create=True))

    def _record(self, holder: Any, name: str, value: Any) -> None:
        is_ours = name.startswith("__") or name in _OWN_STATE or hasattr(nn.Module, name)
        if is_ours or isinstance(value, (torch.Tensor, nn.Module, types.MethodType)):
            return
        for facts, prefix in list(self._places[id(holder)]):
            if prefix + name in facts or prefix.count(".") == _DEEPEST:
                continue
            facts[prefix + name] = describe_value(value)
            is_python_object = not type(value).__flags__ & _IMMUTABLE_TYPE
            if is_python_object and not isinstance(value, (tuple, list, dict, enum.Enum)):
                self.add(value, facts, f"{prefix}{name}.")


def _shared(module: nn.Module) -> list[tuple[str, str]]:
    """Pairs of paths that lead to one submodule or tensor, which a kernel is given only once."""
    first: dict[int, str] = {}
    listings = module.named_modules, module.named_parameters, module.named_buffers
    members = [entry for listing in listings for entry in listing(remove_duplicate=False)]
    return [(path, first[id(it)]) for path, it in members if first.setdefault(id(it), path) != path]


def module_facts(module: nn.Module, call: Callable[[], Any]) -> dict[str, Any]:
    """`call` runs the module once. The keys are the dotted paths of its submodules."""
    read: dict[str, dict[str, Any]] = {}
    with _Watch() as watch:
        for path, part in list(module.named_modules()):
            watch.add(part, read.setdefault(path, {}), "")
        call()
    return {
        path: {
            "class": identity(type(part)),
            "children": list(part._modules),
            "absent": [
                name for name, it in (part._parameters | part._buffers).items() if it is None
            ],
            "attributes": read[path],
            "shared": [] if path else _shared(module),
        }
        for path, part in module.named_modules()
    }
