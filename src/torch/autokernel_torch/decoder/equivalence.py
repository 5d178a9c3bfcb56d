"""Checks that a model's own code computes what the kernels do, whatever its classes are called."""

import dataclasses
import inspect
import sys
from typing import Any

import torch
from torch import Tensor, nn

from . import pointwise
from .prefill import Packing, prefill
from .structure import EMBEDDING, HEAD, NORM, Structure, Unsupported, layer_paths, structure_of

HIDDEN, INTERMEDIATE, KV_HEADS, LOGITS, TOKENS = 24, 40, 2, 64, 8
# The model's norms round to fp32.
MOST_DIFFERENCE = 1e-4
EXACT_ATTENTIONS = ("eager", "sdpa", "flex_attention", *(f"flash_attention_{n}" for n in "234"))
# Our loop stands for these. Prompt tuning, for one, adds its tokens in the first.
LOOP_METHODS = (
    "prepare_inputs_for_generation",
    "_prefill",
    "_sample",
    "_update_model_kwargs_for_generation",
)


def _has_other_forward(module: nn.Module) -> bool:
    if (own := vars(module).get("forward")) is None:
        return False
    own = getattr(own, "_torchdynamo_orig_callable", own)
    return getattr(own, "__func__", own) is not type(module).forward


def _has_hook(module: nn.Module) -> bool:
    if not module._forward_hooks and not module._forward_pre_hooks:
        return False
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    # Those of transformers stay once hidden states have been asked for, and are idle otherwise.
    homes = {getattr(inspect.getmodule(hook), "__name__", "") for hook in hooks}
    return bool(homes - {"transformers.utils.output_capturing"})


def _factors(holder: Any) -> dict[str, float]:
    return {name: value for name, value in vars(holder).items() if type(value) is float}


def _drops_out(module: nn.Module, factors: dict[str, float]) -> bool:
    return module.training and any(
        rate for name, rate in factors.items() if name == "p" or "dropout" in name
    )


def _library_code(model: Any) -> list[Any]:
    """The functions of transformers that people replace."""
    import transformers  # A Python file's model is profiled without it.

    attention = model.config._attn_implementation
    if attention not in EXACT_ATTENTIONS:
        raise Unsupported(f"its attention is {attention}")
    loop = [getattr(transformers.GenerationMixin, name, None) for name in LOOP_METHODS]
    for name, usual in zip(LOOP_METHODS, loop):
        if getattr(getattr(model, name, None), "__func__", None) is not usual:
            raise Unsupported(f"it has a {name}() of its own")
    homes = [it.__module__ for it in type(model).__mro__]
    files = [vars(sys.modules[it]) for it in homes if it.startswith("transformers.models.")]
    helpers = [it for file in files for it in file.values() if callable(it)]
    attentions = map(transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS.get, EXACT_ATTENTIONS)
    return [*attentions, *loop, *helpers]


def fingerprint(model: Any) -> list[Any]:
    """Equal for as long as a check holds. Raises Unsupported for what the kernels would pass over."""
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        raise Unsupported("all modules have a hook")
    is_causal = getattr(model.config, "is_causal", True)
    found = [is_causal, _factors(model.config), *_library_code(model)]
    for path, module in model.named_modules():
        if _has_hook(module) or _has_other_forward(module):
            raise Unsupported(f"{path or 'the model'} has a hook, or another forward")
        factors = _factors(module)
        if _drops_out(module, factors):
            raise Unsupported("its dropout is on: call eval()")
        found.append((type(module).forward, factors, list(module._buffers)))
    return found


def _narrow_weights(model: Any, real: Structure) -> dict[str, Tensor]:
    """Random, so that every term shows, and narrow, which the modules do not notice."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        values = torch.randn(shape, generator=generator, dtype=torch.float64)
        return values / shape[1] ** 0.5 if len(shape) == 2 else 1 + values / 2

    kv = KV_HEADS * real.head_dim
    q = kv * len(real.layers[0]["q_weight"]) // len(real.layers[0]["k_weight"])
    shapes: dict[str, tuple[int, ...]] = {"o_weight": (HIDDEN, q)}
    for name, width in ("q", q), ("k", kv), ("v", kv):
        shapes |= {f"{name}_weight": (width, HIDDEN), f"{name}_bias": (width,)}
        shapes[f"{name}_norm"] = (real.head_dim,)
    shapes |= dict.fromkeys(("attention_norm", "mlp_norm"), (HIDDEN,))
    shapes |= dict.fromkeys(("gate_weight", "up_weight"), (INTERMEDIATE, HIDDEN))
    shapes["down_weight"] = HIDDEN, INTERMEDIATE
    values = draw(len(real.embedding) + HIDDEN) - 1
    values[: TOKENS + HIDDEN] *= real.eps**0.5  # In the first tokens' rows, epsilon counts.
    rows = values.unfold(0, HIDDEN, 1)  # They overlap, and so take no memory.
    # Logits are so large that a cap on them counts.
    weights = {EMBEDDING: rows, NORM: draw(HIDDEN), HEAD: 8 * draw(LOGITS, HIDDEN)}
    for layer in layer_paths(dict(model.named_parameters()), len(real.layers)):
        weights |= {path: draw(*shapes[name]) for name, path in layer.items()}
    return weights


def _difference(model: Any, real: Structure) -> float:
    weights = _narrow_weights(model, real)
    buffers = {name: buffer.cpu() for name, buffer in model.named_buffers()}
    length = min([TOKENS, *filter(None, real.windows)])
    ids = torch.arange(-length, length).view(2, length) % len(real.embedding)
    # Some models scale their queries only far into a sequence.
    starts = torch.tensor([[0], [model.config.max_position_embeddings - length]])
    positions = starts + torch.arange(length)
    arguments = {"position_ids": positions, "use_cache": False, "return_dict": True}
    theirs = torch.func.functional_call(model, weights | buffers, ids, arguments, tie_weights=False)
    own = {name: buffer.cpu() for name, buffer in real.rotary.named_buffers()}
    narrow = dataclasses.replace(
        structure_of(model, weights),
        rotary=lambda *args: torch.func.functional_call(real.rotary, own, args),
    )
    packing = Packing([0, 0], length)
    x = prefill(narrow, pointwise, packing, ids, positions, [()] * len(narrow.layers))
    ours = pointwise.norm(x, narrow.norm, narrow.eps) @ narrow.head.T
    return float((theirs.logits[:, -1] - ours).norm() / ours.norm())


@torch.no_grad()
def checked_structure(model: Any) -> Structure:
    """Runs the model's modules on other weights, on the CPU. Raises Unsupported."""
    real = structure_of(model)
    fingerprint(model)
    attention = model.config._attn_implementation
    model.config._attn_implementation = "sdpa"
    compiled = vars(model).pop("forward", None)
    try:
        with torch.device("cpu"):
            difference = _difference(model, real)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise Unsupported(f"its code cannot be compared with the kernels' ({error})") from error
    finally:
        model.config._attn_implementation = attention
        vars(model).update({"forward": compiled} if compiled else {})
    if not difference <= MOST_DIFFERENCE:
        raise Unsupported(f"its logits differ from a Llama-style model's by {difference:.2%}")
    return real
