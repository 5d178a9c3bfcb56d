"""Each kernel is a package of its own. One with `apply` and `undo` knows its place in a model."""

import contextlib
import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import nn

PLAN = json.loads(Path(__file__).with_name("plan.json").read_text(encoding="utf-8"))

parts = {
    name: importlib.import_module(f".{package}", __package__)
    for name, package in PLAN["packages"].items()
}
_patches = {name: part for name, part in parts.items() if hasattr(part, "apply")}
# Those of a Llama-style model have no place of their own: they serve its generate().
_decoder = None
if any(it["target"] == "decoder-layer" and it["name"] in parts for it in PLAN["targets"]):
    _decoder = importlib.import_module("._decoder.patch", __package__)
    _decoder_kernels = _decoder.Kernels(PLAN, parts)


def module_of(model: Any) -> nn.Module:
    """A pipeline of transformers stands for its model."""
    module = model if isinstance(model, nn.Module) else getattr(model, "model", None)
    if not isinstance(module, nn.Module):
        raise TypeError(
            f"my_model: a {type(model).__name__} is no nn.Module. Pass the model inside it."
        )
    return module


def _put_where_profiled(model: nn.Module) -> None:
    """Several kernels may be for one class, and a module takes the first that it is offered."""
    modules = dict(model.named_modules())
    for target in PLAN["targets"]:
        for path in target.get("binding", {}).get("modules", []):
            if target["name"] in _patches and path in modules:
                _patches[target["name"]].apply(modules[path])


def put_in(model: nn.Module) -> dict[str, list[str]]:
    try:
        _put_where_profiled(model)
        places = {name: part.apply(model) for name, part in _patches.items()}
        if _decoder:
            places |= dict.fromkeys(_decoder_kernels.names, _decoder.apply(model, _decoder_kernels))
        return places
    except BaseException:
        undo(model)
        raise


def undo(model: Any) -> None:
    """Gives the model its own code back."""
    model = module_of(model)
    if _decoder:
        _decoder.undo(model)
    for part in reversed(_patches.values()):
        part.undo(model)


@contextlib.contextmanager
def as_in_a_graph() -> Iterator[None]:
    """Takes each kernel wherever a CUDA graph would, so that the proof checks it there."""
    choosing = [part for part in parts.values() if hasattr(part, "use_kernel")]
    usual = [part for part in choosing if part._choice.policy == "where_faster"]
    for part in usual:
        part.use_kernel("as_in_a_graph")
    try:
        yield
    finally:
        for part in usual:
            part.use_kernel("where_faster")


def kernel_calls() -> dict[str, int]:
    """How often each kernel has been launched or captured. A graph's replays are not counted."""
    return {name: part.kernel_calls() for name, part in parts.items()}


def _describe_part(name: str, model: nn.Module) -> str:
    part = _patches[name]
    count = sum(map(part._module.is_applied, model.modules()))
    if count == 0:
        return f"{name} is in none of its modules"
    text = f"{name} is in {count} of its modules, and has had {part.kernel_calls()} launches"
    reason = part._choice.last_refusal
    return f"{text}. It last left a call to their own code since {reason}" if reason else text


def why_unused(model: nn.Module) -> str:
    """For a patched model whose calls launched no kernel."""
    if said := _decoder and _decoder.last_generation(model):
        return f"they serve generate(), of which explain() says: {said}"
    return "; ".join(explain(model).splitlines())


def explain(model: Any) -> str:
    """Whether it takes the kernels or its own code, and why.

    For a Llama-style model, that is of its last generate(). Any other gets a line for each kernel.
    """
    model = module_of(model)
    if _decoder:
        return _decoder.last_generation(model) or "its generate() is not patched"
    return "\n".join(_describe_part(name, model) for name in _patches) or "it is not patched"
