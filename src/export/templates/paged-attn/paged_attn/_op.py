"""The custom operator torch.ops.paged_attn.attention.

k and v are [batch or 1, page, slot, head, dim]: a cache for each sequence, or one pool for all. If
the table has one column, a sequence's keys follow each other from the start of its page.
"""

import torch
from torch import Tensor

from . import _library, _runtime, _usage
from ._library import DTYPE, HEAD_DIM, KV_HEADS, Q_HEADS

_ROW_ALIGNMENT_BYTES = 16
_TENSOR_ALIGNMENT_BYTES = 128


def _check(
    q: Tensor, k: Tensor, v: Tensor, indices: tuple[Tensor, Tensor, Tensor], sinks: Tensor | None
) -> None:
    if not q.dtype == k.dtype == v.dtype == DTYPE:
        raise TypeError(
            f"paged_attn: q, k and v must be {DTYPE}, not {q.dtype}, {k.dtype} and {v.dtype}. "
            "--set fp16=1 exports for float16, and fp16=0 for bfloat16."
        )
    if any(index.dtype != torch.int32 for index in indices):
        raise TypeError("paged_attn: the lengths and the page table must be torch.int32.")
    if torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        raise RuntimeError("paged_attn: there is no backward pass. Call it under torch.no_grad().")
    if (
        q.shape[1:] != (Q_HEADS, HEAD_DIM)
        or k.shape[3:] != (KV_HEADS, HEAD_DIM)
        or v.shape != k.shape
    ):
        raise ValueError(
            f"paged_attn: a token of q is {list(q.shape[1:])}, of k {list(k.shape[3:])} and of v "
            f"{list(v.shape[3:])}. The kernel was exported for [{Q_HEADS}, {HEAD_DIM}] and "
            f"[{KV_HEADS}, {HEAD_DIM}], with k and v alike. Export for this model with --model-config."
        )
    q_starts, kv_lens, table = indices
    batch = kv_lens.numel()
    shapes = (q_starts.shape, kv_lens.shape, table.shape[:-1])
    if shapes != ((batch + 1,), (batch,), (batch,)) or k.shape[0] not in (1, batch):
        raise ValueError(
            f"paged_attn: the queries' offsets are {list(q_starts.shape)}, the keys' lengths "
            f"{list(kv_lens.shape)} and the page table {list(table.shape)}. They must be "
            "[batch + 1], [batch] and [batch, pages]."
        )
    if sinks is not None and (sinks.shape != (Q_HEADS,) or sinks.dtype != torch.float32):
        raise ValueError(f"paged_attn: the sinks must be {Q_HEADS} floats, one for each head.")


def _is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.data_ptr() % _TENSOR_ALIGNMENT_BYTES == 0


def _copy(tensor: Tensor) -> Tensor:
    return _runtime.aligned_empty(tensor.shape, tensor.dtype, tensor.device).copy_(tensor)


def _dense(tensor: Tensor) -> Tensor:
    return tensor if _is_dense(tensor) else _copy(tensor)


def _rows(tensor: Tensor) -> tuple[Tensor, list[int]]:
    """The tensor, or a copy if its rows are not aligned, and its strides; 0 for a length of 1."""
    *strides, last = tensor.stride()
    strides = [0 if length == 1 else stride for length, stride in zip(tensor.shape, strides)]
    misaligned = tensor.data_ptr()
    for stride in strides:
        misaligned |= stride * DTYPE.itemsize
    if last != 1 or misaligned % _ROW_ALIGNMENT_BYTES:
        return _rows(_copy(tensor))
    return tensor, strides


def _cache(tensor: Tensor) -> tuple[Tensor, list[int]]:
    if tensor.numel() == 0:
        tensor = tensor.new_zeros(1, 1, 1, KV_HEADS, HEAD_DIM)
    tensor, (sequence, page, slot, head) = _rows(tensor)
    return tensor, [tensor.data_ptr(), sequence, page, page if tensor.shape[2] == 1 else slot, head]


def run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_starts: Tensor,
    kv_lens: Tensor,
    table: Tensor,
    sinks: Tensor | None,
    max_q_len: int,
    max_kv_len: int,
    window_left: int,
    window_right: int,
    scale: float,
    softcap: float,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the output and the log-sum-exp. The output is `out` if the kernel can write there."""
    _check(q, k, v, (q_starts, kv_lens, table), sinks)
    optional = [tensor for tensor in (sinks, out) if tensor is not None]
    device = _runtime.common_device(q, k, v, q_starts, kv_lens, table, *optional)
    if out is None or not _is_dense(out):
        out = _runtime.aligned_empty(q.shape, DTYPE, q.device)
    lse = _runtime.aligned_empty((Q_HEADS, len(q)), torch.float32, q.device)
    if len(q) == 0 or len(kv_lens) == 0:
        return out.zero_(), lse.fill_(-torch.inf)

    # PyTorch hands the copies and the scratch out again only to later work on the same stream.
    q, q_strides = _rows(q)
    (k, k_fields), (v, v_fields) = _cache(k), _cache(v)
    q_starts, kv_lens = _dense(q_starts), _dense(kv_lens)
    sinks = None if sinks is None else _dense(sinks)
    if table.shape[1] == 0:
        table = table.new_zeros(len(table), 1)
    elif table.shape[1] > 1 and table.stride(1) != 1:
        table = table.contiguous()
    problem = _library.pack_problem(
        *(len(kv_lens), len(q), max(max_q_len, 1), max(max_kv_len, 1), k.shape[1], k.shape[2]),
        *(table.shape[1], table.stride(0), window_left, window_right, scale, softcap),
        *(q.data_ptr(), *q_strides, *k_fields, *v_fields),
        *(table.data_ptr(), q_starts.data_ptr(), kv_lens.data_ptr()),
        *(0 if sinks is None else sinks.data_ptr(), out.data_ptr(), lse.data_ptr()),
    )
    with _runtime.made_current(device):
        room = _runtime.scratch_bytes(problem)
        scratch = _runtime.aligned_empty((room,), torch.uint8, q.device)
        stream = _runtime.current_stream(device)
        _runtime.check(_library.forward(problem, scratch.data_ptr(), room, stream))
    _usage.calls[""] += 1
    return out, lse


def _infer(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_starts: Tensor,
    kv_lens: Tensor,
    table: Tensor,
    sinks: Tensor | None,
    *numbers: float,
) -> tuple[Tensor, Tensor]:
    _check(q, k, v, (q_starts, kv_lens, table), sinks)
    return q.new_empty(q.shape), q.new_empty((Q_HEADS, q.shape[0]), dtype=torch.float32)


attention = _runtime.define_operator(
    "attention(Tensor q, Tensor k, Tensor v, Tensor q_starts, Tensor kv_lens, Tensor table, "
    "Tensor? sinks, SymInt max_q_len, SymInt max_kv_len, int window_left, int window_right, "
    "float scale, float softcap) -> (Tensor, Tensor)",
    run,
    _infer,
)
