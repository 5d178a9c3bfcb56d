"""Runs the copies of the user's file and of those beside it, under names of this package's own.

The program, or another export, may well have a different `utils`.
"""

import builtins
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ._built import DEVICE_TYPE
from ._user_file import on_device, run_file

_FOLDER = Path(__file__).with_name("original_code")
BESIDE = {path.stem for path in _FOLDER.glob("*.py")} - {"reference"}


def run_copy(stem: str, module_name: str, settings: Mapping[str, int]) -> ModuleType:
    path = _FOLDER / f"{stem}.py"
    text = path.read_text(encoding="utf-8")
    own_builtins = vars(builtins) | {"__import__": _import}
    # A rehearsal ignores the devices that the file names, as its run did.
    with on_device(torch.device("cpu")) if DEVICE_TYPE == "cpu" else nullcontext():
        return run_file(text, str(path), module_name, settings, own_builtins)


def file_beside(stem: str) -> ModuleType:
    name = f"{__package__}._original_{stem}"
    return sys.modules.get(name) or run_copy(stem, name, {})


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    if level == 0 and name in BESIDE:
        return file_beside(name)
    return builtins.__import__(name, globals, locals, fromlist, level)
