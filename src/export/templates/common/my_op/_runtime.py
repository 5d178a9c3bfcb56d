"""Loads the C library through ctypes, and registers its operator with PyTorch."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_INVALID_ARGUMENT = 1

_package = Path(__file__).resolve().parent
# pip puts the library in the package, and CMake in the build folder beside it.
_paths = [folder / "libmy_op.so" for folder in (_package, _package.parent / "build")]
if not any(path.exists() for path in _paths):
    raise ImportError(
        f"libmy_op.so has not been built. In {_package.parent}, run "
        "`cmake -B build && cmake --build build`, or `pip install .` and import from elsewhere."
    )
library = ctypes.CDLL(str(next(path for path in _paths if path.exists())))
library.my_op_last_error.restype = ctypes.c_char_p

# Not torch.library.custom_op, whose wrappers take longer than a small call.
_registry = torch.library.Library("my_op", "DEF")


def check(status: int) -> None:
    if status:
        kind = ValueError if status == _INVALID_ARGUMENT else RuntimeError
        raise kind(f"my_op: {library.my_op_last_error().decode()}")


def scratch_bytes(problem: bytes) -> int:
    """For the current GPU."""
    result = ctypes.c_size_t()
    check(library.my_op_scratch_bytes(problem, ctypes.byref(result)))
    return result.value


def define_operator(schema: str, run: Callable[..., Any], infer: Callable[..., Any]) -> Any:
    name = _registry.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _registry.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"my_op::{name}", infer, lib=_registry)
    return getattr(torch.ops.my_op, name).default
