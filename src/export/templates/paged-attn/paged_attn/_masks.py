"""Turns transformers' masks into lengths and a page table, once for each forward pass.

They travel to the layers in place of the mask, packed into one tensor, since nothing else gets
through `generate` and torch.compile. That is int32 and [1, 1, length, code]: a shape that no model
can mistake for a mask, and whose last dimension, of stride 0, tells the kind and the window. Its
length shows whether it was made for a layer's keys, past which the kernel would otherwise read.
"""

import functools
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
    order: Tensor | None = None  # Of each row's queries, with the padding first.
    # Padding gets no meaningful output. But `generate` reads a row's last, whatever it is.
    of_last_queries: "Sequences | None" = None


def _room(count: int) -> int:
    return (count + _PART_ALIGNMENT - 1) // _PART_ALIGNMENT * _PART_ALIGNMENT


def _pack(kind: int, window: int, q_starts: Tensor, kv_lens: Tensor, *rest: Tensor) -> Tensor:
    room = _room(q_starts.shape[0])
    parts = [
        torch.nn.functional.pad(part, (0, room - part.shape[0])) for part in (q_starts, kv_lens)
    ]
    packed = torch.cat([part.flatten().int() for part in (*parts, *rest)])
    return packed.view(1, 1, -1, 1).expand(1, 1, -1, 2 * kind + (window > 0))


def _pack_single_queries(is_key: Tensor) -> Tensor:
    """A table can pick any keys for one query."""
    q_starts = torch.arange(is_key.shape[0] + 1, device=is_key.device)
    return _pack(PICKED, 0, q_starts, is_key.sum(1), _set_first(is_key))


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
    return _read(mask[0, 0, :, 0], kind, window, batch, q_len, kv_len)


def _read(data: Tensor, kind: int, window: int, batch: int, q_len: int, kv_len: int) -> Sequences:
    count = data.shape[0] // 2 - 1 if kind == PACKED else batch
    room = _room(count + 1)
    q_starts, kv_lens, rest = data[: count + 1], data[room : room + count], data[2 * room :]
    described = functools.partial(Sequences, kind, window, q_starts, kv_lens)
    keys, end = batch * kv_len, batch * (kv_len + q_len)
    if kind == LEADING and rest.shape[0] == batch + kv_len:
        return described(rest[:batch, None])
    if kind == PACKED and q_len == kv_len:
        return described(q_starts[:-1, None])
    if kind == PICKED and q_len == 1 and rest.shape[0] == keys:
        return described(rest.view(batch, kv_len))
    if kind == PICKED and q_len > 1 and rest.shape[0] >= end:
        last = _read(rest[end:], PICKED, 0, batch, 1, kv_len) if rest.shape[0] > end else None
        return described(rest[:keys].view(batch, kv_len), rest[keys:end], last)
    raise ValueError(
        "paged_attn: a layer has other keys than its mask was made for. Its cache must hold as many "
        "as get_mask_sizes() says. For a cache whose layers differ, use another attn_implementation."
    )


def whole_rows(batch: int, length: int, window: int, device: torch.device) -> Sequences:
    """For a layer that was given no mask."""
    rows = torch.arange(batch + 1, dtype=torch.int32, device=device)
    return Sequences(
        LEADING, window, rows * length, torch.full_like(rows[1:], length), rows[:-1, None]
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
        table = torch.nn.functional.pad(rows[:-1], (0, kv_len))
        return _pack(LEADING, window, rows * q_len, torch.zeros_like(rows[1:]) + end, table)

    # The kernel's window counts keys, and that of transformers counts the gaps between them too.
    if 0 < window < kv_len:
        runs = is_key[:, 0] + (is_key[:, 1:] > is_key[:, :-1]).sum(1)
        if not _can_read(runs) or bool((runs > 1).any()):
            return None
    is_query = is_key[:, torch.arange(q_len, device=device) + (end - q_len)]
    parts = [_set_first(is_key), _set_first(~is_query) + rows[:-1, None] * q_len]
    if not _can_read(is_query) or bool((is_key.any(1) & ~is_query[:, -1]).any()):
        parts.append(_pack_single_queries(is_key & (index >= end - (window or kv_len)))[..., 0])
    return _pack(PICKED, window, rows * q_len, is_key.sum(1), *parts)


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
        return _pack_single_queries(mask[:, 0, 0])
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
    kind, window, q_starts, kv_lens, table, order, of_last_queries = sequences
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
    mask = ((behind >= 0) & (behind < window) if window else behind >= 0)[:, None]
    if of_last_queries:
        mask[:, :, -1:] = plain_mask(of_last_queries, batch, 1, kv_len)
    return mask
