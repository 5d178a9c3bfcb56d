"""What PyTorch offers in place of a built-in target: a module for each, named after it.

Each has `inputs(size, device)` and `peers(size, device)`, where a size holds the target's size
fields and parameters, and a peer is a name and a function of those inputs.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

Size: TypeAlias = Mapping[str, int]
Peers: TypeAlias = dict[str, Callable[..., Any]]

EAGER, COMPILED = "eager", "torch.compile"


def normals(device: torch.device | str, *shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def elements(size: Size, device: torch.device, *shape: int) -> torch.Tensor:
    """Normal values, for a target with the parameter fp16."""
    return torch.randn(
        shape, dtype=torch.float16 if size["fp16"] else torch.bfloat16, device=device
    )


def eager_and_compiled(function: Callable[..., Any]) -> Peers:
    """Each size gets code of its own."""
    return {EAGER: function, COMPILED: torch.compile(function, dynamic=False)}
