#!/usr/bin/env python3
"""Profiles and exports whole models with random weights, and times generate() beside PyTorch.

The baselines are transformers with its static cache and its own torch.compile, and peers/lean.py.
Needs PyTorch, transformers, CMake, nvcc and a GPU with 40 GB. Exits with 1 if a goal is missed, and
with 2 for a usage or environment error.
"""

from __future__ import annotations

import argparse
import copy
import functools
import gc
import itertools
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
        self.long, self.short, self.steps = (16, 4, 8) if options.rehearsal else (4096, 32, 64)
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

    def model(self) -> Any:
        with torch.device(self.device):
            model = transformers.AutoModelForCausalLM.from_config(self.config).eval()
        model.generation_config.update(eos_token_id=None, pad_token_id=0)
        return model

    def milliseconds(self, call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        call()
        if self.device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3


class Generation:
    """model.generate() on left-padded prompts. It has been warmed up."""

    def __init__(self, bench: Bench, model: Any, lengths: list[int], is_ours: bool) -> None:
        self.bench = bench
        # Modules of its own on the same weights, so that rivals can take turns.
        model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
        slots = torch.arange(max(lengths), 0, -1, device=bench.device)
        mask = (slots <= slots.new_tensor(lengths)[:, None]).long()
        ids = torch.randint_like(mask, 1, bench.config.vocab_size) * mask
        more = {} if is_ours else {"cache_implementation": "static"}
        if is_ours:
            bench.package.apply(model)
        self.run = functools.partial(model.generate, ids, attention_mask=mask, **more)
        self.step_ms()
        if is_ours and (said := bench.package.explain(model)) != "the kernels":
            fail(f"generate() took {said}.")

    def prefill_ms(self) -> float:
        return self.bench.milliseconds(lambda: self.run(max_new_tokens=1))

    def step_ms(self) -> float:
        """The median time from one token's logits to the next's, on the GPU's clock."""
        on_gpu = self.bench.device == "cuda"
        marks: list[Any] = []

        def mark(_: Any, scores: Any) -> Any:
            marks.append(torch.cuda.Event(enable_timing=True) if on_gpu else time.perf_counter())
            if on_gpu:
                marks[-1].record()
            return scores

        count = 1 + self.bench.steps
        self.bench.milliseconds(lambda: self.run(max_new_tokens=count, logits_processor=[mark]))
        pairs = itertools.pairwise(marks)
        return statistics.median(a.elapsed_time(b) if on_gpu else (b - a) * 1e3 for a, b in pairs)


def in_turn(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """The median of each, so that all find the GPU equally warm."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*samples)]


def one_sequence(bench: Bench) -> Iterator[Figure]:
    model = bench.model()
    theirs, ours = (Generation(bench, model, [bench.long], it) for it in (False, True))
    lean = lean_step(bench.config, 1, bench.long, bench.device)
    (lean_ms,) = in_turn(9, lambda: bench.milliseconds(lean))
    step, their_step = in_turn(1, ours.step_ms, theirs.step_ms)
    prefill, their_prefill = in_turn(7, ours.prefill_ms, theirs.prefill_ms)
    for name, ms in ("ours", step), ("lean", lean_ms), ("transformers", their_step):
        yield Figure(f"{name}, tokens/s", 1e3 / ms)
    yield Figure("decode, over lean", lean_ms / step, 1.1)
    yield Figure("decode, over transformers", their_step / step, 1.6)
    yield Figure("ours, ms of prefill", prefill)
    yield Figure("prefill, over transformers", their_prefill / prefill, 1.3)


def padded_batch(bench: Bench) -> Iterator[Figure]:
    model, lengths = bench.model(), [bench.long * row // 8 for row in range(1, 9)]
    theirs, ours = (Generation(bench, model, lengths, it) for it in (False, True))
    step, their_step = in_turn(1, ours.step_ms, theirs.step_ms)
    yield Figure("ours, ms of a padded step", step)
    yield Figure("padded decode, over transformers", their_step / step, 1.5)


def short_context(bench: Bench) -> Iterator[Figure]:
    (step,) = in_turn(3, Generation(bench, bench.model(), [bench.short], True).step_ms)
    yield Figure("ours, tokens/s", 1e3 / step, 900)


def measure(name: str, options: argparse.Namespace) -> Iterator[Figure]:
    bench = Bench(name, options)
    yield from bench.export(bench.long if name == "llama-3-8b" else bench.short)
    races = {"llama-3-8b": [one_sequence, padded_batch], "llama-3.2-1b": [short_context]}
    for race in races.get(name, []):
        yield from race(bench)
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()  # The next model needs the room.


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
        for figure in measure(name, options):
            is_met = figure.value >= figure.least
            has_missed |= not is_met
            goal = f"{'meets' if is_met else 'MISSES'} {figure.least:g}" if figure.least else ""
            print(f"{name:<13} {figure.name:<40} {figure.value:>8.2f}  {goal}", flush=True)
    return int(has_missed and not options.rehearsal)


if __name__ == "__main__":
    sys.exit(main())
