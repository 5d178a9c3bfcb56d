"""One call of transformers' sampling loop: its prompt, and the cache that it came with."""

from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from .steps import Steps
from .structure import Structure, Unsupported

# Later versions of transformers use the first.
CACHE_NAMES = ("cache", "past_key_values")
KNOWN_ARGUMENTS = {"attention_mask", "position_ids", "inputs_embeds", "use_cache", *CACHE_NAMES}
# The loop is handed them, and they change no token.
IDLE_ARGUMENTS = {"logits_to_keep", "tokenizer"}
PLAIN_CACHES = (cache_utils.DynamicCache, cache_utils.StaticCache)
PLAIN_LAYERS = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.StaticLayer,
    cache_utils.StaticSlidingWindowLayer,
)


def _paddings(mask: Tensor | None, batch: int, length: int) -> list[int]:
    if mask is None:
        return [0] * batch
    if mask.shape != (batch, length):
        raise Unsupported("the attention mask does not have the prompt's shape")
    seen = mask.cpu() != 0
    if not seen[:, -1].all() or (seen[:, :-1] & ~seen[:, 1:]).any():
        raise Unsupported("the padding is not all on the left")
    return (~seen).sum(1).tolist()


class Request:
    """Raises Unsupported, and then has changed nothing."""

    def __init__(
        self, model: Structure, ids: Tensor, end: int | None, config: Any, arguments: dict[str, Any]
    ) -> None:
        self.ids, self.config, self.arguments = ids, config, arguments
        given = {name: value for name, value in arguments.items() if value is not None}
        if config.output_attentions or config.output_hidden_states:
            raise Unsupported("attentions or hidden states were asked for")
        if others := given.keys() - KNOWN_ARGUMENTS - IDLE_ARGUMENTS:
            raise Unsupported(f"{min(others)} was given")
        if config.is_assistant or end is None or torch.is_autocast_enabled(ids.device.type):
            raise Unsupported("it drafts for another model, has no longest length, or autocasts")
        if ids.device != model.embedding.device:
            raise Unsupported("the prompt is on another device")
        self._take_cache(given)
        self.batch, self.length = given.get("inputs_embeds", ids).shape[:2]
        self.paddings = _paddings(given.get("attention_mask"), self.batch, self.length)
        self.positions = given.get("position_ids", ids[:0])
        self.stored = int(self.cache.get_seq_length())
        if self.positions.shape[1:] != (self.length,) or self.stored >= self.length:
            raise Unsupported("the positions or the cache do not fit the prompt")
        if len(self.positions) not in (1, self.batch):
            raise Unsupported("the positions do not fit the batch")
        self.positions = self.positions.expand(self.batch, -1)
        if not all(0 <= position < self.length for position in self.positions[:, -1].tolist()):
            raise Unsupported("the positions go past the prompt's length")
        # The last token needs no slot.
        self.longest = self.length + max(end - ids.shape[1] - 1, 0)
        self._require_windows(model.windows)
        self.is_plain_prompt = (
            self.stored == 0
            and "inputs_embeds" not in given
            and config.prefill_chunk_size is None
            and all(self.length <= window for window in model.windows if window)
        )

    def _take_cache(self, given: dict[str, Any]) -> None:
        self.cache_name = next((name for name in CACHE_NAMES if name in given), "")
        if not self.cache_name or not given.get("use_cache"):
            raise Unsupported("use_cache is off")
        self.cache = given[self.cache_name]
        is_plain = type(self.cache) in PLAIN_CACHES and not self.cache.offloading
        if not is_plain or any(type(layer) not in PLAIN_LAYERS for layer in self.cache.layers):
            raise Unsupported("the cache is quantized, offloaded or of another kind")
        self.is_cache_users = getattr(self.cache, "_is_user_defined", False)
        self.is_cache_wanted = self.is_cache_users or self.config.return_dict_in_generate

    def _require_windows(self, windows: list[int | None]) -> None:
        """Some models mask nothing, and have a window only as far as their cache drops keys."""
        slides = [layer.is_sliding for layer in self.cache.layers] or [False] * len(windows)
        for window, does_slide in zip(windows, slides):
            if does_slide != bool(window) and self.longest > (window or 0):
                raise Unsupported("the cache does not have the model's sliding windows")

    def copy_cache_to(self, steps: Steps) -> None:
        """After the model's own prefill. A sliding layer holds only the last keys."""
        for layer, cache in zip(self.cache.layers, steps.caches, strict=True):
            held = min(layer.keys.shape[2], self.length)
            for ours, theirs in zip(cache, (layer.keys, layer.values)):
                ours[:, :, self.length - held : self.length] = theirs[:, :, :held]
        self.stored = self.length
        if not self.is_cache_wanted:
            self.cache.layers.clear()

    def update_cache(self, steps: Steps, length: int) -> None:
        """Leaves it as the model's own loop would, if anyone can see it."""
        if not self.is_cache_wanted or length == self.stored:
            return
        first, self.stored = self.stored, length
        slots = torch.arange(first, length, device=steps.device)
        is_padding = (slots < slots.new_tensor(self.paddings)[:, None])[:, None, :, None]
        for index, cache in enumerate(steps.caches):
            # The slots of padding were never written, and a mask does not hide a NaN.
            new = [it[:, :, first:length].masked_fill(is_padding, 0) for it in cache]
            self.cache.update(*new, index)
