"""Attention beside FlashAttention-2 and cuDNN."""

from __future__ import annotations

import math
import statistics
import sys
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import torch
from autokernel_torch.builtin_peers import gqa_attn
from autokernel_torch.builtin_peers.gqa_attn import CUDNN, FLASH
from autokernel_torch.timing import Contender, describe_method, race, worst_difference

OURS = "ours"

L2_MULTIPLE = 8  # The input sets of a size total this many times the L2.
DECODE_PASSES = 8  # Over the sets in one sample, so that the clock's own 4 us do not show.
ENOUGH_CALLS = 512  # With as many sets as this, one pass is long enough.
TOLERANCE = 0.02  # Of a row's norm: either side may be 1% from the exact answer.

# Batch, queries and keys between the target's own sizes: decode, appends, then short prefills.
SWEEP = [
    *((1, 1, keys) for keys in (256, 2048, 8192, 65536)),
    *((2, 1, 4096), (4, 1, 8192), (12, 1, 8192), (16, 1, 2048), (17, 1, 4096)),
    *((33, 1, 1024), (64, 1, 1024), (100, 1, 512), (256, 1, 512), (256, 1, 128)),
    *((1, queries, 32768) for queries in (4, 16, 64, 128, 256, 512)),
    *((1, 4, 8192), (8, 4, 4096), (64, 4, 1024), (8, 8, 4096), (1, 16, 2048)),
    *((12, 16, 4096), (1, 64, 2048), (4, 128, 4096), (1, 1024, 8192)),
    *((1, tokens, tokens) for tokens in (16, 128, 512, 1024)),
    *((256, 16, 16), (256, 32, 32), (64, 64, 64), (16, 256, 256), (8, 1024, 1024)),
]


@dataclass
class Size:
    name: str
    is_scored: bool
    batch: int = 1
    q_len: int = 1
    kv_len: int = 1

    def operations(self, kernel: Any) -> float:
        pairs = self.q_len * (self.kv_len - (self.q_len - 1) / 2)
        return float(4 * self.batch * kernel.Q_HEADS * kernel.HEAD_DIM * pairs)

    def bytes(self, kernel: Any) -> int:
        rows = self.q_len * kernel.Q_HEADS + self.kv_len * kernel.KV_HEADS
        return int(4 * self.batch * kernel.HEAD_DIM * rows)

    def is_memory_bound(self) -> bool:
        return self.q_len < 16


@dataclass
class Result:
    size: Size
    us: dict[str, float] = field(default_factory=dict)
    differences: dict[str, float] = field(default_factory=dict)  # Of each peer from ours.


def sweep_sizes() -> list[dict[str, Any]]:
    return [asdict(Size("{}x{}_on_{}".format(*shape), False, *shape)) for shape in SWEEP]


def measure(kernel: Any, size: Size, is_sustained: bool) -> Result:
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    q_shape = (size.batch, size.q_len, kernel.Q_HEADS, kernel.HEAD_DIM)
    kv_shape = (size.batch, size.kv_len, kernel.KV_HEADS, kernel.HEAD_DIM)
    sets = [
        [torch.randn(s, dtype=torch.bfloat16, device="cuda") for s in (q_shape, kv_shape, kv_shape)]
        for _ in range(math.ceil(L2_MULTIPLE * l2_bytes / size.bytes(kernel)))
    ]
    passes = DECODE_PASSES if size.is_memory_bound() else 1
    calls = sets * min(passes, math.ceil(ENOUGH_CALLS / len(sets)))
    contenders = {OURS: Contender(kernel.attention, calls)}
    for name, peer in gqa_attn.peers(asdict(size), torch.device("cuda")).items():
        try:
            contenders[name] = Contender(peer, calls)
        except RuntimeError as error:
            print(f"{name} did not run {size.name}: {error}", file=sys.stderr)

    race(list(contenders.values()), is_sustained)

    result = Result(size)
    for name, contender in contenders.items():
        result.us[name] = contender.median_us()
        if name != OURS:
            outputs = (side.outputs[-len(sets) :] for side in (contenders[OURS], contender))
            result.differences[name] = worst_difference(*outputs)
    return result


def table_row(kernel: Any, result: Result) -> str:
    size, us = result.size, result.us
    if size.is_memory_bound():
        rate = f"{size.bytes(kernel) / us[OURS] / 1e3:.0f} GB/s"
    else:
        rate = f"{size.operations(kernel) / us[OURS] / 1e6:.0f} TFLOP/s"
    times = [f"{us[name]:.1f}" if name in us else "n/a" for name in (OURS, FLASH, CUDNN)]
    ratios = [f"{us[name] / us[OURS]:.2f}x" if name in us else "n/a" for name in (FLASH, CUDNN)]
    return f"| {' | '.join([size.name, *times, rate, *ratios])} |"


def mean_row(kind: str, results: list[Result]) -> str:
    ratios = [
        f"**{statistics.geometric_mean(r.us[name] / r.us[OURS] for r in results):.3f}x**"
        if all(name in result.us for result in results)
        else "n/a"
        for name in (FLASH, CUDNN)
    ]
    return f"| **{kind}, geometric mean of {len(results)}** | | | | | {' | '.join(ratios)} |"


def compare(
    kernel: Any, card: dict[str, Any], sizes: list[dict[str, Any]], is_sustained: bool
) -> bool:
    """Prints the table, and returns whether the outputs agree."""
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN "
        f"{torch.backends.cudnn.version()}. Kernel {card['origin']} ({kernel.KERNEL_HASH[:12]}), "
        f"{kernel.Q_HEADS}/{kernel.KV_HEADS} heads of size {kernel.HEAD_DIM}.\n"
        f"{describe_method(is_sustained)}\n\n"
        f"| Size | Ours | {FLASH} | {CUDNN} | Our rate | Over {FLASH} | Over {CUDNN} |\n"
        "|---|--:|--:|--:|--:|--:|--:|"
    )
    results = []
    for entry in sizes:
        size = Size(**{member.name: entry[member.name] for member in fields(Size)})
        results.append(measure(kernel, size, is_sustained))
        print(table_row(kernel, results[-1]), flush=True)
        torch.cuda.empty_cache()
    for kind in ("prefill", "decode"):
        if scored := [r for r in results if r.size.is_scored and r.size.name.startswith(kind)]:
            print(mean_row(kind, scored))

    differences = [(d, name, r.size.name) for r in results for name, d in r.differences.items()]
    wrong = [entry for entry in differences if not entry[0] <= TOLERANCE]
    for difference, name, size_name in wrong:
        print(f"\nWRONG: at {size_name}, a row differs from {name}'s by {difference:.1%}.")
    if differences and not wrong:
        print(f"\nEvery output row is within {max(differences)[0]:.2%} of the peers'.")
    return not wrong
