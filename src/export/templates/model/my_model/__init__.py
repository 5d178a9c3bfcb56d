"""Kernels for one PyTorch model, exported by autokernel. See README.md and card.md."""

from typing import Any

from ._parts import PLAN, explain, kernel_calls, module_of, parts, put_in, undo
from ._proof import Proof, Step, prove

__all__ = ["PLAN", "Proof", "Refused", "apply", "explain", "kernel_calls", "parts", "prove", "undo"]


class Refused(RuntimeError):
    """The model has its own code."""


def apply(model: Any, check: Step | None = None) -> dict[str, list[str]]:
    """Puts the kernels in. Returns, for each, the names of the modules that it went into.

    With `check`, a function from the model to a tensor, it first proves the patch on that.
    """
    model = module_of(model)
    if check is not None and (refusal := prove(model, {"the check": check}).refusal):
        raise Refused(f"my_model: {refusal}")
    places = put_in(model)
    if not any(places.values()):
        raise Refused(
            f"my_model: no kernel fits this model. They were made for {PLAN['model']['summary']}. "
            "Profile this model, and export that plan."
        )
    return places
