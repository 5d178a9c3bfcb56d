#!/usr/bin/env python3
"""Profiles and exports whole models with random weights, and times generate() beside PyTorch.

The baselines are transformers with its static cache and its own torch.compile, and peers/lean.py.
Needs PyTorch, transformers, CMake, nvcc and a GPU with 40 GB. Exits with 1 if a goal is missed, and
with 2 for a usage or environment error.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from peers.tools import ROOT, fail, import_export, run_tool

try:
    import torch
    import transformers
    from peers.lean import lean_step
except ImportError:
    fail("PyTorch and transformers are needed: pip install torch transformers")

CONFIG_KEYS = (
    *("model_type", "num_hidden_layers", "hidden_size", "intermediate_size"),
    *("num_attention_heads", "num_key_value_heads", "head_dim", "vocab_size"),
)
SHAPES = {
    "llama-3-8b": ("llama", 32, 4096, 14336, 32, 8, 128, 128256),
    "llama-3.2-1b": ("llama", 16, 2048, 8192, 32, 8, 64, 128256),
    "qwen2.5-7b": ("qwen2", 28, 3584, 18944, 28, 4, 128, 152064),
    "qwen3-8b": ("qwen3", 36, 4096, 12288, 32, 8, 128, 151936),
}
PROVED_STEPS = 256
# The worst rows of two roundings of one computation differ by about this much.
AS_CLOSE = 1.25


class Figure(NamedTuple):
    name: str
    value: float
    least: float = 0  # The goal, if it has one.


class Bench:
    """A rehearsal has a tiny model of the same kind and short prompts."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.options = options
        self.device = "cpu" if options.rehearsal else "cuda"
        self.long, self.short, self.steps = (16, 4, 8) if options.rehearsal else (4096, 32, 128)
        shape = (SHAPES[name][0], 2, 32, 48, 2, 1, 64, 64) if options.rehearsal else SHAPES[name]
        self.stored = dict(zip(CONFIG_KEYS, shape), dtype="bfloat16", max_position_embeddings=32768)
        self.config = transformers.AutoConfig.for_model(**self.stored)
        self.folder = options.folder / name

    def export(self, prompt_tokens: int) -> Iterator[Figure]:
        """Takes what the folder already has: a plan, a night over it, or an export."""
        config, plan, night, out = (
            self.folder / it for it in ("config.json", "plan", "night", "fast")
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        config.write_text(json.dumps(self.stored))
        common = ["--python", sys.executable] + ["--device", "cpu"] * self.options.rehearsal
        if not plan.exists():
            lengths = f"--prompt-tokens={prompt_tokens}", f"--new-tokens={PROVED_STEPS + 1}"
            run_tool(self.options.binary, "profile", config, "--out", plan, *lengths, *common)
        if not out.exists():
            source = ["--run", night] if night.exists() else ["--target", plan]
            package = "fast_" + "".join(filter(str.isalnum, self.folder.name))
            common += ["--name", package] + ["--rehearsal"] * self.options.rehearsal
            run_tool(self.options.binary, "export", *source, "--out", out, *common)
        self.package, card = import_export(out)
        (proof,) = (step for step in card["proof"]["steps"] if step["name"] == "generate")
        closeness = proof["original_error"] / proof["patched_error"]
        yield Figure(f"error in {PROVED_STEPS} steps, original over ours", closeness, 1 / AS_CLOSE)
        yield Figure("generate, over its default", proof["original_us"] / proof["patched_us"], 1)

    def milliseconds(self, call: Callable[[], Any], samples: int = 3) -> float:
        times = []
        for _ in range(2 + samples):
            start = time.perf_counter()
            call()
            if self.device == "cuda":
                torch.cuda.synchronize()
            times.append((time.perf_counter() - start) * 1e3)
        return statistics.median(times[2:])

    def model(self) -> Any:
        with torch.device(self.device):
            model = transformers.AutoModelForCausalLM.from_config(self.config).eval()
        model.generation_config.update(eos_token_id=None, pad_token_id=0)
        return model

    def generate(self, model: Any, lengths: list[int], **more: Any) -> tuple[float, float]:
        """The milliseconds of the prefill and of a decode step."""
        slots = torch.arange(max(lengths), 0, -1, device=self.device)
        mask = (slots <= slots.new_tensor(lengths)[:, None]).long()
        ids = torch.randint_like(mask, 1, self.config.vocab_size) * mask

        def of(count: int) -> float:
            given = {"attention_mask": mask, "max_new_tokens": count, "do_sample": False, **more}
            return self.milliseconds(lambda: model.generate(ids, **given))

        whole, prefill = of(1 + self.steps), of(1)
        return prefill, (whole - prefill) / self.steps

    def ours(self, model: Any, lengths: list[int]) -> tuple[float, float]:
        self.package.apply(model)
        times = self.generate(model, lengths)
        if self.package.explain(model) != "the kernels":
            fail(f"generate() took {self.package.explain(model)}.")
        self.package.undo(model)
        return times


def large_llama(bench: Bench) -> Iterator[Figure]:
    yield from bench.export(bench.long)
    lean = bench.milliseconds(lean_step(bench.config, 1, bench.long, bench.device), 9)
    yield Figure("lean, tokens/s", 1e3 / lean)
    model = bench.model()
    prefill, step = bench.ours(model, [bench.long])
    yield Figure("ours, tokens/s", 1e3 / step)
    yield Figure("ours, ms of prefill", prefill)
    yield Figure("decode, over lean", lean / step, 1.1)
    their_prefill, their_step = bench.generate(model, [bench.long], cache_implementation="static")
    yield Figure("decode, over transformers", their_step / step, 1.6)
    yield Figure("prefill, over transformers", their_prefill / prefill, 1.3)
    padded = [bench.long * row // 8 for row in range(1, 9)]
    _, step = bench.ours(model, padded)
    _, their_step = bench.generate(model, padded, cache_implementation="static")
    yield Figure("padded decode, over transformers", their_step / step, 1.5)


def small_llama(bench: Bench) -> Iterator[Figure]:
    yield from bench.export(bench.short)
    yield Figure("ours, tokens/s", 1e3 / bench.ours(bench.model(), [bench.short])[1], 900)


def other_model(bench: Bench) -> Iterator[Figure]:
    yield from bench.export(bench.short)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(SHAPES)} (default: all)")
    parser.add_argument("--binary", type=Path, default=ROOT / "build/autokernel")
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "build/models", help="for the exports"
    )
    parser.add_argument("--rehearsal", action="store_true", help="try this script on the CPU")
    options = parser.parse_args()
    if unknown := set(options.models) - SHAPES.keys():
        fail(f"there is no model {min(unknown)}. The models are {', '.join(SHAPES)}.")
    if options.rehearsal:
        options.folder /= "rehearsal"
    elif not torch.cuda.is_available():
        fail("PyTorch finds no GPU. Try the script without one with --rehearsal.")
    torch.set_grad_enabled(False)
    card = "a rehearsal" if options.rehearsal else torch.cuda.get_device_name()
    print(f"{card}, PyTorch {torch.__version__}, transformers {transformers.__version__}")
    has_missed = False
    for name in options.models or SHAPES:
        measure = {"llama-3-8b": large_llama, "llama-3.2-1b": small_llama}.get(name, other_model)
        for figure in measure(Bench(name, options)):
            is_met = figure.value >= figure.least
            has_missed |= not is_met
            goal = f"{'meets' if is_met else 'MISSES'} {figure.least:g}" if figure.least else ""
            print(f"{name:<13} {figure.name:<40} {figure.value:>8.2f}  {goal}", flush=True)
        torch.compiler.reset()
        torch.cuda.empty_cache()  # The next model's export needs the room.
    return int(has_missed and not options.rehearsal)


if __name__ == "__main__":
    sys.exit(main())
