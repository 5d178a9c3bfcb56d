"""The custom operator torch.ops.gqa_attn.attention."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from . import _library, _runtime
from ._library import HEAD_DIM, KV_HEADS, Q_HEADS

_ROW_ALIGNMENT_BYTES = 128
_ROW_ALIGNMENT = _ROW_ALIGNMENT_BYTES // torch.bfloat16.itemsize


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Returns softmax(q k^T / sqrt(head_dim)) v, causal and aligned bottom-right.

    q and the contiguous result are [batch, q_len, Q_HEADS, HEAD_DIM]; k and v are
    [batch, kv_len, KV_HEADS, HEAD_DIM]. Query i sees keys 0 to i + kv_len - q_len. A view is used
    in place if its rows are contiguous and start on 128-byte boundaries, and is copied otherwise.
    """
    return _operator(q, k, v)


def check_tensors(q: Tensor, k: Tensor, v: Tensor) -> None:
    if not q.dtype == k.dtype == v.dtype == torch.bfloat16:
        raise TypeError(
            f"gqa_attn: q, k and v must be torch.bfloat16, not {q.dtype}, {k.dtype} and {v.dtype}."
        )
    if torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        raise RuntimeError("gqa_attn: there is no backward pass. Call it under torch.no_grad().")


def check_shapes(q: Sequence[int], k: Sequence[int], v: Sequence[int]) -> None:
    if len(q) != 4 or len(k) != 4 or k != v or q[0] != k[0]:
        problem = "They must be [batch, token, head, dim], of one batch, with k and v alike."
    elif (q[2], k[2], q[3], k[3]) != (Q_HEADS, KV_HEADS, HEAD_DIM, HEAD_DIM):
        problem = (
            f"The kernel was exported for q [batch, q_len, {Q_HEADS}, {HEAD_DIM}] and k and v "
            f"[batch, kv_len, {KV_HEADS}, {HEAD_DIM}]. Pass x.transpose(1, 2) if heads come before "
            "tokens, or export for this model with --model-config or --set."
        )
    elif q[1] > k[1]:
        problem = "There must be at least as many keys as queries."
    else:
        return
    raise ValueError(f"gqa_attn: q is {list(q)}, k {list(k)} and v {list(v)}. {problem}")


def _is_usable(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return strides[3] == 1 and all(
        shape[i] == 1 or (strides[i] > 0 and strides[i] % _ROW_ALIGNMENT == 0) for i in range(3)
    )


def _usable(tensor: Tensor) -> Tensor:
    if tensor.data_ptr() % _ROW_ALIGNMENT_BYTES == 0 and _is_usable(tensor.shape, tensor.stride()):
        return tensor
    return _runtime.aligned_empty(tensor.shape, tensor.dtype, tensor.device).copy_(tensor)


# A model repeats one layout in every layer, and a decode call is shorter than these checks.
@functools.lru_cache(maxsize=256)
def _prepare(
    device: int, shapes: tuple[torch.Size, ...], strides: tuple[tuple[int, ...], ...]
) -> tuple[bytes, int] | None:
    """The problem and its scratch bytes on the current GPU; None if the kernel cannot take it."""
    check_shapes(*shapes)
    batch, q_len, _, _ = shapes[0]
    if batch * q_len == 0 or not all(map(_is_usable, shapes, strides)):
        return None
    problem = _library.pack_problem(
        *(batch, q_len, shapes[1][1], Q_HEADS, KV_HEADS, HEAD_DIM),
        *(stride for own in strides for stride in own[:3]),
        *(q_len * Q_HEADS * HEAD_DIM, Q_HEADS * HEAD_DIM, HEAD_DIM),
    )
    return problem, _runtime.scratch_bytes(problem)


def _run(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    check_tensors(q, k, v)
    device = _runtime.common_device(q, k, v)
    if not _runtime.is_current(device):
        with _runtime.made_current(device):
            return _run(q, k, v)

    shape = q.shape
    prepared = _prepare(device, (shape, k.shape, v.shape), (q.stride(), k.stride(), v.stride()))
    q_address, k_address, v_address = q.data_ptr(), k.data_ptr(), v.data_ptr()
    if prepared is None or (q_address | k_address | v_address) % _ROW_ALIGNMENT_BYTES:
        return q.new_empty(shape) if q.numel() == 0 else _run(*map(_usable, (q, k, v)))

    problem, scratch_bytes = prepared
    out = _runtime.aligned_empty(shape, q.dtype, q.device)
    # PyTorch hands this memory out again only to later work on the same stream.
    scratch = (
        _runtime.aligned_empty([scratch_bytes], torch.uint8, q.device) if scratch_bytes else None
    )
    status = _library.forward(
        problem,
        q_address,
        k_address,
        v_address,
        out.data_ptr(),
        None if scratch is None else scratch.data_ptr(),
        scratch_bytes,
        _runtime.current_stream(device),
    )
    _runtime.check(status)
    return out


def _infer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    check_tensors(q, k, v)
    check_shapes(q.shape, k.shape, v.shape)
    return q.new_empty(q.shape)


_operator = _runtime.define_operator(
    "attention(Tensor q, Tensor k, Tensor v) -> Tensor", _run, _infer
)
