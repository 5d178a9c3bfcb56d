"""The kernel as an attention implementation for Hugging Face transformers."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from transformers import CONFIG_MAPPING, MODEL_MAPPING, AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from . import _masks, _op, _usage
from ._built import DEVICE_TYPE
from ._library import CAPABILITY, DTYPE, HEAD_DIM, KV_HEADS, Q_HEADS
from ._varlen import flash_attn_varlen_func

# transformers goes by the words in a name. "flash" makes it load FlashAttention, gpt-oss refuses
# "sdpa", and continuous batching wants "flash", and in older versions "paged|".
NAME = "paged_attn".replace("flash", "fl").replace("sdpa", "sd")
_BATCHING_NAME = f"{NAME}_flash"


def register(*, strict: bool = False) -> str:
    """Returns the value for `attn_implementation`. With `strict`, a fallback raises instead."""
    for name in (NAME, f"paged|{NAME}", _BATCHING_NAME, f"paged|{_BATCHING_NAME}"):
        AttentionInterface.register(name, functools.partial(_forward, strict))
    # Without a mask function of its own, an implementation is never told of padding.
    AttentionMaskInterface.register(NAME, _make_mask)
    return NAME


@torch.compiler.assume_constant_result
def _has_own_attention(model_type: str) -> bool:
    try:
        model = MODEL_MAPPING[CONFIG_MAPPING[model_type]]
    except (KeyError, ValueError):  # Not one of transformers' whole models.
        return False
    # The first flag is off in older models that do use the interface. The second needs their source.
    return not (
        getattr(model, "_supports_attention_backend", True) or model._can_set_attn_implementation()
    )


def _make_mask(**arguments: Any) -> Tensor | None:
    model_type = getattr(arguments.get("config"), "model_type", "")
    if _has_own_attention(model_type):
        raise NotImplementedError(
            f"paged_attn cannot serve {model_type}, which has its own attention code. "
            "Load it without attn_implementation."
        )
    return _masks.make_mask(**arguments)


def _allow_page_table(config: Any, batching: Any, *_: Any) -> None:
    """Stands in for a check that allows it to FlashAttention alone. A ring of pages has no table."""
    config = config.get_text_config()
    kinds = getattr(config, "layer_types", None)
    if set(kinds) != {"full_attention"} if kinds else getattr(config, "sliding_window", None):
        batching.max_blocks_per_request = 0


def _awaited(clear: Callable[..., None], device: torch.device) -> Callable[..., None]:
    """transformers clears its buffers on one stream and fills them on one that does not wait.

    On a busy GPU the clearing can come last, and the first requests then get token 0 throughout.
    """

    def clear_and_wait(*arguments: Any, **options: Any) -> None:
        clear(*arguments, **options)
        getattr(torch, device.type).synchronize(device)

    return clear_and_wait


@contextlib.contextmanager
def continuous_batching(model: Any) -> Iterator[None]:
    """Within this, `generate_batch` and its kin use the kernel, and decode on the pages in place."""
    from transformers.generation.continuous_batching import continuous_api, initialization

    if NAME not in AttentionInterface():
        register()
    check, name = "ensure_block_table_is_available", _BATCHING_NAME
    if not hasattr(initialization, check):
        check, name = "ensure_decode_fast_path_is_available", f"paged|{_BATCHING_NAME}"
    processor = continuous_api.ContinuousBatchProcessor
    earlier_name, model.config._attn_implementation = model.config._attn_implementation, name
    try:
        with (
            mock.patch.object(initialization, check, _allow_page_table, create=True),
            mock.patch.object(processor, "__init__", _awaited(processor.__init__, model.device)),
            mock.patch.object(processor, "reset", _awaited(processor.reset, model.device)),
        ):
            yield
    finally:
        model.config._attn_implementation = earlier_name


@torch.compiler.assume_constant_result
def _can_run_on(device: torch.device) -> bool:
    return device.type == DEVICE_TYPE and (DEVICE_TYPE != "cuda" or _is_our_card(device.index))


@functools.cache
def _is_our_card(index: int) -> bool:
    return torch.cuda.get_device_capability(index) == CAPABILITY


def _obstacle(query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> str | None:
    heads = (query.shape[1], key.shape[1], query.shape[3], value.shape[3])
    needs_gradients = query.requires_grad or key.requires_grad or value.requires_grad
    if heads != (Q_HEADS, KV_HEADS, HEAD_DIM, HEAD_DIM):
        return f"the kernel was exported for {Q_HEADS}/{KV_HEADS} heads of size {HEAD_DIM}"
    if not query.dtype == key.dtype == value.dtype == DTYPE:
        return f"the kernel was exported for {DTYPE}"
    if not _can_run_on(query.device):
        return f"the kernel needs a GPU of compute capability {CAPABILITY[0]}.{CAPABILITY[1]}"
    if needs_gradients and torch.is_grad_enabled():
        return "gradients are on (use torch.no_grad())"
    if options.get("dropout"):
        return "dropout is on (use model.eval())"
    if options.get("position_bias") is not None:
        return "there is a position bias"
    if options.get("output_attentions"):
        return "output_attentions is on"
    return None


def _pytorch_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    options: dict[str, Any],
) -> tuple[Tensor, Tensor | None]:
    softcap, sinks = options.get("softcap"), options.get("s_aux")
    if not softcap and sinks is None and not options.get("output_attentions"):
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    # SDPA would ignore these three.
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    logits = (query @ key.mT).float() * (options.get("scaling") or query.shape[3] ** -0.5)
    if softcap:
        logits = torch.tanh(logits / softcap) * softcap
    if options.get("position_bias") is not None:
        logits = logits + options["position_bias"]
    if mask is None and query.shape[2] > 1 and _is_causal(module, options):
        mask = torch.ones(logits.shape[2:], dtype=torch.bool, device=logits.device).tril()
    if mask is not None and mask.dtype == torch.bool:
        logits = logits.masked_fill(~mask, torch.finfo(logits.dtype).min)
    elif mask is not None:
        logits = logits + mask
    if sinks is not None:
        logits = torch.cat([logits, sinks.view(-1, 1, 1).expand(*logits.shape[:3], 1)], -1)
    weights = logits.softmax(-1)[..., : key.shape[2]].to(value.dtype)
    weights = torch.nn.functional.dropout(weights, options.get("dropout") or 0.0)
    return (weights @ value).transpose(1, 2).contiguous(), weights


def _is_causal(module: Any, options: dict[str, Any]) -> bool:
    is_causal = options.get("is_causal")
    return getattr(module, "is_causal", True) if is_causal is None else is_causal


def _tokens(tensor: Tensor) -> Tensor:
    """From [batch, head, token, dim] to [batch * token, head, dim]."""
    return tensor.transpose(1, 2).flatten(0, 1)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, sequences: _masks.Sequences, options: dict[str, Any]
) -> Tensor:
    kind, window, q_starts, kv_lens, table, order, of_last_queries = sequences
    if kind == _masks.PACKED:
        k, v = (_tokens(x)[None, :, None] for x in (key, value))
    else:
        k, v = (
            x.transpose(1, 2).unsqueeze(0 if kind == _masks.LEADING else 2) for x in (key, value)
        )
    q, sinks, scale = _tokens(query), options.get("s_aux"), options.get("scaling")
    out, _ = _op.attention(
        *(q if order is None else q[order], k, v, q_starts, kv_lens, table),
        None if sinks is None else sinks.detach().float(),
        *(query.shape[2], key.shape[2], window - 1, 0),
        *(HEAD_DIM**-0.5 if scale is None else scale, options.get("softcap") or 0.0),
    )
    if order is not None:
        out = torch.empty_like(out).index_copy_(0, order.long(), out)
    out = out.view(query.shape[0], query.shape[2], Q_HEADS, HEAD_DIM)
    if of_last_queries:
        out[:, -1:] = _attend(query[:, :, -1:], key, value, of_last_queries, options)
    return out


def _store_new_keys(
    caches: tuple[Tensor, Tensor], new: tuple[Tensor, Tensor], table: Tensor, kv_lens: Tensor
) -> None:
    """Each sequence has one. A row that only pads the batch repeats the first row's."""
    row = torch.where(kv_lens > 0, torch.arange(len(kv_lens), device=table.device), 0)
    position = (kv_lens[row] - 1).clamp(min=0)
    page_size = caches[0].shape[1]
    page = table[row, position // page_size].clamp(min=0)
    for cache, states in zip(caches, new):
        cache[page, position % page_size] = states[row]


def _read_older_cache(
    module: Any, key: Tensor, value: Tensor, options: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """Does to the arguments what later versions of transformers do before they call."""
    cache, layer = options["cache"], module.layer_idx
    for name in ("cu_seq_lens_k", "max_seqlen_k"):
        if isinstance(options[name], dict):
            slides = cache.sliding_windows[layer] > 1
            options[name] = options[name]["sliding_attention" if slides else "full_attention"]
    options["max_length_q"], options["max_length_k"] = (
        options["max_seqlen_q"],
        options["max_seqlen_k"],
    )
    if options.get("block_table") is None:
        gathered = cache.update(key, value, layer, options["read_index"], options["write_index"])
        return gathered[0].transpose(0, 1)[None], gathered[1].transpose(0, 1)[None]
    group, index = cache.layer_index_to_group_indices[layer]
    options["block_table"] = options["block_table"][group]
    options["k_cache"] = cache.key_cache[index].unflatten(0, (-1, cache.block_size))
    options["v_cache"] = cache.value_cache[index].unflatten(0, (-1, cache.block_size))
    return key, value


def _attend_by_offsets(
    query: Tensor, key: Tensor, value: Tensor, window: int, options: dict[str, Any]
) -> Tensor:
    k, v, table = _tokens(key), _tokens(value), options.get("block_table")
    kv_starts = options["cu_seq_lens_k"].int()
    kv_lens = kv_starts.diff()
    if table is not None:
        _store_new_keys((options["k_cache"], options["v_cache"]), (k, v), table, kv_lens)
        k, v = options["k_cache"], options["v_cache"]
    return flash_attn_varlen_func(
        *(_tokens(query), k, v, options["cu_seq_lens_q"].int(), kv_starts),
        max_seqlen_q=options.get("max_length_q"),
        # With a table, transformers leaves this at 1.
        max_seqlen_k=options.get("max_length_k") if table is None else None,
        softmax_scale=options.get("scaling"),
        causal=True,
        window_size=(window - 1, 0),
        softcap=options.get("softcap") or 0.0,
        block_table=table,
        seqused_k=kv_lens,
        s_aux=options.get("s_aux"),
    )


def _forward(
    strict: bool,
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    """Takes [batch, head, token, dim] and returns [batch, token, head, dim]."""
    if options.get("cache") is not None and "max_seqlen_q" in options:
        key, value = _read_older_cache(module, key, value, options)
    device = query.device.type
    if torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == DTYPE:
        query, key, value = query.to(DTYPE), key.to(DTYPE), value.to(DTYPE)  # As SDPA does.
    (batch, _, q_len, _), kv_len = query.shape, key.shape[2]
    mask, sequences = attention_mask, None
    if _masks.is_packed_form(mask):
        mask, sequences = None, _masks.unpack(mask, module.config, batch, q_len, kv_len)
    window = sequences.window if sequences else options.get("sliding_window") or 0
    has_offsets = (
        options.get("cu_seq_lens_q") is not None
        and options.get("cu_seq_lens_k") is not None
        and batch == 1
        and mask is None
        and (sequences.kind != _masks.PICKED if sequences else _is_causal(module, options))
    )

    if (
        attention_mask is None
        and not has_offsets
        and q_len == kv_len
        and _is_causal(module, options)
    ):
        sequences = _masks.whole_rows(batch, q_len, window, query.device)

    obstacle = _obstacle(query, key, value, options)
    if not obstacle and has_offsets:
        return _attend_by_offsets(query, key, value, window, options)[None], None
    if not obstacle and sequences:
        return _attend(query, key, value, sequences, options), None

    if not obstacle and not _is_causal(module, options):
        obstacle = "attention is not causal"
    obstacle = obstacle or "the mask is more than causal with a window, padding or packing"
    if strict or options.get("block_table") is not None:
        raise NotImplementedError(f"paged_attn cannot take this call: {obstacle}.")
    if has_offsets:
        starts = options["cu_seq_lens_q"], options["cu_seq_lens_k"]
        mask = _masks.mask_of_offsets(*starts, q_len, kv_len, window)[None, None]
    elif sequences and not (sequences.kind == _masks.LEADING and q_len == kv_len and not window):
        mask = _masks.plain_mask(sequences, batch, q_len, kv_len)
    elif mask is None and 0 < window < kv_len:
        raise NotImplementedError("paged_attn cannot take a sliding window without a mask.")
    options.pop("cache", None)
    out, weights = _pytorch_attention(module, query, key, value, mask, options)
    return out * _usage.note_fallback(query.detach(), obstacle), weights
