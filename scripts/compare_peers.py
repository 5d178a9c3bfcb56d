#!/usr/bin/env python3
"""Times an exported attention kernel beside FlashAttention-2 and cuDNN, and prints a table.

Needs PyTorch and a GPU; building the export needs CMake and nvcc. Exits with 1 if the three
outputs disagree, and with 2 for a usage or environment error.
"""

from __future__ import annotations

import argparse
import importlib
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn


def fail(message: str) -> NoReturn:
    print(f"compare_peers: {message}", file=sys.stderr)
    sys.exit(2)


try:
    import torch
    from torch import Tensor
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.attention.bias import causal_lower_right
except ImportError:
    fail("PyTorch 2.5 or later is needed: pip install torch")

ROOT = Path(__file__).resolve().parent.parent
OURS, FLASH, CUDNN = "ours", "FlashAttention-2", "cuDNN"

L2_MULTIPLE = 8  # The input sets of a size total this many times the L2.
DECODE_PASSES = 8  # Over the sets in one sample, so that the clock's own 4 us do not show.
BURST_SAMPLES = 21
SUSTAINED_SAMPLES = 5
LEAST_IDLE_US = 500  # Time for the host to queue a sample before its clock starts.
FIRST_HEATING_US, HEATING_US, SUSTAINED_SAMPLE_US = 400e3, 70e3, 20e3
TOLERANCE = 0.02  # Of a row's norm: either side may be 1% from the exact answer.

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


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


def read_sizes(names: list[str]) -> list[Size]:
    lists = json.loads((ROOT / "harness/targets/gqa-attn/target.json").read_text())["gpu"]
    sizes = [Size(is_scored=kind == "scored", **size) for kind in lists for size in lists[kind]]
    known = [size.name for size in sizes]
    if unknown := [name for name in names if name not in known]:
        fail(f"there is no size {unknown[0]}. The sizes are {', '.join(known)}.")
    return [size for size in sizes if not names or size.name in names]


def run_tool(*command: str | Path) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        fail(f"cannot run {command[0]}: {error.strerror}. Build or install it first.")
    if done.returncode != 0:
        fail(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def export_kernel(arguments: argparse.Namespace, folder: Path) -> Path:
    flags = [f"--set={setting}" for setting in arguments.set]
    if arguments.model_config:
        flags.append(f"--model-config={arguments.model_config}")
    flags.append(f"--run={arguments.run}" if arguments.run else f"--kernel={arguments.kernel}")
    run_tool(arguments.autokernel, "export", "--no-bench", "--out", folder, *flags)
    return folder


def import_export(folder: Path) -> tuple[Any, dict[str, Any]]:
    """The export's package and its card. Builds the library if that has not been done."""
    if not (folder / "card.json").is_file():
        fail(f"{folder} has no card.json. Name a folder that `autokernel export` wrote.")
    card = json.loads((folder / "card.json").read_text())
    if not (folder / "build" / f"lib{card['name']}.so").exists():
        run_tool("cmake", "-S", folder, "-B", folder / "build")
        run_tool("cmake", "--build", folder / "build", "--parallel")
    sys.path.insert(0, str(folder.resolve()))
    return importlib.import_module(card["name"]), card


def peer(backend: SDPBackend, size: Size) -> Attention:
    # is_causal aligns top-left, so it is right only for a whole prefill.
    mask = None
    if 1 < size.q_len < size.kv_len and backend == SDPBackend.FLASH_ATTENTION:
        mask = causal_lower_right(size.q_len, size.kv_len)
    elif 1 < size.q_len < size.kv_len:
        # PyTorch gives cuDNN no bottom-right mode, so it gets a ready mask.
        hidden = torch.full((size.q_len, size.kv_len), -math.inf, device="cuda").bfloat16()
        mask = hidden.triu(size.kv_len - size.q_len + 1)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                *(tensor.transpose(1, 2) for tensor in (q, k, v)),
                attn_mask=mask,
                is_causal=size.q_len == size.kv_len,
                enable_gqa=True,
            ).transpose(1, 2)

    return attend


class Contender:
    """A graph of one implementation's calls, which keeps every output."""

    def __init__(self, attend: Attention, calls: list[list[Tensor]]) -> None:
        self.attend = attend  # The graph reads the mask that this holds.
        attend(*calls[0])
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        try:
            self.outputs = [attend(*inputs) for inputs in calls]
        finally:
            self.graph.capture_end()
        self.graph.replay()
        self.graph_us = self.time(lambda: idle(LEAST_IDLE_US), 1)
        self.samples_us: list[float] = []

    def replay(self, count: int) -> None:
        for _ in range(count):
            self.graph.replay()

    def time(self, lead_in: Callable[[], None], replays: int) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        lead_in()
        start.record()
        self.replay(replays)
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) * 1e3 / replays

    def sample(self, is_sustained: bool) -> None:
        if is_sustained:
            replays = math.ceil(SUSTAINED_SAMPLE_US / self.graph_us)
            us = self.time(lambda: self.heat(HEATING_US), replays)
        else:
            us = self.time(lambda: idle(max(self.graph_us, LEAST_IDLE_US)), 1)
        self.samples_us.append(us / len(self.outputs))

    def heat(self, us: float) -> None:
        self.replay(math.ceil(us / self.graph_us))


def idle(us: float) -> None:
    """Holds the stream with one sleeping thread, which lets the card cool."""
    cycles_per_us = 2000  # A slower clock only lengthens the rest.
    torch.cuda._sleep(int(us * cycles_per_us))


def worst_difference(ours: list[Tensor], theirs: list[Tensor]) -> float:
    rows = [
        ((a.float() - b).norm(dim=-1) / b.float().norm(dim=-1)).max()
        for a, b in zip(ours, theirs, strict=True)
    ]
    return float(torch.stack(rows).max())


def measure(kernel: Any, size: Size, is_sustained: bool) -> Result:
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    q_shape = (size.batch, size.q_len, kernel.Q_HEADS, kernel.HEAD_DIM)
    kv_shape = (size.batch, size.kv_len, kernel.KV_HEADS, kernel.HEAD_DIM)
    sets = [
        [torch.randn(s, dtype=torch.bfloat16, device="cuda") for s in (q_shape, kv_shape, kv_shape)]
        for _ in range(math.ceil(L2_MULTIPLE * l2_bytes / size.bytes(kernel)))
    ]
    calls = sets * (DECODE_PASSES if size.is_memory_bound() else 1)
    contenders = {OURS: Contender(kernel.attention, calls)}
    for name, backend in (FLASH, SDPBackend.FLASH_ATTENTION), (CUDNN, SDPBackend.CUDNN_ATTENTION):
        try:
            contenders[name] = Contender(peer(backend, size), calls)
        except RuntimeError as error:
            print(f"{name} did not run {size.name}: {error}", file=sys.stderr)

    order = list(contenders.values())
    if is_sustained:
        order[0].heat(FIRST_HEATING_US)
    for turn in range(SUSTAINED_SAMPLES if is_sustained else BURST_SAMPLES):
        for index in range(len(order)):
            order[(turn + index) % len(order)].sample(is_sustained)

    result = Result(size)
    for name, contender in contenders.items():
        result.us[name] = statistics.median(contender.samples_us)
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


def compare(kernel: Any, card: dict[str, Any], sizes: list[Size], is_sustained: bool) -> bool:
    """Prints the table, and returns whether the outputs agree."""
    mode, samples = ("Sustained", SUSTAINED_SAMPLES) if is_sustained else ("Burst", BURST_SAMPLES)
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN "
        f"{torch.backends.cudnn.version()}. Kernel {card['origin']} ({kernel.KERNEL_HASH[:12]}), "
        f"{kernel.Q_HEADS}/{kernel.KV_HEADS} heads of size {kernel.HEAD_DIM}.\n"
        f"{mode}: microseconds per call, median of {samples}.\n\n"
        f"| Size | Ours | {FLASH} | {CUDNN} | Our rate | Over {FLASH} | Over {CUDNN} |\n"
        "|---|--:|--:|--:|--:|--:|--:|"
    )
    results = []
    for size in sizes:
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


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--kernel", default="best", help="a shipped kernel or a folder (best)")
    source.add_argument("--run", metavar="DIR", help="take this run's best kernel")
    source.add_argument("--exported", metavar="DIR", type=Path, help="an export, built or not")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--model-config", metavar="FILE", help="a Hugging Face config.json")
    parser.add_argument("--sizes", nargs="+", default=[], metavar="NAME", help="only these")
    parser.add_argument("--sustained", action="store_true", help="no rests: at the power limit")
    parser.add_argument("--autokernel", metavar="PATH", default=ROOT / "build/autokernel")
    arguments = parser.parse_args()
    if arguments.exported and (arguments.set or arguments.model_config):
        parser.error("an export's head counts are fixed: leave out --set and --model-config")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    sizes = read_sizes(arguments.sizes)
    if not torch.cuda.is_available():
        fail("PyTorch sees no GPU. Check nvidia-smi, and that PyTorch was built for CUDA.")
    with tempfile.TemporaryDirectory() as scratch:
        kernel, card = import_export(arguments.exported or export_kernel(arguments, Path(scratch)))
        torch.manual_seed(0)
        # A graph cannot be captured on the default stream.
        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
            try:
                return 0 if compare(kernel, card, sizes, arguments.sustained) else 1
            except RuntimeError as error:
                fail(str(error))


if __name__ == "__main__":
    sys.exit(main())
