"""PyTorch's best for a Llama: a compiled layer with fused weights, in one CUDA graph of one length."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _normalised(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-5).rsqrt()).to(x.dtype) * weight


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = heads.chunk(2, -1)
    return heads * cos + torch.cat((-high, low), -1) * sin


def _layer(x: Tensor, cos: Tensor, sin: Tensor, slots: Tensor, own: dict[str, Tensor]) -> Tensor:
    keys, values = own["keys"], own["values"]
    _, kv_heads, _, head_dim = keys.shape
    heads = functional.linear(_normalised(x, own["attention_norm"]), own["qkv"])
    heads = heads.unflatten(-1, (-1, head_dim)).transpose(1, 2)
    q, k, v = heads.split((heads.shape[1] - 2 * kv_heads, kv_heads, kv_heads), 1)
    keys.index_copy_(2, slots, _rotated(k, cos, sin))
    values.index_copy_(2, slots, v)
    attended = functional.scaled_dot_product_attention(
        _rotated(q, cos, sin), keys, values, is_causal=len(slots) > 1, enable_gqa=True
    )
    x = x + functional.linear(attended.transpose(1, 2).flatten(2), own["out"])
    gate, up = functional.linear(_normalised(x, own["mlp_norm"]), own["gate_up"]).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, own["down"])


def lean_step(config: Any, tokens: int, length: int, device: str) -> Callable[[], Any]:
    """The last `tokens` of a sequence of `length`, on random weights. The CPU runs it eagerly."""

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=device) / 50

    hidden, dim, kv_heads = config.hidden_size, config.head_dim, config.num_key_value_heads
    q_width = config.num_attention_heads * dim
    layers = [
        {
            "attention_norm": 1 + random(hidden),
            "qkv": random(q_width + 2 * kv_heads * dim, hidden),
            "out": random(hidden, q_width),
            "mlp_norm": 1 + random(hidden),
            "gate_up": random(2 * config.intermediate_size, hidden),
            "down": random(hidden, config.intermediate_size),
            "keys": random(1, kv_heads, length, dim),
            "values": random(1, kv_heads, length, dim),
        }
        for _ in range(config.num_hidden_layers)
    ]
    head, first = random(config.vocab_size, hidden), random(1, tokens, hidden)
    cos, sin = random(tokens, dim), random(tokens, dim)
    slots = torch.arange(length - tokens, length, device=device)
    layer = torch.compile(_layer, dynamic=False) if device == "cuda" else _layer

    def step() -> Tensor:
        x = first
        for own in layers:
            x = layer(x, cos, sin, slots, own)
        return functional.linear(x[:, -1], head).argmax(-1)

    if device != "cuda":
        return step
    step(), step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda _holds_the_tensors=step: graph.replay()  # type: ignore[misc]
