"""The drop-in for a function."""

import functools
import inspect
from typing import Any

from . import _choice, _original
from ._arguments import ARGUMENTS, RESULT, STORED, Binder, Found, gather_all
from ._choice import Choice, Way, choose, describe, run_kernel

original = getattr(_original, STORED["entry"])
_binder = Binder(inspect.signature(original))
RESULT.find_classes()


def _choose(args: Any, kwargs: Any, found: Found) -> Way | str:
    try:
        values = _binder.bind(*args, **kwargs)
    except TypeError:
        return "the arguments do not fit the function"
    return gather_all(ARGUMENTS, values, found) or choose(found)


@functools.wraps(original)
def forward(*args: Any, **kwargs: Any) -> Any:
    if not _choice.is_known_not_to_gain(args, kwargs):
        found = Found()
        answer = _choose(args, kwargs, found)
        if not isinstance(answer, str):
            return run_kernel(found, answer)
        _choice.remember_refusal(answer, args, kwargs)
    return original(*args, **kwargs)


# So that pickle finds this function by name, and not the original.
forward.__module__ = __package__


def explain(*args: Any, **kwargs: Any) -> Choice:
    """Whether a call with these arguments uses the kernel, and why. It runs nothing."""
    return describe(_choose(args, kwargs, Found()))
