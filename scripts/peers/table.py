"""Times kernels beside an operation's peer, and prints a table."""

from __future__ import annotations

import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from autokernel_torch.timing import (
    MOST_SETS,
    SETS_BYTES,
    Contender,
    describe_method,
    race,
    worst_difference,
)
from torch import Tensor

from .gpu import Gpu, current_capability
from .operations import OPERATIONS, Function, Operation, Size
from .tools import build_probes


@dataclass
class Result:
    size: Size
    us: float
    peer_us: float
    difference: float  # From the reference.


def as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def measure(
    kernels: list[Function], operation: Operation, size: Size, gpu: Gpu, is_sustained: bool
) -> list[Result]:
    """One result for each kernel, all against the same samples of the peer."""
    count = max(1, min(MOST_SETS, SETS_BYTES // operation.bytes(size)))
    sets = [operation.inputs(size) for _ in range(count)]
    ours = [Contender(kernel, sets) for kernel in kernels]
    peers = [Contender(variant, sets) for variant in operation.peer_variants(gpu)]
    race(ours + peers, is_sustained, gpu.evict_cache)
    peer_us = min(peer.median_us() for peer in peers)
    expected = as_tuple(operation.reference(*sets[-1]))
    return [
        Result(size, it.median_us(), peer_us, worst_difference(as_tuple(it.outputs[-1]), expected))
        for it in ours
    ]


def describe_rate(operation: Operation, size: Size, gpu: Gpu, us: float) -> str:
    if operation.operations is None:
        rate = operation.bytes(size) / us
        return f"{rate / 1e3:.0f} GB/s ({rate / gpu.bytes_per_us:.0%})"
    rate = operation.operations(size) / us
    share = f" ({rate / gpu.operations_per_us:.0%})" if gpu.operations_per_us else ""
    return f"{rate / 1e6:.0f} TFLOP/s{share}"


def print_table(operation: Operation, results: list[Result], gpu: Gpu) -> bool:
    """Returns whether the outputs are right."""
    print(
        "| Size | Ours | Peer | Our rate (of the limit) | Peer's rate | Over the peer |\n"
        "|---|--:|--:|--:|--:|--:|"
    )
    for result in results:
        times = (result.us, result.peer_us)
        cells = [
            result.size["name"],
            *(f"{us:.1f}" for us in times),
            *(describe_rate(operation, result.size, gpu, us) for us in times),
            f"{result.peer_us / result.us:.2f}x",
        ]
        print(f"| {' | '.join(cells)} |")
    if ratios := [r.peer_us / r.us for r in results if r.size["is_scored"]]:
        mean = statistics.geometric_mean(ratios)
        print(f"| **scored, geometric mean of {len(ratios)}** | | | | | **{mean:.3f}x** |")

    wrong = [result for result in results if not result.difference <= operation.tolerance]
    for result in wrong:
        print(f"\nWRONG: at {result.size['name']}, a row is off by {result.difference:.2g}.")
    if not wrong:
        worst = max(result.difference for result in results)
        print(f"\nThe last call's rows are within {worst:.2g} of the reference, by norm.")
    return not wrong


def describe_setting(operation: Operation, gpu: Gpu, is_sustained: bool) -> str:
    products = f" and {gpu.operations_per_us / 1e6:.0f} TFLOP/s" if gpu.operations_per_us else ""
    return (
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. The peer is "
        f"{operation.peer}.\nMeasured limits: {gpu.bytes_per_us / 1e3:.0f} GB/s read{products}.\n"
        f"{describe_method(is_sustained)}\n"
    )


def compare(kernel: Any, card: dict[str, Any], sizes: list[Size], is_sustained: bool) -> bool:
    """Prints the table, and returns whether the outputs are right."""
    operation = OPERATIONS[card["target"]]
    with tempfile.TemporaryDirectory() as folder:
        gpu = Gpu(build_probes(Path(folder), current_capability()))
    print(f"Kernel {card['origin']} ({kernel.KERNEL_HASH[:12]}).")
    print(describe_setting(operation, gpu, is_sustained), flush=True)
    results = []
    for size in sizes:
        results += measure([kernel.forward], operation, size, gpu, is_sustained)
        torch.cuda.empty_cache()
    return print_table(operation, results, gpu)
