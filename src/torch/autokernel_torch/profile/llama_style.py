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
# A pointwise kernel is no different beyond, and its tensors must have under 2^31 elements.
MOST_TIMED_TOKENS = 8192
NORM_FILE = '''"""Between the products of a prefill, for all tokens of a batch."""

import torch
from torch import Tensor
from torch.nn import functional


{function}

def get_inputs(tokens={tokens}):
    weight = torch.nn.Parameter(1 + torch.randn({hidden}, dtype={dtype}) / 4, requires_grad=False)
    return torch.randn(tokens, {hidden}, dtype={dtype}), weight, {eps!r}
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

    tokens, own = {"tokens": min(batch * prompt, MOST_TIMED_TOKENS)}, model.parameters
    heads = {"q_heads": model.kv_heads * own["group"], "kv_heads": model.kv_heads}
    options = {name: own[name] for name in ("fp16", "head_dim", "qk_norm")}
    draft.add("prefill-rope", "prefill-rope", shape(tokens | heads, ROPE), parameters=options)
    activation = shape(tokens | {"intermediate": size["intermediate"]}, SWIGLU)
    draft.add("prefill-swiglu", "prefill-swiglu", activation, parameters={"fp16": own["fp16"]})
    draft.files["prefill_norm.py"] = NORM_FILE.format(
        function=inspect.getsource(pointwise.norm),
        dtype=model.embedding.dtype,
        hidden=size["hidden"],
        eps=model.eps,
        tokens=batch * prompt,
    )
    # A drop-in is used only near its timed sizes.
    norms = shape({"tokens": batch * prompt}, NORMS)
    draft.add("prefill-norm", "prefill_norm.py", norms, binding={"prefill": "norm"})
    return draft
