#!/usr/bin/env python3
"""Times a decode step of a transformers model with SDPA, and with an export of paged-attn.

The model has random weights, and by default Llama-3-8B's shape, which needs 24 GB. The time is that
in which the GPU is busy, so Python's share does not count. Exits with 1 if a call fell back or the
logits disagree.
"""

from __future__ import annotations

import argparse
import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peers.tools import fail, import_export

try:
    import torch
    import transformers
except ImportError:
    fail("PyTorch and transformers are needed: pip install torch transformers")

LLAMA_3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 32768,
}
WARM_UP_STEPS, TIMED_STEPS = 3, 5
TOLERANCE = 0.1  # Of the logits' norm. Rounding grows through many random layers.

# Whether the cache is static, and each sequence's keys.
CASES = {
    "static cache, 16K keys": (True, [16384]),
    "padded batch of 8, 512 to 4,096 keys": (False, list(range(512, 4097, 512))),
}


def filled_cache(model: Any, kernel: Any, is_static: bool, lengths: list[int]) -> Any:
    room = max(lengths) + WARM_UP_STEPS + TIMED_STEPS
    if is_static:
        cache = transformers.StaticCache(config=model.config, max_cache_len=room)
    else:
        cache = transformers.DynamicCache(config=model.config)
    torch.manual_seed(1)
    shape = (2, len(lengths), kernel.KV_HEADS, max(lengths), kernel.HEAD_DIM)
    for layer in range(model.config.num_hidden_layers):
        cache.update(*torch.randn(shape, dtype=model.dtype, device=model.device), layer)
    return cache


@dataclass
class Recording:
    profile: Any  # Of all timed steps.
    device_type: str
    logits: torch.Tensor  # Of the last.

    def step_ms(self) -> float:
        """A kernel that starts early overlaps the one that it waits for, so spans are not added."""
        spans = sorted(
            (e.time_range.start, e.time_range.end)
            for e in self.profile.events()
            if e.device_type.name == self.device_type
        )
        total = reached = 0.0
        for start, end in spans:
            total += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return total / TIMED_STEPS / 1e3


@torch.no_grad()
def record_steps(model: Any, call: Any, cache: Any, lengths: list[int]) -> Recording:
    keys = torch.tensor(lengths, device=model.device)[:, None]
    columns = torch.arange(max(lengths) + WARM_UP_STEPS + TIMED_STEPS, device=model.device)
    mask = columns >= max(lengths) - keys

    def take(step: int) -> torch.Tensor:
        # A static cache's mask keeps its size, so that nothing is compiled again.
        seen = mask if cache.is_compileable else mask[:, : max(lengths) + step + 1]
        arguments = {"input_ids": keys % 61, "attention_mask": seen, "position_ids": keys + step}
        return call(**arguments, past_key_values=cache).logits.cpu()

    for step in range(WARM_UP_STEPS):
        take(step)
    activity = getattr(torch.profiler.ProfilerActivity, model.device.type.upper())
    with torch.profiler.profile(activities=[activity]) as profile:
        logits = [take(WARM_UP_STEPS + step) for step in range(TIMED_STEPS)]
    return Recording(profile, model.device.type.upper(), logits[-1].float())


def record_cases(model: Any, kernel: Any, ours: str, compiles: bool) -> dict[str, list[Recording]]:
    """For each case, SDPA's steps and then ours."""
    recordings: dict[str, list[Recording]] = {case: [] for case in CASES}
    for implementation in "sdpa", ours:
        model.set_attn_implementation(implementation)
        for case, (is_static, lengths) in CASES.items():
            call = torch.compile(model, fullgraph=True) if compiles and is_static else model
            cache = filled_cache(model, kernel, is_static, lengths)
            recordings[case].append(record_steps(model, call, cache, lengths))
    return recordings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exported", type=Path, help="an export of paged-attn, built or not")
    parser.add_argument("--model-config", metavar="FILE", help="a Hugging Face config.json")
    parser.add_argument("--compile", action="store_true", help="the step with the static cache")
    arguments = parser.parse_args()
    card_path = arguments.exported / "card.json"
    if not card_path.is_file() or '"paged-attn"' not in card_path.read_text(encoding="utf-8"):
        fail(f"{arguments.exported} is no export of paged-attn. Make one with `autokernel export`.")
    kernel, card = import_export(arguments.exported)
    ours = importlib.import_module(f"{card['name']}.hf").register()
    device = importlib.import_module(f"{card['name']}._built").DEVICE_TYPE
    if arguments.model_config:
        config = transformers.AutoConfig.from_pretrained(arguments.model_config)
    else:
        config = transformers.LlamaConfig(**LLAMA_3_8B)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=kernel.DTYPE).eval()

    print("| Step | SDPA, ms | Ours, ms | Share | Logits differ by |\n|---|--:|--:|--:|--:|")
    agrees = True
    for case, (sdpa, own) in record_cases(model, kernel, ours, arguments.compile).items():
        difference = float((own.logits - sdpa.logits).norm() / sdpa.logits.norm())
        agrees &= difference <= TOLERANCE
        sdpa_ms, ms = sdpa.step_ms(), own.step_ms()
        print(f"| {case} | {sdpa_ms:.2f} | {ms:.2f} | {ms / sdpa_ms:.2f} | {difference:.1%} |")
    print(f"\n{kernel.usage()}")
    return 0 if agrees and not kernel.usage().fallbacks else 1


if __name__ == "__main__":
    sys.exit(main())
