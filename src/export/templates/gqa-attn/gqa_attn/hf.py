"""The kernel as an attention implementation for Hugging Face transformers.

It answers as the "sdpa" implementation does, and hands that whatever the kernel cannot compute.
"""

import functools
import math
import warnings
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import causal_mask_function, sdpa_mask

from ._library import CAPABILITY, HEAD_DIM, KV_HEADS, Q_HEADS
from ._op import attention

# transformers goes by the words in a name. "sdpa" makes it refuse a model that would misread SDPA's
# masks, such as BLOOM, and "flash" would make it load FlashAttention.
NAME = "gqa_attn_sdpa".replace("flash", "fl")

# The attribute of a mask that is known to be the kernel's own.
_IS_PLAIN = "_gqa_attn_is_plain"


class FallbackWarning(UserWarning):
    """A call went to PyTorch's scaled_dot_product_attention instead of the kernel."""


def register(*, strict: bool = False) -> str:
    """Returns the value for `attn_implementation`. With `strict`, a fallback raises instead."""
    AttentionInterface.register(NAME, functools.partial(_forward, strict))
    # Without a mask function of its own, an implementation is never told of padding.
    AttentionMaskInterface.register(NAME, _make_mask)
    return NAME


def _is_plain_causal(arguments: dict[str, Any]) -> bool:
    """Whether a mask is causal, ends at the last key and hides nothing else."""
    offset, padding = arguments.get("q_offset"), arguments.get("attention_mask")
    if (
        not arguments.get("allow_is_causal_skip", True)
        or arguments.get("mask_function") is not causal_mask_function
        or not isinstance(offset, int | torch.SymInt)
        or offset + arguments["q_length"] != arguments["kv_length"]
        or arguments.get("kv_offset", 0) != 0
    ):
        return False
    if padding is None:
        return True
    if torch.compiler.is_compiling() or (
        padding.is_cuda and torch.cuda.is_current_stream_capturing()
    ):
        return False  # A later run of the same graph may be padded.
    return padding.shape[-1] == arguments["kv_length"] and bool(padding.all())


def _make_mask(**arguments: Any) -> Tensor | None:
    if not _is_plain_causal(arguments):
        return sdpa_mask(**arguments)
    if arguments["q_length"] == 1 or arguments["q_length"] == arguments["kv_length"]:
        return None
    # To SDPA, no mask here would mean top-left alignment, so a fallback needs the real one.
    mask = sdpa_mask(**arguments)
    if mask is not None and not torch.compiler.is_compiling():
        setattr(mask, _IS_PLAIN, True)
    return mask


@functools.cache
def _capability(device: int) -> tuple[int, int]:
    return torch.cuda.get_device_capability(device)


@torch.compiler.assume_constant_result
def _can_run_on(device: torch.device) -> bool:
    return device.type == "cuda" and _capability(device.index) == CAPABILITY


def _refuse_unsupported(key: Tensor, mask: Tensor | None, options: dict[str, Any]) -> None:
    """SDPA ignores these, so a fallback would be wrong too."""
    window, starts = options.get("sliding_window"), options.get("cu_seq_lens_q")
    if options.get("softcap"):
        feature = "logit soft-capping"
    elif options.get("s_aux") is not None:
        feature = "attention sinks"
    elif mask is None and window and key.shape[2] > window:
        feature = "a sliding window without a mask"
    elif mask is None and starts is not None and len(starts) > 2:
        feature = "packed sequences without a mask"
    else:
        return
    raise NotImplementedError(
        f"gqa_attn cannot compute {feature}. Choose another attn_implementation for this model."
    )


def _tensor_obstacle(query: Tensor, key: Tensor, value: Tensor) -> str | None:
    if not query.dtype == key.dtype == value.dtype == torch.bfloat16:
        return "the model's dtype is not bfloat16"
    heads = (query.shape[1], key.shape[1], query.shape[3], value.shape[3])
    if heads != (Q_HEADS, KV_HEADS, HEAD_DIM, HEAD_DIM):
        return f"the kernel was exported for {Q_HEADS}/{KV_HEADS} heads of size {HEAD_DIM}"
    if query.shape[2] > key.shape[2]:
        return "there are more queries than keys"
    if torch.is_grad_enabled() and (
        query.requires_grad or key.requires_grad or value.requires_grad
    ):
        return "gradients are on (use torch.no_grad())"
    if not _can_run_on(query.device):
        return f"the kernel needs a GPU of compute capability {CAPABILITY[0]}.{CAPABILITY[1]}"
    return None


def _option_obstacle(
    module: torch.nn.Module, query: Tensor, mask: Tensor | None, options: dict[str, Any]
) -> str | None:
    if mask is not None and not getattr(mask, _IS_PLAIN, False):
        return "there is a mask (padding, a sliding window, a static cache or packed sequences)"
    is_causal = options.get("is_causal")
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    if mask is None and not is_causal and query.shape[2] > 1:
        return "the attention is not causal"
    scale = options.get("scaling")
    if scale is not None and abs(scale * math.sqrt(query.shape[3]) - 1) > 1e-6:
        return "the scale is not 1 / sqrt(head_dim)"
    if options.get("dropout"):
        return "dropout is on (use model.eval())"
    if options.get("position_bias") is not None:
        return "there is a position bias"
    return None


def _forward(
    strict: bool,
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, head, token, dim] and returns [batch, token, head, dim]."""
    _refuse_unsupported(key, attention_mask, options)
    obstacle = _option_obstacle(module, query, attention_mask, options)
    obstacle = obstacle or _tensor_obstacle(query, key, value)
    if obstacle and strict:
        raise NotImplementedError(f"gqa_attn cannot take this call: {obstacle}.")
    if obstacle:
        if not torch.compiler.is_compiling():
            warnings.warn(f"gqa_attn falls back to SDPA: {obstacle}.", FallbackWarning, 1)
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)

    q_len = query.shape[2]
    if attention_mask is None and 1 < q_len < key.shape[2]:
        # The first prefill of a static cache, whose later slots are still empty.
        key, value = key[:, :, :q_len], value[:, :, :q_len]
    return attention(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)), None
