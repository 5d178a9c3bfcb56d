"""The drop-in for a module: a `forward` that is put on modules of the user's own class."""

import functools
import inspect
from typing import Any

import torch
from torch import nn

from ._arguments import ARGUMENTS, RESULT, STORED, Binder, Found, gather_all
from ._choice import (
    Choice,
    Way,
    choose,
    describe,
    is_known_not_to_gain,
    remember_refusal,
    run_kernel,
)
from ._module_facts import describe_value, identity
from ._overrides import override, restore
from ._signature import INPUTS

_MISSING = object()
# Every class that the kernel stands for has the same `forward`, so the first tells its parameters.
_binder: Any = None


class _Part:
    """What the kernel takes for granted about the module, or about one inside it."""

    def __init__(self, path: str, facts: dict[str, Any]) -> None:
        self.path = path
        self.parent, _, self.key = path.rpartition(".")
        self.name = f"self.{path}" if path else "self"
        self.facts = facts
        self.attributes = [(name.split("."), it) for name, it in facts["attributes"].items()]

    def why_not(self, part: Any) -> str | None:
        if not isinstance(part, nn.Module) or identity(type(part)) != self.facts["class"]:
            return f"{self.name} has another class, or its code has changed"
        if list(part._modules) != self.facts["children"]:
            return f"{self.name} has other submodules"
        # The kernel would pass over them.
        if self.path and (_is_hooked(part) or _is_patched(part)):
            return f"{self.name} has a hook, or another forward"
        for name in self.facts["absent"]:
            if _member(part, name) is not None:
                return f"{self.name}.{name} was None in the example"
        for one, other in self.facts["shared"]:
            if _follow(part, one.split(".")) is not _follow(part, other.split(".")):
                return f"self.{one} was self.{other} in the example"
        for steps, wanted in self.attributes:
            if describe_value(_follow(part, steps)) != wanted:
                return f"{self.name}.{'.'.join(steps)} differs from the example's"
        return None


def _follow(start: Any, steps: list[str]) -> Any:
    for step in steps:
        start = getattr(start, step, _MISSING)
    return start


def _member(module: nn.Module, name: str) -> Any:
    """getattr takes several times as long for a parameter."""
    if name in module._parameters:
        return module._parameters[name]
    return getattr(module, name, _MISSING)


def _own_forward(module: nn.Module) -> Any:
    """None unless it has another than its class's."""
    own = module.__dict__.get("forward")
    if own is None:
        return None
    function = getattr(own, "__func__", own)
    return None if function is type(module).forward else function


def _is_hooked(module: nn.Module) -> bool:
    every = nn.modules.module
    own = module._forward_hooks or module._forward_pre_hooks
    return bool(own or every._global_forward_hooks or every._global_forward_pre_hooks)


def _is_patched(module: nn.Module) -> bool:
    """By other code than an export's, whose forward computes the same."""
    own = _own_forward(module)
    return own is not None and not hasattr(own, "is_autokernel_export")


_PARTS = [_Part(path, facts) for path, facts in STORED["module"].items()]
_STATE = {it["name"]: it["state"].split(".") for it in STORED["tensors"] if it.get("state")}
_OWNERS = [(name, ".".join(steps[:-1]), steps[-1]) for name, steps in _STATE.items()]


def _gather_state(module: nn.Module, found: Found) -> str | None:
    modules = {"": module}
    for part in _PARTS:
        if part.path:
            modules[part.path] = modules[part.parent]._modules[part.key]
        reason = part.why_not(modules[part.path])
        if reason is not None:
            return reason
    for name, owner, key in _OWNERS:
        found.tensors[name] = _member(modules[owner], key)
        if not isinstance(found.tensors[name], torch.Tensor):
            return f"{name} is no tensor"
    return None


def _choose(module: nn.Module, args: Any, kwargs: Any, found: Found) -> Way | str:
    try:
        values = _binder.bind(*args, **kwargs)
    except TypeError:
        return "the arguments do not fit forward"
    return gather_all(ARGUMENTS, values, found) or _gather_state(module, found) or choose(found)


def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
    if not is_known_not_to_gain(args, kwargs):
        found = Found()
        answer = _choose(self, args, kwargs, found)
        if not isinstance(answer, str):
            return run_kernel(found, answer)
        remember_refusal(answer, args, kwargs)
    return type(self).forward(self, *args, **kwargs)


def is_applied(module: nn.Module) -> bool:
    return _own_forward(module) is forward


def _has_fitting_weights(module: nn.Module) -> bool:
    """Several exports may be for one class at different widths, and each takes only its own."""
    for rule in INPUTS:
        tensor = _follow(module, _STATE[rule.name]) if rule.name in _STATE else None
        if isinstance(tensor, torch.Tensor) and list(map(str, tensor.shape)) != [
            formula.text if formula.text.isdigit() else str(length)
            for formula, length in zip(rule.shape or (), tensor.shape)
        ]:
            return False
    return True


def _put_on(module: nn.Module) -> None:
    global _binder
    if _binder is None:
        signature = inspect.signature(type(module).forward)
        forward.__signature__ = signature  # type: ignore[attr-defined]
        _binder = Binder(inspect.signature(module.forward))
        RESULT.find_classes()
    override(module, "forward", forward)


def apply(model: nn.Module) -> list[str]:
    """Puts the kernel into each module of the model that it stands for, and returns their names."""
    name = _PARTS[0].facts["class"].split()[0]
    applied = []
    for path, module in model.named_modules():
        if type(module).__name__ != name or identity(type(module)) != _PARTS[0].facts["class"]:
            continue
        if _own_forward(module) is None and _has_fitting_weights(module):
            _put_on(module)
        if is_applied(module):
            applied.append(path)
    return applied


def undo(model: nn.Module) -> None:
    """Gives each of its modules its own code back."""
    for module in model.modules():
        if is_applied(module):
            restore(module, "forward")


def explain(module: nn.Module, /, *args: Any, **kwargs: Any) -> Choice:
    """Whether `module(*args, **kwargs)` uses the kernel, and why. It runs nothing."""
    if is_applied(module):
        return describe(_choose(module, args, kwargs, Found()))
    return Choice(False, _PARTS[0].why_not(module) or "apply() has not put the kernel into it")


@functools.cache
def entry() -> Any:
    """What the user's file calls the operation: a module, or a class that makes them."""
    from . import _original

    original = getattr(_original, STORED["entry"])
    if isinstance(original, nn.Module):
        apply(original)
        return original

    @functools.wraps(original.__init__)
    def construct(self: nn.Module, *args: Any, **kwargs: Any) -> None:
        original.__init__(self, *args, **kwargs)
        if identity(type(self)) == _PARTS[0].facts["class"]:
            _put_on(self)

    return type(original.__name__, (original,), {"__init__": construct, "__module__": __package__})
