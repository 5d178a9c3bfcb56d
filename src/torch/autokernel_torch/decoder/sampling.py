"""Chooses tokens as transformers does, but queues each step before it reads the last one's token."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import generation

from .request import Request
from .steps import Steps, capacity_for

ARGMAX_WIDTH = 256
# They need only the tokens. A criterion that runs on the GPU has to wait for the queued step.
HOST_CRITERIA = (
    generation.EosTokenCriteria,
    generation.MaxLengthCriteria,
    generation.MaxTimeCriteria,
    generation.StopStringCriteria,
)


def _send_to_host(tokens: Tensor) -> Callable[[], Tensor]:
    """The result waits for this copy, and not for what is queued after it."""
    if not tokens.is_cuda:
        return lambda: tokens
    copy = tokens.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream().record_event()

    def receive() -> Tensor:
        copied.synchronize()
        return copy.clone()  # Out of pinned memory, since a streamer may keep it.

    return receive


def _argmax(scores: Tensor) -> Tensor:
    """In two steps, since PyTorch gives a row to one block: 29 us for Llama's on an H100."""
    width = math.gcd(scores.shape[1], ARGMAX_WIDTH)
    values, columns = scores.unflatten(1, (-1, width)).max(-1)
    best = values.argmax(-1, keepdim=True)
    return columns.gather(1, best).add_(best, alpha=width).squeeze(1)


def _calls_back(processors: Any, criteria: Any, streamer: Any) -> bool:
    """Whether the user's code runs between the steps."""
    packages = {type(it).__module__.partition(".")[0] for it in (*processors, *criteria)}
    return streamer is not None or bool(packages - {"transformers"})


def sample(
    request: Request, steps: Steps, logits: Tensor, processors: Any, criteria: Any, streamer: Any
) -> Any:
    """From the prompt's last logits on. Returns what generate() does."""
    config, ids = request.config, request.ids
    wants_all = config.return_dict_in_generate
    all_scores: Any = () if wants_all and config.output_scores else None
    all_logits: Any = () if wants_all and config.output_logits else None
    pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
    stops_on_host = all(type(criterion) in HOST_CRITERIA for criterion in criteria)
    host_ids = ids.cpu()
    has_ended = torch.zeros(len(ids), dtype=torch.bool, device="cpu")
    is_padded = None
    is_cache_watched = request.is_cache_users and _calls_back(processors, criteria, streamer)
    length = steps.length
    try:
        while True:
            length = steps.length
            if is_cache_watched:
                request.update_cache(steps, length)
            raw = logits.to(torch.float32, copy=True)
            scores = processors(ids, raw)
            if all_scores is not None:
                all_scores += (scores,)
            if all_logits is not None:
                all_logits += (raw,)
            if config.do_sample:
                tokens = torch.multinomial(scores.softmax(-1), 1).squeeze(1)
            else:
                tokens = _argmax(scores)
            if is_padded is not None:
                tokens = torch.where(is_padded, config._pad_token_tensor, tokens)
            ids = torch.cat([ids, tokens[:, None]], -1)

            receive = _send_to_host(tokens)
            if length < request.longest:
                if length == steps.capacity:
                    steps.reserve(capacity_for(length, request.longest))
                logits = steps.advance(tokens)
            host_tokens = receive()
            host_ids = torch.cat([host_ids, host_tokens[:, None]], -1)
            ending = criteria(host_ids if stops_on_host else ids, all_scores).cpu() & ~has_ended
            if streamer is not None:
                streamer.put(host_tokens)
            has_ended |= ending
            if has_ended.all():
                break
            if pads and ending.any():
                is_padded = has_ended.to(ids.device)
    finally:
        request.update_cache(steps, length)

    if streamer is not None:
        streamer.end()
    if not wants_all:
        return ids
    return generation.GenerateDecoderOnlyOutput(
        sequences=ids, scores=all_scores, logits=all_logits, **{request.cache_name: request.cache}
    )
