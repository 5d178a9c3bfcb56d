"""Runs a model in higher precision, in little more memory than it has anyway."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ._parts import PLAN

MOST_SCORES = 1 << 26
VOCABULARY_TABLES = ("model.embed_tokens", "lm_head")


def _floats(modules: Iterable[nn.Module]) -> list[Tensor]:
    tensors = [it for own in modules for it in (*own.parameters(False), *own.buffers(False))]
    return [it for it in tensors if it.is_floating_point() and it.element_size() > 1]


@contextlib.contextmanager
def _widened(tensors: list[Tensor], dtype: torch.dtype) -> Iterator[None]:
    originals = [tensor.data for tensor in tensors]
    try:
        for tensor in tensors:
            tensor.data = tensor.data.to(dtype)
        yield
    finally:
        for tensor, original in zip(tensors, originals):
            tensor.data = original


def _attend_by_head(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *args: Any, **kwargs: Any
) -> Tensor:
    tensors = query, key, value, attn_mask
    is_plain = query.dim() == 4 and not query.is_nested
    if not is_plain or query.shape[:-1].numel() * key.shape[-2] <= MOST_SCORES:
        return scaled_dot_product_attention(*tensors, *args, **kwargs)
    heads = query.shape[1]

    def part(tensor: Any, head: int) -> Any:
        is_shared = tensor is None or tensor.dim() < 3
        return tensor if is_shared else tensor.narrow(-3, head * tensor.shape[-3] // heads, 1)

    parts = ([part(tensor, head) for tensor in tensors] for head in range(heads))
    return torch.cat([scaled_dot_product_attention(*it, *args, **kwargs) for it in parts], 1)


class _AttentionByHead(TorchFunctionMode):
    """A GPU has no fused attention for fp64, or for grouped heads in fp32, and so stores all scores."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_attention = func is nn.functional.scaled_dot_product_attention
        return (_attend_by_head if is_attention else func)(*args, **(kwargs or {}))


@contextlib.contextmanager
def in_higher_precision(model: nn.Module) -> Iterator[None]:
    """A layer is widened only while it runs, so that no second copy of the model has to fit."""
    is_narrow = any(tensor.element_size() == 2 for tensor in _floats(model.modules()))
    dtype = torch.float32 if is_narrow else torch.float64
    layers = [it for own in model.modules() if isinstance(own, nn.ModuleList) for it in own]
    # A list or a dict is never called, and a layer inside another is widened with that.
    layers = [it for it in layers if type(it).forward is not nn.Module.forward]
    if PLAN["model"]["details"].get("is_llama_style"):  # Others may use these without a call.
        layers += [it for path, it in model.named_modules() if path in VOCABULARY_TABLES]
    inside = {part for layer in layers for part in layer.modules()}
    running: list[contextlib.ExitStack] = []

    def enter(layer: nn.Module, _: Any) -> None:
        running.append(contextlib.ExitStack())
        running[-1].enter_context(_widened(_floats(layer.modules()), dtype))

    def widen(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    def widen_inputs(_: nn.Module, args: Any, kwargs: Any) -> Any:
        return tree_map_only(Tensor, widen, (args, kwargs))

    with contextlib.ExitStack() as stack:
        # What PyTorch has cached by then would leave the kernels no room to load.
        stack.callback(torch.cuda.empty_cache)
        stack.enter_context(_AttentionByHead())
        stack.enter_context(_widened(_floats(set(model.modules()) - inside), dtype))
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        # Not every input comes through the root: generate() calls an encoder itself.
        for module in {model, *(it for it in model.modules() if not it._modules and _floats([it]))}:
            stack.enter_context(module.register_forward_pre_hook(widen_inputs, with_kwargs=True))
        for layer in set(layers):
            stack.enter_context(layer.register_forward_pre_hook(enter))
            stack.enter_context(
                layer.register_forward_hook(lambda *_: running.pop().close(), always_call=True)
            )
        yield
