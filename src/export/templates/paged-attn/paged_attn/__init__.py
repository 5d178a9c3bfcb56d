"""Attention on a paged cache, for PyTorch. See README.md and card.md."""

from ._library import DTYPE, HEAD_DIM, KERNEL_HASH, KV_HEADS, Q_HEADS
from ._usage import FallbackWarning, Usage, usage
from ._varlen import flash_attn_varlen_func

__all__ = [
    "DTYPE",
    "HEAD_DIM",
    "KERNEL_HASH",
    "KV_HEADS",
    "Q_HEADS",
    "FallbackWarning",
    "Usage",
    "flash_attn_varlen_func",
    "usage",
]
