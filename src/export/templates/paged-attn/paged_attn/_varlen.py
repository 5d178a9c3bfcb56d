"""The kernel under the names that engines call FlashAttention by."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _op
from ._library import HEAD_DIM

# vLLM or SGLang passes these. They tune FlashAttention, or scale fp8 tensors, which are refused here.
_WITHOUT_EFFECT = (
    "scheduler_metadata",
    "fa_version",
    "ver",
    "num_splits",
    "pack_gqa",
    "sm_margin",
    "q_descale",
    "k_descale",
    "v_descale",
)
# Any other feature is off if it is None.
_OFF = {"dropout_p": 0, "attention_chunk": 0, "cp_world_size": 1, "cp_rank": 0}


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | None = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    seqused_k: Tensor | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
    return_softmax_lse: bool = False,
    **others: Any,
) -> Any:
    """Attention of packed queries, [tokens, Q_HEADS, HEAD_DIM]. README.md lists the arguments.

    k and v are [keys, KV_HEADS, HEAD_DIM], or with a `block_table` [pages, page_size, KV_HEADS,
    HEAD_DIM]. Nothing is read from the device, and equal inputs always give equal bits.
    """
    others.update(dropout_p=dropout_p, alibi_slopes=alibi_slopes)
    for name, value in others.items():
        is_off = value is None or (name in _OFF and value == _OFF[name])
        if not is_off and name not in _WITHOUT_EFFECT:
            raise NotImplementedError(f"paged_attn: the kernel does not support {name}.")
    if k.dim() != (3 if block_table is None else 4) or v.shape[:-2] != k.shape[:-2]:
        raise ValueError(
            f"paged_attn: k is {list(k.shape)} and v {list(v.shape)}. Both must be [keys, head, "
            "dim], or with a block_table [page, slot, head, dim]."
        )
    if out is not None and (out.shape != q.shape or out.dtype != q.dtype):
        raise ValueError("paged_attn: out must have the shape and dtype of q.")

    if block_table is not None:
        most_keys = block_table.shape[-1] * k.shape[1]
    elif cu_seqlens_k is not None:
        # Each sequence has one page, whose number is that of its first key.
        most_keys, block_table = k.shape[0], cu_seqlens_k[:-1, None]
        k, v = k[:, None], v[:, None]
    else:
        raise ValueError("paged_attn: pass cu_seqlens_k, or a block_table.")
    if seqused_k is None:
        if cu_seqlens_k is None:
            raise ValueError("paged_attn: pass the keys' lengths, as seqused_k or cu_seqlens_k.")
        seqused_k = cu_seqlens_k[1:] - cu_seqlens_k[:-1]

    scale = HEAD_DIM**-0.5 if softmax_scale is None else softmax_scale
    if scale <= 0:
        q, scale = (-q, -scale) if scale < 0 else (q * 0, 1.0)
    left, right = (-1 if side is None else max(side, -1) for side in window_size or (-1, -1))
    sinks = s_aux if sinks is None else sinks
    arguments = (
        *(q, k[None], v[None], cu_seqlens_q, seqused_k, block_table),
        None if sinks is None else sinks.detach().float(),
        q.shape[0] if max_seqlen_q is None else max_seqlen_q,
        most_keys if max_seqlen_k is None else max_seqlen_k,
        *(left, 0 if causal else right, scale, softcap or 0.0),
    )
    if out is None or torch.compiler.is_compiling():
        result, lse = _op.attention(*arguments)
    else:
        result, lse = _op.run(*arguments, out)
    if out is not None and result is not out:
        result = out.copy_(result)
    if return_attn_probs:
        return result, lse, None
    return (result, lse) if return_softmax_lse else result
