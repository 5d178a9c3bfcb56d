"""Turns transformers' masks into lengths and a page table, once for each forward pass.

They travel to the layers in place of the mask, packed into one tensor, since nothing else gets
through `generate` and torch.compile. That is int32 and [1, 1, length, code]: a shape that no model
can mistake for a mask, and whose last dimension, of stride 0, tells the kind and the window.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.masking_utils import causal_mask_function, prepare_padding_mask, sdpa_mask

# The keys of a sequence are the first of its row, are picked from its row, or are its own tokens.
LEADING, PICKED, PACKED = 1, 2, 3

# Each part starts on a 128-byte boundary.
_PART_ALIGNMENT = 32


class Sequences(NamedTuple):
    kind: int
    window: int  # 0 for none.
    q_starts: Tensor
    kv_lens: Tensor
    table: Tensor
    order: Tensor | None  # Of each row's queries, with the padding first.


def _room(count: int) -> int:
    return (count + _PART_ALIGNMENT - 1) // _PART_ALIGNMENT * _PART_ALIGNMENT


def _pack(kind: int, window: int, q_starts: Tensor, kv_lens: Tensor, *rest: Tensor) -> Tensor:
    room = _room(q_starts.shape[0])
    parts = [
        torch.nn.functional.pad(part, (0, room - part.shape[0])) for part in (q_starts, kv_lens)
    ]
    packed = torch.cat([part.flatten().int() for part in (*parts, *rest)])
    return packed.view(1, 1, -1, 1).expand(1, 1, -1, 2 * kind + (window > 0))


def is_packed_form(mask: Tensor | None) -> bool:
    return (
        mask is not None
        and mask.dtype == torch.int32
        and mask.shape[:2] == (1, 1)
        and (2 * LEADING <= mask.shape[3] <= 2 * PACKED + 1 < mask.shape[2])
    )


def unpack(mask: Tensor, config: Any, batch: int, q_len: int, kv_len: int) -> Sequences:
    kind = (
        LEADING if mask.shape[3] < 2 * PICKED else PICKED if mask.shape[3] < 2 * PACKED else PACKED
    )
    window = config.sliding_window if mask.shape[3] > 2 * kind else 0
    data = mask[0, 0, :, 0]
    count = data.shape[0] // 2 - 1 if kind == PACKED else batch
    room = _room(count + 1)
    q_starts, kv_lens, rest = data[: count + 1], data[room : room + count], data[2 * room :]
    if kind != PICKED:
        table = (rest if kind == LEADING else q_starts[:-1])[:, None]
        return Sequences(kind, window, q_starts, kv_lens, table, None)
    table, order = rest[: batch * kv_len].view(batch, kv_len), rest[batch * kv_len :]
    return Sequences(kind, window, q_starts, kv_lens, table, order if q_len > 1 else None)


def whole_rows(batch: int, length: int, window: int, device: torch.device) -> Sequences:
    """For a layer that was given no mask."""
    rows = torch.arange(batch + 1, dtype=torch.int32, device=device)
    return Sequences(
        LEADING, window, rows * length, torch.full_like(rows[1:], length), rows[:-1, None], None
    )


def _can_read(tensor: Tensor) -> bool:
    """Whether a choice may rest on its values. A later run of a graph has others."""
    return not torch.compiler.is_compiling() and not (
        tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    )


def _set_first(flags: Tensor) -> Tensor:
    """For each row, the indices of its set flags in order, and then the others."""
    index = torch.arange(flags.shape[1], device=flags.device).expand_as(flags)
    passed = flags.cumsum(1)
    places = torch.where(flags, passed - 1, passed[:, -1:] + index - passed)
    return torch.empty_like(places).scatter_(1, places, index)


def _describe_causal(arguments: dict[str, Any], window: int) -> Tensor | None:
    """Causal attention, perhaps with a window and padding."""
    batch, q_len, kv_len = arguments["batch_size"], arguments["q_length"], arguments["kv_length"]
    kv_offset, device = arguments.get("kv_offset", 0), arguments["device"]
    rows = torch.arange(batch + 1, device=device)
    end = arguments.get("q_offset", 0) + q_len - kv_offset
    padding = prepare_padding_mask(arguments.get("attention_mask"), kv_len, kv_offset)
    if padding is not None:
        index = torch.arange(kv_len, device=device)
        is_key = padding[:, kv_offset : kv_offset + kv_len].bool() & (index < end)
    if padding is None or (_can_read(is_key) and bool((is_key == (index < end)).all())):
        return _pack(LEADING, window, rows * q_len, torch.zeros_like(rows[1:]) + end, rows[:-1])

    # The kernel's window counts keys, and that of transformers counts the gaps between them too.
    if 0 < window < kv_len:
        runs = is_key[:, 0] + (is_key[:, 1:] > is_key[:, :-1]).sum(1)
        if not _can_read(runs) or bool((runs > 1).any()):
            return None
    is_query = is_key[:, torch.arange(q_len, device=device) + (end - q_len)]
    order = _set_first(~is_query) + rows[:-1, None] * q_len
    return _pack(PICKED, window, rows * q_len, is_key.sum(1), _set_first(is_key), order)


def _describe_packed(mask: Tensor, window: int) -> Tensor | None:
    """Sequences that follow each other in a row, if that is what this square mask shows."""
    batch, _, length, _ = mask.shape
    tokens = batch * length
    goes_on = mask[:, 0].diagonal(-1, 1, 2)
    is_start = torch.nn.functional.pad(~goes_on, (1, 0), value=True)
    index = torch.arange(length, device=mask.device)
    start = torch.where(is_start, index, 0).cummax(1).values[:, :, None]
    expected = (index >= start) & (index <= index[:, None])
    if window:
        expected &= index > index[:, None] - window
    is_right = (expected == mask[:, 0]).all()
    count = tokens
    if not _can_read(mask):
        torch._assert_async(is_right, "paged_attn: a compiled model has a mask that it cannot take")
    elif is_right:
        count = int(is_start.sum())
    else:
        return None
    # Empty sequences fill the rest.
    starts = torch.searchsorted(
        is_start.flatten().cumsum(0), torch.arange(1, _room(count + 1) + 1, device=mask.device)
    )
    return _pack(PACKED, window, starts, starts.diff())


def make_mask(**arguments: Any) -> Tensor | None:
    """The packed form where the kernel can follow the mask, and otherwise SDPA's mask."""
    config, window = arguments.get("config"), arguments.get("local_size") or 0
    function, q_len = arguments.get("mask_function", causal_mask_function), arguments["q_length"]
    if "allow_is_bidirectional_skip" in arguments or "device" not in arguments:
        return sdpa_mask(**arguments)
    is_window_known = not window or (
        window == getattr(config, "sliding_window", None)
        and not getattr(config, "attention_chunk_size", None)
    )
    # transformers allows the skip only if it has laid nothing over the causal mask.
    has_no_overlay = is_window_known and arguments.get("allow_is_causal_skip", False)
    is_unpadded = arguments.get("attention_mask") is None
    is_causal = (has_no_overlay or function is causal_mask_function) and (q_len > 1 or is_unpadded)
    if is_causal and (described := _describe_causal(arguments, window)) is not None:
        return described

    mask = sdpa_mask(**{**arguments, "allow_is_causal_skip": False})
    if q_len == 1:
        # A table can pick any keys for one query.
        is_key = mask[:, 0, 0]
        q_starts = torch.arange(mask.shape[0] + 1, device=mask.device)
        return _pack(PICKED, 0, q_starts, is_key.sum(1), _set_first(is_key))
    # A graph cannot fall back once it runs, so it takes nothing that may hold an overlay.
    may_be_packed = _can_read(mask) or not (
        arguments.get("use_vmap") or function.__name__ == "or_mask"
    )
    if not (is_window_known and is_unpadded and q_len == arguments["kv_length"] and may_be_packed):
        return mask
    described = _describe_packed(mask, window)
    return mask if described is None else described


def mask_of_offsets(
    q_starts: Tensor, kv_starts: Tensor, q_len: int, kv_len: int, window: int
) -> Tensor:
    """[q_len, kv_len], for causal sequences that follow each other."""
    tokens = torch.arange(q_len, device=q_starts.device)
    sequence = torch.searchsorted(q_starts[1:-1].long(), tokens, right=True)
    position = (tokens + kv_starts[sequence + 1] - q_starts[sequence + 1])[:, None]
    keys = torch.arange(kv_len, device=q_starts.device)
    mask = (keys >= kv_starts[sequence, None]) & (keys <= position)
    return mask & (keys > position - window) if window else mask


def plain_mask(sequences: Sequences, batch: int, q_len: int, kv_len: int) -> Tensor:
    """The boolean mask that they stand for, for a layer that falls back."""
    kind, window, q_starts, kv_lens, table, order = sequences
    if kind == PACKED:
        whole = mask_of_offsets(q_starts, q_starts, batch * q_len, batch * q_len, window)
        return whole.view(batch, q_len, batch, q_len).diagonal(0, 0, 2).permute(2, 0, 1)[:, None]
    ranks = torch.arange(kv_len, device=table.device).expand(batch, kv_len)
    places = torch.arange(q_len, device=table.device).expand(batch, q_len)
    if kind == PICKED:
        ranks = table.argsort(1)
    if order is not None:
        places = order.view(batch, q_len).argsort(1)
    behind = (places + kv_lens[:, None] - q_len)[:, :, None] - ranks[:, None]
    return ((behind >= 0) & (behind < window) if window else behind >= 0)[:, None]
