"""The plan of a model that decoder-layer computes."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import torch

from ..decoder import pointwise
from ..decoder.equivalence import checked_structure
from ..decoder.structure import Structure, Unsupported
from .account import Account, Draft, parts_by
from .trace import Call, Operator

PREFILL, DECODE = 0, 1
LAYERS, HEAD = "decoder layers", "final norm and output head"
NORMS, ROPE, SWIGLU = "norms", "RoPE and the cache's append", "activation"
PRODUCTS, ATTENTION = "products", "attention"
RESIDUALS, REST = "residuals", "embedding, mask and sampling"
REASONS = {
    PRODUCTS: "cuBLAS is near the limit",
    ATTENTION: "PyTorch's own runs a prompt",
    RESIDUALS: "apply() adds them inside the products",
    REST: "little time",
}
FILE_HEAD = '''"""Between the products of a prefill, for all tokens of a batch."""

import torch
from torch import Tensor
from torch.nn import functional
'''


def _require_range(name: str, value: float, rule: Mapping[str, Any]) -> None:
    least, most, step = rule.get("min", 1), rule.get("max", value), rule.get("multiple_of")
    if "values" in rule:
        if value not in rule["values"]:
            raise Unsupported(f"its {name} is {value}, and the kernels take {rule['values']}")
    elif not least <= value <= most or (step and value % step):
        kind = f"a multiple of {step} " if step else ""
        raise Unsupported(f"its {name} is {value}, and not {kind}from {least} to {most}")


def fitting_structure(model: Any, details: Mapping[str, Any], limits: Any) -> Structure:
    """`limits` has the rule of each parameter and size field, by target. Raises Unsupported."""
    structure = checked_structure(model)
    if structure.embedding.dtype == torch.float32:
        raise Unsupported("it is in float32. Try --dtype bfloat16")
    batch, capacity = details["batch"], details["prompt_tokens"] + details["new_tokens"]
    values = {
        "decoder-layer": structure.parameters | structure.layer_size(batch, capacity),
        "output-head": structure.head_size(batch),
    }
    for target, own in values.items():
        for name, value in (own | {"eps": structure.eps}).items():
            _require_range(name, value, limits[target].get(name, {"min": 0}))
    return structure


def _label(operator: Operator) -> tuple[str, Any]:
    path = operator.caller.path
    found = re.fullmatch(r"model\.layers\.(\d+)\.?(.*)", path)
    if not found:
        return HEAD if path in ("model.norm", "lm_head") else REST, 0
    layer, inner = found.groups()
    if operator.phase == DECODE:
        return LAYERS, layer
    if inner.endswith("layernorm"):
        return NORMS, path
    if inner.endswith("_proj"):
        return PRODUCTS, path
    if inner.startswith("self_attn"):
        is_attention = operator.operations or operator.name in ("_softmax", "clone")
        return ATTENTION if is_attention else ROPE, layer
    return SWIGLU if inner else RESIDUALS, layer


def _examples(model: Structure) -> dict[str, tuple[str, list[str]]]:
    """By part: a function of pointwise.py, and its arguments."""
    size = model.layer_size(1, 1)
    dtype, dim, kv_heads = model.embedding.dtype, model.head_dim, model.kv_heads

    def normal(*shape: Any) -> str:
        return f"torch.randn({', '.join(map(str, shape))}, dtype={dtype})"

    def weight(width: int) -> str:
        return f"torch.nn.Parameter(1 + {normal(width)} / 4, requires_grad=False)"

    heads = [normal("tokens", n, dim) for n in (kv_heads * model.parameters["group"], kv_heads)]
    angles = f"torch.outer(torch.arange(tokens), torch.logspace(0, -4, {dim // 2}).repeat(2))"
    rotation = [*heads, *(f"{angles}.{it}().to({dtype})" for it in ("cos", "sin"))]
    normed = "norm_rope", [*rotation, weight(dim), weight(dim), repr(model.eps)]
    return {
        NORMS: (
            "norm",
            [normal("tokens", size["hidden"]), weight(size["hidden"]), repr(model.eps)],
        ),
        ROPE: normed if model.parameters["qk_norm"] else ("rope", rotation),
        SWIGLU: ("swiglu", [normal("tokens", size["intermediate"])] * 2),
    }


def _sources(function: Any) -> list[str]:
    """With those of the functions that it calls before it."""
    called = [vars(pointwise).get(name) for name in function.__code__.co_names]
    earlier = [text for it in called if inspect.isfunction(it) for text in _sources(it)]
    return list(dict.fromkeys([*earlier, inspect.getsource(function)]))


def _target_file(function: str, arguments: list[str], tokens: int) -> str:
    listed = "".join(f"        {argument},\n" for argument in arguments)
    return "\n\n".join(
        [
            FILE_HEAD,
            *_sources(getattr(pointwise, function)),
            f"def get_inputs(tokens={tokens}):\n    return (\n{listed}    )\n",
        ]
    )


def draft_plan(
    model: Structure, outermost: Call, account: Account, details: Mapping[str, Any]
) -> Draft:
    parts = parts_by(_label, outermost.operators)
    draft = Draft(parts=list(parts.values()), has_idle={DECODE})
    for name in REASONS.keys() & parts.keys():
        parts[name].why_untouched = REASONS[name]

    def shape(fields: dict[str, int], name: str, more: float = 0) -> Any:
        pieces = parts[name].pieces
        return [(fields, account.calls(pieces), account.share(pieces) + more)]

    batch, prompt, new = (details[name] for name in ("batch", "prompt_tokens", "new_tokens"))
    size = model.layer_size(batch, prompt + new) | {"keys": prompt + new // 2}
    # The graph that replays the layers takes the gaps away with them.
    layers = shape(size, LAYERS, account.idle_share(DECODE))
    draft.add("decoder-layer", "decoder-layer", layers, parameters=model.parameters)
    head = shape(model.head_size(batch), HEAD)
    draft.add("output-head", "output-head", head, parameters={"fp16": model.parameters["fp16"]})
    for part, (function, arguments) in _examples(model).items():
        file = f"prefill_{function}.py"
        draft.files[file] = _target_file(function, arguments, batch * prompt)
        draft.add(
            file.removesuffix(".py").replace("_", "-"),
            f"{file}:{function}" if function == "norm_rope" else file,  # That one has helpers.
            shape({"tokens": batch * prompt}, part),
            binding={"prefill": function},
        )
    return draft
