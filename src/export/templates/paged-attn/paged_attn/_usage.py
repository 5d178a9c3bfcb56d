"""Counts the calls that the kernel took, and those that it did not."""

import warnings
from collections import Counter
from typing import NamedTuple

from torch import Tensor

from . import _runtime

# By the reason for falling back. The kernel's own calls have none.
calls: Counter[str] = Counter()


class FallbackWarning(UserWarning):
    """A call went to PyTorch's attention instead of the kernel."""


class Usage(NamedTuple):
    kernel_calls: int
    fallbacks: dict[str, int]


def usage(*, reset: bool = False) -> Usage:
    """The calls so far, with fallbacks by reason. A CUDA graph counts once, when it is captured."""
    fallbacks = dict(calls)
    if reset:
        calls.clear()
    return Usage(fallbacks.pop("", 0), fallbacks)


def _note_fallback(like: Tensor, reason: str) -> Tensor:
    calls[reason] += 1
    warnings.warn(f"paged_attn falls back to PyTorch: {reason}.", FallbackWarning, 1)
    return like.new_ones(())


# An operator, so that it counts in compiled code too. It returns 1, which keeps it in the graph.
note_fallback = _runtime.define_operator(
    "note_fallback(Tensor like, str reason) -> Tensor",
    _note_fallback,
    lambda like, reason: like.new_empty(()),
)
