"""A lean layer: one product for Q, K and V, one for gate and up, and no key beyond the longest."""

import math

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

from . import Peers, Size, eager_and_compiled, elements

EPSILON = 1e-5


def inputs(size: Size, device: torch.device) -> list[dict[str, Tensor]]:
    batch, hidden, head_dim = size["batch"], size["hidden"], size["head_dim"]
    keys = min(size["keys"] or size["capacity"], size["capacity"])
    q_width = size["kv_heads"] * size["group"] * head_dim
    qkv_width = q_width + 2 * size["kv_heads"] * head_dim
    shapes = {
        "x": (batch, hidden),
        "cos": (batch, 1, head_dim),
        "sin": (batch, 1, head_dim),
        "attention_norm": (hidden,),
        "mlp_norm": (hidden,),
        "k_cache": (batch, size["kv_heads"], keys, head_dim),
        "v_cache": (batch, size["kv_heads"], keys, head_dim),
    }
    if size["bias"]:
        shapes["qkv_bias"] = (qkv_width,)
    if size["qk_norm"]:
        shapes |= {"q_norm": (head_dim,), "k_norm": (head_dim,)}
    layer = {name: elements(size, device, *shape) for name, shape in shapes.items()}
    matrices = {
        "qkv": (qkv_width, hidden),
        "o": (hidden, q_width),
        "gate_up": (2 * size["intermediate"], hidden),
        "down": (hidden, size["intermediate"]),
    }
    for name, (rows, columns) in matrices.items():
        layer[name] = elements(size, device, rows, columns).div_(math.sqrt(columns))
    layer["position"] = torch.tensor([keys - 1], device=device)
    if size["padded"]:
        firsts = [keys - math.ceil(keys * (row + 1) / batch) for row in range(batch)]
        slots = torch.arange(keys, device=device)
        layer["mask"] = slots >= torch.tensor(firsts, device=device).view(-1, 1, 1, 1)
    return [layer]


def _norm(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else rms_norm(x, weight.shape, weight, EPSILON)


def step(layer: dict[str, Tensor]) -> Tensor:
    def rope(heads: Tensor) -> Tensor:
        low, high = heads.chunk(2, dim=-1)
        return heads * layer["cos"] + torch.cat([-high, low], dim=-1) * layer["sin"]

    x, k_cache, v_cache = layer["x"], layer["k_cache"], layer["v_cache"]
    batch, kv_heads, _, head_dim = k_cache.shape
    heads = linear(_norm(x, layer["attention_norm"]), layer["qkv"], layer.get("qkv_bias"))
    heads = heads.view(batch, -1, head_dim)
    q, k, v = heads.split([heads.shape[1] - 2 * kv_heads, kv_heads, kv_heads], dim=1)
    k_cache[:, :, layer["position"]] = rope(_norm(k, layer.get("k_norm")))[:, :, None]
    v_cache[:, :, layer["position"]] = v[:, :, None]
    # A group's heads are the queries of their KV head, so no backend copies the cache.
    q = rope(_norm(q, layer.get("q_norm"))).view(batch, kv_heads, -1, head_dim)
    attended = scaled_dot_product_attention(q, k_cache, v_cache, layer.get("mask"))
    x = x + linear(attended.reshape(batch, -1), layer["o"])
    gate, up = linear(_norm(x, layer["mlp_norm"]), layer["gate_up"]).chunk(2, dim=-1)
    return x + linear(silu(gate) * up, layer["down"])


def peers(size: Size, device: torch.device) -> Peers:
    return eager_and_compiled(step)
