"""Attention in fp32, in the export's layout of [batch, token, head, dim]."""

import torch


def reference(q, k, v):
    q_len, kv_len, group = q.shape[1], k.shape[1], q.shape[2] // k.shape[2]
    grouped = q.float().unflatten(2, (-1, group))
    logits = torch.einsum("bqhgd,bkhd->bhgqk", grouped, k.float()) / q.shape[3] ** 0.5
    hidden = torch.ones(q_len, kv_len, dtype=torch.bool, device=q.device).triu(kv_len - q_len + 1)
    weights = logits.masked_fill(hidden, -torch.inf).softmax(-1)
    return torch.einsum("bhgqk,bkhd->bqhgd", weights, v.float()).flatten(2, 3)


def worst_error(got, expected):
    """Of a row, relative to its norm. NaN if any value is."""
    return float(((got.float() - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
