"""Overrides a method of one module, and leaves its class alone. An export holds a copy of this file.

Such a method is bound to the module, so a shallow copy that took it over would run the original,
on the original's weights. Each way of copying therefore binds it anew.
"""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from torch import nn

Functions = dict[str, Callable[..., Any]]


def _overrides_of(module: nn.Module) -> Functions:
    """Those of every export."""
    return {
        name: method.__func__
        for name, method in vars(module).items()
        if isinstance(method, MethodType)
        and hasattr(method, "is_autokernel_export")
        and hasattr(type(module), name)
    }


def _bind(functions: Functions, module: nn.Module) -> nn.Module:
    vars(module).update({name: MethodType(it, module) for name, it in functions.items()})
    return module


class _Maker:
    """Makes a copy with the overrides. A pickle gets none, and so loads without the export."""

    def __init__(self, make: Callable[..., nn.Module], functions: Functions) -> None:
        self.make, self.functions = make, functions

    def __call__(self, *args: Any) -> nn.Module:
        return _bind(self.functions, self.make(*args))

    def __reduce__(self) -> Any:
        return functools.partial, (self.make,)


def _reduce(module: nn.Module, protocol: int) -> Any:
    functions = _overrides_of(module)
    kind: Any = type(module)
    make, args, *rest = kind.__reduce_ex__(module, protocol)
    if rest and isinstance(rest[0], dict):
        rest[0] = {name: value for name, value in rest[0].items() if name not in functions}
    return _Maker(make, functions), args, *rest


def _replicate(module: nn.Module) -> nn.Module:
    return _bind(_overrides_of(module), type(module)._replicate_for_data_parallel(module))


_COPIERS: Functions = {"__reduce_ex__": _reduce, "_replicate_for_data_parallel": _replicate}


def override(module: nn.Module, name: str, function: Callable[..., Any]) -> None:
    functions = {name: function} | _COPIERS
    for each in functions.values():
        vars(each)["is_autokernel_export"] = True
    _bind(functions, module)


def restore(module: nn.Module, name: str) -> None:
    del vars(module)[name]
    if _overrides_of(module).keys() == _COPIERS.keys():
        for copier in _COPIERS:
            del vars(module)[copier]
