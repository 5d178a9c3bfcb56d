"""Follows a call into all the Python that it runs: the model must see that, and a kernel must be
given every tensor that it reads."""

import dis
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .channel import Refusal

# Each function that ran, with the globals that it names.
Reached = dict[CodeType, dict[str, Any]]

KNOWN_PACKAGES = {"torch", __package__, *sys.stdlib_module_names}


def global_names(code: CodeType) -> Iterator[str]:
    """Unlike co_names, these leave out attributes, as in self.weight."""
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        yield from global_names(inner) if isinstance(inner, CodeType) else ()


def reached_by(call: Callable[[], Any]) -> Reached:
    """Leaves out Python's code, PyTorch's and ours."""
    namespaces: dict[CodeType, dict[str, Any]] = {}

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call":
            namespaces.setdefault(frame.f_code, frame.f_globals)

    usual = sys.getprofile()
    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(usual)
    return {
        code: {name: names[name] for name in global_names(code) if name in names}
        for code, names in namespaces.items()
        if names.get("__name__", "torch").partition(".")[0] not in KNOWN_PACKAGES
        and code.co_flags & inspect.CO_NEWLOCALS  # Not a file that is being imported.
    }


def tensors_held(value: Any) -> Iterator[torch.Tensor]:
    for leaf in tree_leaves(value):
        if isinstance(leaf, torch.Tensor):
            yield leaf
        elif isinstance(leaf, torch.nn.Module):
            yield from (*leaf.parameters(), *leaf.buffers())


def refuse_globals(user: str, named: dict[str, Any]) -> None:
    for name, value in named.items():
        if any(True for _ in tensors_held(value)):
            raise Refusal(
                f"{user} uses the global `{name}`, which a kernel cannot see. Pass its "
                "tensors as arguments, or make it part of a module."
            )


def refuse_unregistered(module: torch.nn.Module, facts: dict[str, Any]) -> None:
    """`facts` are its module_facts."""
    registered = {id(tensor) for tensor in tensors_held(module)}
    for path, own in facts.items():
        part = module.get_submodule(path)
        # An RNN has a list of its own weights, which it renews.
        for name in () if isinstance(part, torch.nn.RNNBase) else own["attributes"]:
            value: Any = part
            for step in name.split("."):
                value = getattr(value, step, None)
            if any(id(tensor) not in registered for tensor in tensors_held(value)):
                raise Refusal(
                    f"`{'.'.join(filter(None, ['self', path, name]))}` holds tensors that are not "
                    "the module's, which a kernel cannot see. Use nn.ModuleList, nn.ParameterList "
                    "or register_buffer()."
                )


def library_source(reached: Reached, shown: set[str]) -> dict[str, str]:
    """By file, the functions that are in none of the files that are `shown`."""
    sources: dict[str, str] = {}
    for code, named in reached.items():
        is_plumbing = code.co_name.startswith(("__get", "<")) and code.co_name != "<lambda>"
        if code.co_filename in shown or is_plumbing:
            continue
        try:
            text = textwrap.dedent(inspect.getsource(code))
        except OSError:
            continue
        numbers = [f"{n} = {v}\n" for n, v in named.items() if isinstance(v, int | float)]
        name = getattr(code, "co_qualname", code.co_name)
        sources[f"{name}, which it calls, from {Path(code.co_filename).name}"] = (
            "".join(numbers) + text
        )
    return sources
