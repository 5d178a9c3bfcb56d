"""Paged attention beside FlashInfer and FlashAttention-3, all on the same pages."""

from __future__ import annotations

import importlib
import itertools
import json
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from autokernel_torch.timing import Contender, describe_method, race, worst_difference
from torch import Tensor

OURS, FLASH = "ours", "FA3"
L2_MULTIPLE = 8  # The input sets of a size total this many times the L2.
DECODE_PASSES = 8  # Over the sets in one sample, so that the clock's own 4 us do not show.
TOLERANCE = 0.02  # Of a row's norm: either side may be 1% from the exact answer.
WORKSPACE_BYTES = 512 << 20

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


def lengths_of(size: dict[str, Any]) -> tuple[list[int], list[int]]:
    """Those of the queries and of the keys, as the target's batch.cuh makes them."""
    pattern, last = size["lengths"], size["batch"] - 1
    low, high = size["shortest"], size["kv_len"]
    if pattern == 0:
        keys = [high] * size["batch"]
    elif pattern == 2:
        keys = [round(low * (high / low) ** (i / last)) for i in range(last + 1)]
    else:
        keys = [low + (high - low) * i // last for i in range(last + 1)]
    queries = [
        1 if pattern == 3 and i % 8 != 7 else min(size["q_len"], n) for i, n in enumerate(keys)
    ]
    return queries, keys


class Batch:
    """A size's lengths and page table. Whatever a peer plans from them is outside the clock."""

    def __init__(self, kernel: Any, size: dict[str, Any], device: str = "cuda") -> None:
        def ints(values: Any) -> Tensor:
            return torch.tensor(list(values), dtype=torch.int32, device=device)

        self.kernel, self.page_size = kernel, size["page_size"]
        queries, keys = lengths_of(size)
        self.max_q_len, self.max_kv_len = max(queries), max(keys)
        counts = [math.ceil(length / self.page_size) for length in keys]
        self.q_starts = ints(itertools.accumulate(queries, initial=0))
        self.page_starts = ints(itertools.accumulate(counts, initial=0))
        self.kv_lens = ints(keys)
        self.pages = ints(torch.randperm(sum(counts)).tolist())
        self.table = torch.nn.utils.rnn.pad_sequence(self.pages.split(counts), batch_first=True)
        self.q_shape = (sum(queries), kernel.Q_HEADS, kernel.HEAD_DIM)
        self.kv_shape = (sum(counts), self.page_size, kernel.KV_HEADS, kernel.HEAD_DIM)
        self.bytes = 4 * (math.prod(self.q_shape) + math.prod(self.kv_shape))

    def inputs(self) -> list[Tensor]:
        shapes = self.q_shape, self.kv_shape, self.kv_shape
        return [torch.randn(s, dtype=self.kernel.DTYPE, device=self.table.device) for s in shapes]

    def workspace(self) -> Tensor:
        return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=self.table.device)

    def ours(self) -> Attention:
        return lambda q, k, v: self.kernel.flash_attn_varlen_func(
            *(q, k, v, self.q_starts, None, self.max_q_len, self.max_kv_len),
            causal=True,
            block_table=self.table,
            seqused_k=self.kv_lens,
        )

    def flashinfer(self, backend: str) -> Attention:
        library, kernel = importlib.import_module("flashinfer"), self.kernel
        pages = self.page_starts, self.pages, (self.kv_lens - 1) % self.page_size + 1
        heads = kernel.Q_HEADS, kernel.KV_HEADS, kernel.HEAD_DIM, self.page_size
        dtypes = {"q_data_type": kernel.DTYPE, "kv_data_type": kernel.DTYPE}
        if self.max_q_len == 1:
            wrapper = library.BatchDecodeWithPagedKVCacheWrapper(
                self.workspace(), "NHD", use_tensor_cores=True, backend=backend
            )
            wrapper.plan(*pages, *heads, **dtypes)
        else:
            wrapper = library.BatchPrefillWithPagedKVCacheWrapper(
                self.workspace(), "NHD", backend=backend
            )
            wrapper.plan(self.q_starts, *pages, *heads, causal=True, **dtypes)
        return lambda q, k, v: wrapper.run(q, (k, v))

    def xqa(self) -> Attention:
        decode = importlib.import_module("flashinfer.decode").xqa_batch_decode_with_kv_cache
        rest = self.workspace(), self.table, self.kv_lens, self.max_kv_len
        return lambda q, k, v: decode(q, (k, v), *rest, self.kernel.HEAD_DIM**-0.5, kv_layout="NHD")

    def flash_attention(self) -> Attention:
        attend = importlib.import_module("flash_attn_interface").flash_attn_with_kvcache
        settings = {"cu_seqlens_q": self.q_starts, "max_seqlen_q": self.max_q_len, "causal": True}
        return lambda q, k, v: attend(
            q, k, v, cache_seqlens=self.kv_lens, page_table=self.table, **settings
        )


PEERS: dict[str, Callable[[Batch], Attention]] = {
    "FI fa2": lambda batch: batch.flashinfer("fa2"),
    "FI fa3": lambda batch: batch.flashinfer("fa3"),
    "FI XQA": Batch.xqa,
    FLASH: Batch.flash_attention,
}


def measure(batch: Batch, peers: list[str], is_sustained: bool) -> tuple[dict[str, float], float]:
    """Each side's microseconds, and how far a row of ours is from a peer's."""
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    sets = [batch.inputs() for _ in range(math.ceil(L2_MULTIPLE * l2_bytes / batch.bytes))]
    calls = sets * (DECODE_PASSES if batch.max_q_len <= 128 else 1)
    contenders = {OURS: Contender(batch.ours(), calls)}
    for name in peers:
        if name == ("FI fa3" if batch.max_q_len == 1 else "FI XQA"):
            continue
        try:
            contenders[name] = Contender(PEERS[name](batch), calls)
        # Their interfaces change often, and one that has must not cost the others their times.
        except Exception as error:  # noqa: BLE001
            print(f"{name} did not run: {str(error)[:200]}", file=sys.stderr)
    race(list(contenders.values()), is_sustained)
    ours = contenders[OURS].outputs[-1:]
    differences = [worst_difference(ours, side.outputs[-1:]) for side in contenders.values()]
    times = {name: side.median_us() for name, side in contenders.items()}
    return times, float(torch.tensor(differences).max())


def scaled_flash_us(kernel: Any, size_name: str, times: dict[str, float]) -> float | None:
    """FlashAttention-3 has no wheel. Its recorded time, shortened if a peer that did run has gained.

    It is never lengthened: the recorded peer may have had a cache without pages in prefill.
    """
    record = json.loads(Path(__file__).with_name("paged_recorded.json").read_text())
    setting = [kernel.Q_HEADS, kernel.KV_HEADS, kernel.HEAD_DIM]
    row = record["us"].get(size_name)
    if (
        row is None
        or setting != record["heads"]
        or record["card"] not in torch.cuda.get_device_name()
    ):
        return None
    return (
        float(row[FLASH] * min(times["FI fa2"] / row["FI fa2"], 1)) if "FI fa2" in times else None
    )


def compare(
    kernel: Any,
    card: dict[str, Any],
    sizes: list[dict[str, Any]],
    is_sustained: bool,
    peers: list[str],
) -> bool:
    """Prints the table, and returns whether the outputs agree."""
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. Kernel {card['origin']} "
        f"({kernel.KERNEL_HASH[:12]}), {kernel.Q_HEADS}/{kernel.KV_HEADS} heads of size "
        f"{kernel.HEAD_DIM}, causal with no window.\n{describe_method(is_sustained)} FI is "
        "FlashInfer. A star marks a recorded time, shortened where FI fa2 beat its own.\n\n"
        f"| Size | Ours | {' | '.join(PEERS)} | Over the best |\n|---|{'--:|' * (len(PEERS) + 2)}"
    )
    ratios, wrong = {}, []
    for size in sizes:
        times, difference = measure(Batch(kernel, size), peers, is_sustained)
        cells = {name: f"{us:.1f}" for name, us in times.items()}
        if FLASH not in times and (scaled := scaled_flash_us(kernel, size["name"], times)):
            times[FLASH], cells[FLASH] = scaled, f"{scaled:.1f}*"
        ours = times.pop(OURS)
        ratio = f"{min(times.values()) / ours:.2f}x" if times else "n/a"
        if times and size["is_scored"]:
            ratios[size["name"]] = min(times.values()) / ours
        if not difference <= TOLERANCE:
            wrong.append(
                f"WRONG: at {size['name']}, a row differs from a peer's by {difference:.1%}."
            )
        row = [size["name"], *(cells.get(name, "n/a") for name in (OURS, *PEERS)), ratio]
        print(f"| {' | '.join(row)} |", flush=True)
        torch.cuda.empty_cache()
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        print(
            f"\nGeometric mean of {len(ratios)} scored sizes: "
            f"{statistics.geometric_mean(ratios.values()):.3f}x. Worst: {worst}, {ratios[worst]:.2f}x."
        )
    print(*wrong, sep="\n")
    return not wrong
