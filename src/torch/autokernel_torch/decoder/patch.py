"""Puts the kernels behind a model's generate(), and takes them out again."""

import functools
import logging
import threading
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, MaxLengthCriteria

from ..overrides import override, restore
from .equivalence import checked_structure, fingerprint
from .kernels import Kernels
from .prefill import Packing, prefill
from .request import Request
from .sampling import sample
from .steps import Steps, capacity_for, identity_of
from .structure import Structure, Unsupported, structure_of

# A cache that is this many times too long is given back.
MOST_SPARE_CAPACITY = 4

_log = logging.getLogger(__package__)


class _Patch:
    """What is kept of one model between calls. It must not refer to the model itself."""

    def __init__(self, model: Any, kernels: Kernels) -> None:
        kernels.require_parameters(checked_structure(model))
        self.kernels = kernels
        self.checked = fingerprint(model)
        self.in_use = threading.Lock()
        self.steps: Steps | None = None
        self.last_call = "generate() has not been called"
        self.reasons_told: set[str] = set()

    def _steps_for(self, model: Structure, request: Request) -> Steps:
        capacity = capacity_for(request.length, request.longest)
        steps, self.steps = self.steps, None
        if not (
            steps is not None
            and steps.device.type == "cuda"  # A rehearsal's hold copies of weights.
            and steps.identity == identity_of(model, request.batch)
            and capacity <= steps.capacity <= MOST_SPARE_CAPACITY * capacity
        ):
            del steps  # Its memory is needed.
            try:
                steps = Steps(model, self.kernels, request.batch)
                steps.reserve(capacity)
            except (RuntimeError, ValueError) as error:  # Such as no memory, or another GPU.
                raise Unsupported(str(error).split(". ")[0].rstrip(".")) from None
        steps.model = model
        self.steps = steps
        return steps

    def admit(
        self, model: Any, ids: Tensor, end: int | None, config: Any, arguments: dict[str, Any]
    ) -> tuple[Request, Steps]:
        """Raises Unsupported, and then has changed nothing of the caller's."""
        if fingerprint(model) != self.checked:
            raise Unsupported("its modules or settings have changed since apply()")
        structure = structure_of(model)
        request = Request(structure, ids, end, config, arguments)
        self.kernels.require(structure, request.batch, capacity_for(*[request.longest] * 2))
        return request, self._steps_for(structure, request)

    def first_logits(self, model: Any, request: Request, steps: Steps) -> Tensor:
        if request.is_plain_prompt:
            packing = Packing(request.paddings, request.length)
            prompt = request.ids, request.positions
            with packing.backends():
                last = prefill(steps.model, self.kernels.pointwise, packing, *prompt, steps.caches)
            logits = steps.logits_of(last)
        else:
            logits = model._prefill(request.ids, request.config, request.arguments).logits[:, -1]
            request.copy_cache_to(steps)
        # Only now, so that the GPU has work meanwhile.
        steps.begin(request.length, request.paddings, request.positions[:, -1])
        return logits


_patches: weakref.WeakKeyDictionary[nn.Module, _Patch] = weakref.WeakKeyDictionary()


def _sample(
    twin: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    synced_gpus: bool = False,
    streamer: Any = None,
    **arguments: Any,
) -> Any:
    model, patch = twin.twin_of
    reason = "another generate() is under way, or several GPUs keep in step"
    if not synced_gpus and patch.in_use.acquire(blocking=False):
        try:
            # A subclass need not stop at its max_length.
            ends = [it.max_length for it in stopping_criteria if type(it) is MaxLengthCriteria]
            end = min(ends, default=None)
            request, steps = patch.admit(model, input_ids, end, generation_config, arguments)
        except Unsupported as error:
            reason = str(error)
        else:
            patch.last_call = "the kernels"
            with patch.kernels.layer.made_current(steps.device.index):
                try:
                    logits = patch.first_logits(model, request, steps)
                    return sample(
                        request, steps, logits, logits_processor, stopping_criteria, streamer
                    )
                finally:
                    # A step may still be queued, and the next call may come on another stream.
                    if steps.device.type == "cuda":
                        torch.cuda.current_stream().synchronize()
        finally:
            patch.in_use.release()
    patch.last_call = f"the model's own code, since {reason}"
    if reason not in patch.reasons_told:
        patch.reasons_told.add(reason)
        _log.warning("generate() takes %s.", patch.last_call)
    usual = input_ids, logits_processor, stopping_criteria, generation_config, synced_gpus, streamer
    return model._sample(*usual, **arguments)


@functools.cache
def _twin_class(kind: type) -> type:
    members = {"_sample": _sample, "__slots__": ("twin_of",), "__module__": kind.__module__}
    return type(kind.__name__, (kind,), members)


@functools.wraps(GenerationMixin.generate)
def _generate(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    patch = _patches.get(model)
    if patch is None:  # It is a copy of a patched model.
        return type(model).generate(model, *args, **kwargs)
    patch.last_call = "the model's own code, since it was no greedy search or sampling"
    # transformers looks its loop up on the class. A twin has the model's attributes and our loop.
    kind: Any = type(model)
    twin: Any = object.__new__(_twin_class(kind))
    object.__setattr__(twin, "__dict__", vars(model))
    twin.twin_of = model, patch
    return kind.generate(twin, *args, **kwargs)


def apply(root: nn.Module, kernels: Kernels) -> list[str]:
    """Returns the names of the models that now generate with the kernels."""
    undo(root)
    applied = []
    for path, model in root.named_modules():
        if not isinstance(model, GenerationMixin):
            continue
        try:
            if getattr(model.generate, "__func__", None) is not type(model).generate:
                raise Unsupported("it has a generate() of its own")
            _patches[model] = _Patch(model, kernels)
        except Unsupported as error:
            _log.warning("%s keeps its own generate(), since %s.", type(model).__name__, error)
            continue
        override(model, "generate", _generate)
        applied.append(path)
    return applied


def undo(root: nn.Module) -> None:
    for model in root.modules():
        _patches.pop(model, None)
        if getattr(vars(model).get("generate"), "__func__", None) is _generate:
            restore(model, "generate")


def last_generation(root: nn.Module) -> str | None:
    """None if no model in `root` is patched."""
    return next((_patches[model].last_call for model in root.modules() if model in _patches), None)
