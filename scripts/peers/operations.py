"""The targets other than attention: their inputs, work, right answer and peer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from autokernel_torch.builtin_peers import COMPILED, gemm, rmsnorm
from torch import Tensor
from torch.nn.functional import linear

from .gpu import READ_GRIDS, Gpu

Size = dict[str, Any]
Function = Callable[..., Any]

CUDA = torch.device("cuda")
BLOCK_WEIGHTS, BLOCK_BYTES = 256, 144


@dataclass(frozen=True)
class Operation:
    peer: str
    peer_variants: Callable[[Gpu], list[Function]]  # The fastest at each size counts.
    inputs: Callable[[Size], list[Tensor]]
    reference: Function
    tolerance: float  # Of a row's norm.
    bytes: Callable[[Size], int]
    operations: Callable[[Size], int] | None = None  # Given if the tensor cores are the limit.


def few_rows_sizes() -> list[Size]:
    """Llama-3-8B's products, at the batches of decode."""
    layers = (1024, 4096), (4096, 4096), (14336, 4096), (4096, 14336), (128256, 4096)
    return [
        {"name": f"{m}x{n}x{k}", "is_scored": False, "m": m, "n": n, "k": k}
        for n, k in layers
        for m in (1, 3, 8, 16, 64, 128, 256)
    ]


def q4k_inputs(size: Size) -> list[Tensor]:
    shape = (size["rows"], size["columns"] // BLOCK_WEIGHTS, BLOCK_BYTES)
    blocks = torch.randint(256, shape, dtype=torch.uint8, device="cuda")
    # The high bytes of d and dmin: finite, and of the size that a trained model has.
    blocks[..., 1], blocks[..., 3] = 0x09, 0x15
    return [blocks.flatten(1), torch.randn(size["columns"], device="cuda")]


def decode_q4k(weights: Tensor) -> Tensor:
    blocks = weights.reshape(-1, BLOCK_BYTES)
    d, dmin = blocks[:, :4].contiguous().view(torch.float16).float().split(1, dim=1)
    scales, minimums, shared = blocks[:, 4:16].split(4, dim=1)
    steps = d * torch.cat([scales & 63, (shared & 15) | (scales >> 6 << 4)], dim=1)
    offsets = dmin * torch.cat([minimums & 63, (shared >> 4) | (minimums >> 6 << 4)], dim=1)
    pairs = blocks[:, 16:].reshape(-1, 4, 1, 32)
    quants = torch.cat([pairs & 15, pairs >> 4], dim=2).reshape(-1, 8, 32)
    return (steps[..., None] * quants - offsets[..., None]).reshape(len(weights), -1)


def readers(gpu: Gpu) -> list[Function]:
    return [lambda weights, _, grid=grid: gpu.read(weights, grid) for grid in READ_GRIDS]


OPERATIONS = {
    "gemm": Operation(
        peer="cuBLAS",
        peer_variants=lambda _: [linear],
        inputs=lambda s: gemm.inputs(s, CUDA),
        reference=lambda a, b: linear(a.float(), b.float()),
        tolerance=0.005,
        bytes=lambda s: 2 * (s["m"] * s["k"] + s["n"] * s["k"] + s["m"] * s["n"]),
        operations=lambda s: 2 * s["m"] * s["n"] * s["k"],
    ),
    "q4k-matvec": Operation(
        peer="a read-only kernel",
        peer_variants=readers,
        inputs=q4k_inputs,
        reference=lambda weights, x: (decode_q4k(weights) * x).sum(dim=1),
        tolerance=5e-5,
        bytes=lambda s: (
            s["rows"] * s["columns"] // BLOCK_WEIGHTS * BLOCK_BYTES + 4 * (s["rows"] + s["columns"])
        ),
    ),
    "rmsnorm": Operation(
        peer="torch.compile",
        peer_variants=lambda _: [rmsnorm.peers({}, CUDA)[COMPILED]],
        inputs=lambda s: rmsnorm.inputs(s, CUDA),
        reference=rmsnorm.exact,
        tolerance=0.005,
        bytes=lambda s: 2 * s["width"] * (4 * s["rows"] + 1),
    ),
}
