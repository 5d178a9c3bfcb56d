"""Runs the user's file. An export holds a copy of this one, so it imports nothing of ours."""

import ast
import builtins
import functools
import inspect
import linecache
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode


class _Redirect(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.cuda:
            return args[0].to(self.device)
        if kwargs.get("device") is not None:
            kwargs["device"] = self.device
        if func in (torch.Tensor.to, torch._C._nn._parse_to):
            args = [self.device if type(a) in (str, int, torch.device) else a for a in args]
        if kwargs.get("generator") is not None:
            kwargs["generator"] = None  # It belongs to one device, and may have a fixed seed.
        return func(*args, **kwargs)


@contextmanager
def on_device(device: torch.device) -> Iterator[list[Any]]:
    """Every tensor is made on `device`, whichever one the code names. Yields those that it chooses
    as the default."""
    chosen: list[Any] = []
    ignored = mock.patch.object(torch, "set_default_device", lambda device: chosen.append(device))
    with device, _Redirect(device), ignored:
        yield chosen


def global_integers(namespace: Mapping[str, Any]) -> dict[str, int]:
    """The global integers. Those in `shape = (8, 4)` are shape_0 and shape_1."""
    found = {}
    for name, value in namespace.items():
        if type(value) is int:
            found[name] = value
        elif type(value) in (tuple, list):
            found |= {f"{name}_{i}": item for i, item in enumerate(value) if type(item) is int}
    return found


def _override(namespace: dict[str, Any], values: Mapping[str, int]) -> None:
    for name in values.keys() & global_integers(namespace).keys():
        if name in namespace:
            namespace[name] = values[name]
            continue
        owner, _, index = name.rpartition("_")
        items = list(namespace[owner])
        items[int(index)] = values[name]
        namespace[owner] = type(namespace[owner])(items)


@functools.cache
def _statements(text: str, filename: str) -> list[types.CodeType]:
    linecache.cache[filename] = (0, None, text.splitlines(True), filename)
    flags = compile(text, filename, "exec").co_flags & ~inspect.CO_NOFREE
    body = ast.parse(text).body
    return [compile(ast.Module([statement], []), filename, "exec", flags) for statement in body]


def run_file(
    text: str,
    filename: str,
    module_name: str,
    settings: Mapping[str, int],
    builtins: Mapping[str, Any] = vars(builtins),
) -> types.ModuleType:
    """`settings` replace global integers after each statement, so what is derived follows them."""
    module = sys.modules[module_name] = types.ModuleType(module_name)
    vars(module).update(__file__=filename, __builtins__=builtins)
    usual, sys.argv = sys.argv, [filename]  # A script's argparse takes its defaults.
    try:
        for statement in _statements(text, filename):
            exec(statement, vars(module))
            _override(vars(module), settings)
    finally:
        sys.argv = usual
    return module
