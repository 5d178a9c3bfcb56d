import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

from . import EAGER, Peers, Size, normals

FLASH, CUDNN = "FlashAttention-2", "cuDNN"


def inputs(size: Size, device: torch.device) -> list[Tensor]:
    q, kv = ((size[f"{side}_len"], size[f"{side}_heads"]) for side in ("q", "kv"))
    return [normals(device, size["batch"], *shape, size["head_dim"]) for shape in (q, kv, kv)]


def attention(
    backend: SDPBackend, q_len: int, kv_len: int, device: torch.device | str
) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    # is_causal aligns top-left, so it is right only for a whole prefill.
    mask = None
    if 1 < q_len < kv_len and backend == SDPBackend.FLASH_ATTENTION:
        mask = causal_lower_right(q_len, kv_len)
    elif 1 < q_len < kv_len:
        # PyTorch gives cuDNN no bottom-right mode, so it gets a ready mask.
        hidden = torch.full((q_len, kv_len), -math.inf, device=device).bfloat16()
        mask = hidden.triu(kv_len - q_len + 1)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                *(tensor.transpose(1, 2) for tensor in (q, k, v)),
                attn_mask=mask,
                is_causal=q_len == kv_len,
                enable_gqa=True,
            ).transpose(1, 2)

    return attend


def peers(size: Size, device: torch.device) -> Peers:
    backends = {FLASH: SDPBackend.FLASH_ATTENTION, CUDNN: SDPBackend.CUDNN_ATTENTION}
    if device.type != "cuda":
        backends = {EAGER: SDPBackend.MATH}
    lengths = size["q_len"], size["kv_len"]
    return {name: attention(backend, *lengths, device) for name, backend in backends.items()}
