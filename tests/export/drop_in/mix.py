"""An operation with every kind of argument and result."""

from typing import NamedTuple

import limits
import torch


class Mixed(NamedTuple):
    packed: torch.Tensor
    is_positive: torch.Tensor


def mix(state, table, /, picks, gate, *, scale=0.5, negate=False):
    step = table[picks].float() * gate * scale
    state += (-step if negate else step).half()
    packed = state[1:].float().clamp(-limits.LARGEST, limits.LARGEST).to(torch.float8_e4m3fn)
    return Mixed(packed, gate > 0), state


def get_inputs(rows=160):
    state = torch.randn(rows, 8, dtype=torch.float16)
    table = torch.randn(5, 8, dtype=torch.bfloat16)
    return state, table, torch.randint(5, (rows,)), torch.randn(rows, 16)[:, :8]
