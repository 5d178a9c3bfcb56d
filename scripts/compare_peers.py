#!/usr/bin/env python3
"""Times an exported kernel beside its peers, and prints a table.

The peers are FlashAttention-2 and cuDNN for gqa-attn, cuBLAS for gemm, torch.compile for rmsnorm,
FlashInfer and FlashAttention-3 for paged-attn, and a kernel that only reads the weights
for q4k-matvec.

Needs PyTorch and a GPU; building the export needs CMake and nvcc. Exits with 1 if the outputs
disagree, and with 2 for a usage or environment error.
"""

from __future__ import annotations

import argparse
import functools
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from peers.tools import ROOT, fail, import_export, read_sizes, run_tool

try:
    import torch
    from peers import attention, operations, paged, table
except ImportError:
    fail("PyTorch 2.5 or later is needed: pip install torch")

ATTENTION, PAGED = "gqa-attn", "paged-attn"
TARGETS = [ATTENTION, PAGED, *operations.OPERATIONS]
SWEEPS = {ATTENTION: attention.sweep_sizes, "gemm": operations.few_rows_sizes}


def stored_target(path: Path, advice: str) -> str:
    try:
        return str(json.loads(path.read_text(encoding="utf-8-sig"))["target"])
    except (OSError, ValueError, KeyError, TypeError):
        fail(f"{path.parent} has no readable {path.name}. {advice}")


def choose_target(arguments: argparse.Namespace) -> str:
    if arguments.exported:
        advice = "Name a folder that `autokernel export` wrote."
        target = stored_target(arguments.exported / "card.json", advice)
    elif arguments.run:
        target = stored_target(Path(arguments.run) / "run.json", "Name a run's folder.")
    else:
        return str(arguments.target or ATTENTION)
    if target not in TARGETS:
        fail(f"the target {target!r} has no peers. These have: {', '.join(TARGETS)}.")
    if arguments.target not in (None, target):
        fail(f"that kernel is for {target}, not {arguments.target}. Leave out --target.")
    return target


def export_kernel(arguments: argparse.Namespace, folder: Path) -> Path:
    flags = [f"--set={setting}" for setting in arguments.set]
    if arguments.model_config:
        flags.append(f"--model-config={arguments.model_config}")
    if arguments.run:
        flags.append(f"--run={arguments.run}")
    else:
        flags += [f"--target={arguments.target}", f"--kernel={arguments.kernel}"]
    run_tool(arguments.autokernel, "export", "--no-bench", "--out", folder, *flags)
    return folder


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS, help=f"the run's or export's, or {ATTENTION}")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--kernel", default="best", help="a shipped kernel or a folder (best)")
    source.add_argument("--run", metavar="DIR", help="take this run's best kernel")
    source.add_argument("--exported", metavar="DIR", type=Path, help="an export, built or not")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--model-config", metavar="FILE", help="a Hugging Face config.json")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--sizes", nargs="+", default=[], metavar="NAME", help="only these")
    sizes.add_argument("--sweep", action="store_true", help=f"more sizes of {' or '.join(SWEEPS)}")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=paged.PEERS,
        default=[*paged.PEERS],
        help=f"only these of {PAGED}'s",
    )
    parser.add_argument("--sustained", action="store_true", help="no rests: at the power limit")
    parser.add_argument("--autokernel", metavar="PATH", default=ROOT / "build/autokernel")
    arguments = parser.parse_args()
    if arguments.exported and (arguments.set or arguments.model_config):
        parser.error("an export's head counts are fixed: leave out --set and --model-config")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    arguments.target = choose_target(arguments)
    if arguments.sweep and arguments.target not in SWEEPS:
        fail(f"only {' and '.join(SWEEPS)} have a sweep. Leave out --sweep.")
    sizes = (
        SWEEPS[arguments.target]()
        if arguments.sweep
        else read_sizes(arguments.target, arguments.sizes)
    )
    comparisons: dict[str, Callable[..., bool]] = {
        ATTENTION: attention.compare,
        PAGED: functools.partial(paged.compare, peers=arguments.peers),
    }
    compare = comparisons.get(arguments.target, table.compare)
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
