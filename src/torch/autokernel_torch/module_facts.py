"""What a kernel takes for granted about a module: its classes, and the attributes that it reads.

An export holds a copy of this file, to tell whether a module is one that its kernel stands for.
"""

from __future__ import annotations

import ast
import dis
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


def class_identity(kind: type) -> str:
    methods = [
        member
        for base in kind.__mro__
        if base is not nn.Module  # transformers adds a method to it when it builds a model.
        for name, member in sorted(vars(base).items())
        # What a constructor has done shows in the attributes.
        if inspect.isfunction(member) and name != "__init__"
    ]
    return _identity(kind.__name__, methods)


def describe_value(value: Any, depth: int = 0) -> Any:
    """As JSON, which is equal for values that make a module compute the same."""
    if value is None or isinstance(value, (bool, int, str)):
        return value
    if isinstance(value, float):
        return value if abs(value) < float("inf") else repr(value)
    if isinstance(value, (torch.dtype, slice)):
        return repr(value)
    if inspect.isroutine(value):
        return _identity(value.__name__, [value] if inspect.isfunction(value) else [])
    if depth == _DEEPEST or isinstance(value, (torch.Tensor, nn.Module, torch.device)):
        return type(value).__name__
    if isinstance(value, (tuple, list)):
        return [describe_value(item, depth + 1) for item in value]
    if isinstance(value, functools.partial):
        return describe_value([value.func, value.args, value.keywords], depth)
    members = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if members is None:
        return repr(value)
    public = {str(key): item for key, item in members.items() if not str(key).startswith("_")}
    return {key: describe_value(item, depth + 1) for key, item in public.items()}


def module_facts(module: nn.Module, call: Callable[[], Any]) -> dict[str, Any]:
    """`call` runs the module once. The keys are the dotted paths of its submodules."""
    paths = {id(part): path for path, part in module.named_modules()}
    read: dict[str, dict[str, Any]] = {path: {} for path in paths.values()}

    def watch(part: nn.Module, name: str) -> Any:
        value = object.__getattribute__(part, name)
        is_setting = name not in _OWN_STATE and name in object.__getattribute__(part, "__dict__")
        if is_setting and id(part) in paths and not isinstance(value, torch.Tensor):
            read[paths[id(part)]].setdefault(name, describe_value(value))
        return value

    with mock.patch.object(nn.Module, "__getattribute__", watch, create=True):
        call()
    return {
        path: {
            "class": class_identity(type(part)),
            "children": list(part._modules),
            "absent": [
                name for name, it in (part._parameters | part._buffers).items() if it is None
            ],
            "attributes": read[path],
        }
        for path, part in module.named_modules()
    }
