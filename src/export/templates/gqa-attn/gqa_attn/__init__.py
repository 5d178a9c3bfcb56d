"""Causal grouped-query attention in bf16, for PyTorch. See README.md and card.md."""

from ._library import HEAD_DIM, KERNEL_HASH, KV_HEADS, Q_HEADS
from ._op import attention

__all__ = ["HEAD_DIM", "KERNEL_HASH", "KV_HEADS", "Q_HEADS", "attention"]
