"""Each kernel is a package of its own. One with `apply` and `undo` knows its place in a model."""

import importlib
import json
from pathlib import Path

from torch import nn

PLAN = json.loads(Path(__file__).with_name("plan.json").read_text(encoding="utf-8"))

parts = {
    name: importlib.import_module(f".{package}", __package__)
    for name, package in PLAN["packages"].items()
}
_patches = {name: part for name, part in parts.items() if hasattr(part, "apply")}


def put_in(model: nn.Module) -> dict[str, list[str]]:
    try:
        return {name: part.apply(model) for name, part in _patches.items()}
    except BaseException:
        undo(model)
        raise


def undo(model: nn.Module) -> None:
    """Gives the model its own code back."""
    for part in reversed(_patches.values()):
        part.undo(model)


def kernel_calls() -> dict[str, int]:
    """How often each kernel has been launched or captured. A graph's replays are not counted."""
    return {name: part.kernel_calls() for name, part in _patches.items()}
