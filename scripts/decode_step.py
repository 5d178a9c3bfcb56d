#!/usr/bin/env python3
"""Times a decode step of a transformers model with SDPA, and with an export of paged-attn.

The model has random weights, and by default Llama-3-8B's shape, which needs 24 GB. The time is that
in which the GPU is busy, so Python's share does not count. Exits with 1 if the kernel did not take
every call, or the logits disagree.
"""

from __future__ import annotations

import argparse
import importlib
import sys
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
TOLERANCE = 0.1  # Of the logits' norm. Rounding grows to about 0.05 through 32 random layers.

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


def busy_ms(profile: Any, device_type: str) -> float:
    """A kernel that starts early overlaps the one that it waits for, so spans are not added."""
    spans = sorted(
        (e.time_range.start, e.time_range.end)
        for e in profile.events()
        # An annotation, such as of a compiled region, spans the idle time too.
        if e.device_type.name == device_type and not e.is_user_annotation
    )
    if not spans:
        fail("PyTorch's profiler saw no kernel. Close any other profiler, since CUPTI serves one.")
    total = reached = 0.0
    for start, end in spans:
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total / 1e3


@torch.no_grad()
def time_step(model: Any, call: Any, cache: Any, lengths: list[int]) -> tuple[float, torch.Tensor]:
    """The mean time in ms, and the last step's logits."""
    keys = torch.tensor(lengths, device=model.device)[:, None]
    columns = torch.arange(max(lengths) + WARM_UP_STEPS + TIMED_STEPS, device=model.device)
    mask = columns >= max(lengths) - keys
    device_type = model.device.type.upper()

    def take(steps: range) -> torch.Tensor:
        for step in steps:
            # A static cache's mask keeps its size, so that nothing is compiled again.
            seen = mask if cache.is_compileable else mask[:, : max(lengths) + step + 1]
            logits = call(keys % 61, seen, position_ids=keys + step, past_key_values=cache).logits
        getattr(torch, model.device.type).synchronize()
        return logits

    take(range(WARM_UP_STEPS))
    activities = [getattr(torch.profiler.ProfilerActivity, device_type)]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        logits = take(range(WARM_UP_STEPS, WARM_UP_STEPS + TIMED_STEPS))
    return busy_ms(profile, device_type) / TIMED_STEPS, logits.float()


def compare(model: Any, kernel: Any, ours: str, case: str, compiles: bool) -> bool:
    """Prints the case's row, and returns whether the logits agree."""
    is_static, lengths = CASES[case]

    def time_with(implementation: str) -> tuple[float, torch.Tensor]:
        model.set_attn_implementation(implementation)
        call = torch.compile(model, fullgraph=True) if compiles and is_static else model
        return time_step(model, call, filled_cache(model, kernel, is_static, lengths), lengths)

    (sdpa_ms, expected), (ms, logits) = time_with("sdpa"), time_with(ours)
    difference = float((logits - expected).norm() / expected.norm())
    row = f"| {case} | {sdpa_ms:.2f} | {ms:.2f} | {ms / sdpa_ms:.2f} | {difference:.1%} |"
    print(row, flush=True)
    return difference <= TOLERANCE


def read_config(path: Path | None, kernel: Any) -> Any:
    if path and not path.exists():
        fail(f"there is no {path}. Name the model's config.json.")
    config = (
        transformers.AutoConfig.from_pretrained(path).get_text_config()
        if path
        else transformers.LlamaConfig(**LLAMA_3_8B)
    )
    q_heads = config.num_attention_heads
    kv_heads = getattr(config, "num_key_value_heads", None) or q_heads
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // q_heads
    if (q_heads, kv_heads, head_dim) != (kernel.Q_HEADS, kernel.KV_HEADS, kernel.HEAD_DIM):
        fail(
            f"the model has {q_heads}/{kv_heads} heads of size {head_dim}, and the export "
            f"{kernel.Q_HEADS}/{kernel.KV_HEADS} of size {kernel.HEAD_DIM}. Give both the same "
            "--model-config."
        )
    return config


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exported", type=Path, help="an export of paged-attn, built or not")
    parser.add_argument(
        "--model-config", type=Path, metavar="FILE", help="a Hugging Face config.json"
    )
    parser.add_argument("--compile", action="store_true", help="compile the static cache's step")
    arguments = parser.parse_args()
    card_path = arguments.exported / "card.json"
    if not card_path.is_file() or '"paged-attn"' not in card_path.read_text(encoding="utf-8"):
        fail(f"{arguments.exported} is no export of paged-attn. Make one with `autokernel export`.")
    kernel, card = import_export(arguments.exported)
    ours = importlib.import_module(f"{card['name']}.hf").register()
    device = importlib.import_module(f"{card['name']}._built").DEVICE_TYPE
    config = read_config(arguments.model_config, kernel)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=kernel.DTYPE).eval()

    print("| Step | SDPA, ms | Ours, ms | Share | Logits differ by |\n|---|--:|--:|--:|--:|")
    agreements = [compare(model, kernel, ours, case, arguments.compile) for case in CASES]
    print(f"\n{kernel.usage()}")
    calls, fallbacks = kernel.usage()
    return 0 if all(agreements) and calls and not fallbacks else 1


if __name__ == "__main__":
    sys.exit(main())
