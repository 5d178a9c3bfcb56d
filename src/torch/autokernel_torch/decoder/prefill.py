"""A prompt's pass through the layers: PyTorch's products and attention, with no work on padding."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .structure import Structure

Caches = Sequence[Sequence[Tensor]]  # For each layer, its keys and values or nothing.
UNPLANNED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Packing:
    """Lays a left-padded batch out as one list of tokens. Neighbours of one length form a run."""

    def __init__(self, paddings: Sequence[int], length: int) -> None:
        self.length = length
        self.runs: list[tuple[slice, int]] = []
        first = 0
        for padding, rows in itertools.groupby(paddings):
            end = first + len(list(rows))
            self.runs.append((slice(first, end), padding))
            first = end
        self.last_tokens = [end - 1 for end in itertools.accumulate(length - n for n in paddings)]

    def pack(self, padded: Tensor) -> Tensor:
        return torch.cat([padded[rows, padding:].flatten() for rows, padding in self.runs])

    def ends(self, packed: Tensor) -> Tensor:
        return torch.stack([packed[token] for token in self.last_tokens])

    def backends(self) -> contextlib.AbstractContextManager[Any]:
        """cuDNN builds a plan for each new length, which takes longer than most prefills."""
        return sdpa_kernel(UNPLANNED) if len(self.runs) > 1 else contextlib.nullcontext()

    def attend(self, q: Tensor, k: Tensor, v: Tensor, cache: Sequence[Tensor]) -> Tensor:
        """Each is [tokens, heads, head_dim]. It also stores k and v."""
        results = []
        first = 0
        for rows, padding in self.runs:
            shape = rows.stop - rows.start, self.length - padding
            tokens = slice(first, first + shape[0] * shape[1])
            first = tokens.stop
            heads = [it[tokens].unflatten(0, shape).transpose(1, 2) for it in (q, k, v)]
            for stored, new in zip(cache, heads[1:]):
                # PyTorch copies strided tensors an element at a time, so wide ones go faster.
                stored.view(torch.int64)[rows, :, padding : self.length] = new.view(torch.int64)
            mixed = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
            results.append(mixed.transpose(1, 2).reshape(shape[0] * shape[1], -1))
        return results[0] if len(results) == 1 else torch.cat(results)


def prefill(
    model: Structure, code: Any, packing: Packing, ids: Tensor, positions: Tensor, caches: Caches
) -> Tensor:
    """Each row's last hidden state. `code` has the functions of pointwise.py."""
    x = model.embedding[packing.pack(ids)]
    cos, sin = (table[0] for table in model.rotary(x, packing.pack(positions)[None]))
    for layer, cache in zip(model.layers, caches, strict=True):
        normal = code.norm(x, layer["attention_norm"], model.eps)
        q, k, v = (
            functional.linear(normal, layer[f"{name}_weight"], layer.get(f"{name}_bias")).view(
                len(x), -1, model.head_dim
            )
            for name in "qkv"
        )
        q, k = code.rope(q, k, cos, sin, layer, model.eps)
        attended = packing.attend(q, k, v, cache)
        if layer is model.layers[-1]:  # Nothing reads its results for the other tokens.
            x, attended = packing.ends(x), packing.ends(attended)
        x.addmm_(attended, layer["o_weight"].T)
        normal = code.norm(x, layer["mlp_norm"], model.eps)
        gate, up = (functional.linear(normal, layer[f"{name}_weight"]) for name in ("gate", "up"))
        x.addmm_(code.swiglu(gate, up), layer["down_weight"].T)
    return x
