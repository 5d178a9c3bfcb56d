"""Finds in a transformers model the tensors that decoder-layer and output-head take."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# By decoder-layer's name for it, where a layer keeps each.
WEIGHTS = {
    "attention_norm": "input_layernorm.weight",
    "mlp_norm": "post_attention_layernorm.weight",
    **{f"{name}_weight": f"self_attn.{name}_proj.weight" for name in "qkvo"},
    **{f"{name}_weight": f"mlp.{name}_proj.weight" for name in ("gate", "up", "down")},
}
BIASES = {f"{name}_bias": f"self_attn.{name}_proj.bias" for name in "qkv"}
HEAD_NORMS = {f"{name}_norm": f"self_attn.{name}_norm.weight" for name in "qk"}
EMBEDDING, NORM, HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"
# The others change their frequencies as a sequence grows.
FIXED_ROPE_TYPES = ("default", "linear", "llama3", "yarn")


class Unsupported(Exception):
    """Its text says why the model's own code is taken."""


@dataclass(frozen=True)
class Structure:
    layers: list[dict[str, Tensor]]
    embedding: Tensor
    norm: Tensor
    head: Tensor
    rotary: Any
    eps: float
    head_dim: int
    windows: list[int | None]  # How many keys each layer sees, if not all.

    @property
    def kv_heads(self) -> int:
        return len(self.layers[0]["k_weight"]) // self.head_dim

    @property
    def parameters(self) -> dict[str, int]:
        """Of decoder-layer."""
        first = self.layers[0]
        if self.embedding.dtype not in (torch.bfloat16, torch.float16):
            raise Unsupported(f"it is in {self.embedding.dtype}, not in bfloat16 or float16")
        return {
            "fp16": int(self.embedding.dtype == torch.float16),
            "head_dim": self.head_dim,
            "group": len(first["q_weight"]) // len(first["k_weight"]),
            "bias": int("q_bias" in first),
            "qk_norm": int("q_norm" in first),
        }

    def layer_size(self, batch: int, capacity: int) -> dict[str, int]:
        intermediate, hidden = self.layers[0]["gate_weight"].shape
        return {
            "batch": batch,
            "hidden": hidden,
            "intermediate": intermediate,
            "kv_heads": self.kv_heads,
            "capacity": capacity,
        }

    def head_size(self, batch: int) -> dict[str, int]:
        return {"batch": batch, "hidden": self.head.shape[1], "vocabulary": len(self.head)}

    def tensors(self) -> list[Tensor]:
        own = [tensor for layer in self.layers for tensor in layer.values()]
        return [self.embedding, self.norm, self.head, *own]


def layer_paths(tensors: Mapping[str, Tensor], count: int) -> list[dict[str, str]]:
    names = dict(WEIGHTS)
    for optional in BIASES, HEAD_NORMS:
        if f"model.layers.0.{next(iter(optional.values()))}" in tensors:
            names |= optional
    return [
        {name: f"model.layers.{i}.{path}" for name, path in names.items()} for i in range(count)
    ]


def _windows(config: Any) -> list[int | None]:
    window = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    if others := set(kinds) - {"full_attention", "sliding_attention"}:
        raise Unsupported(f"it has layers of {min(others)}")
    return [window if kind == "sliding_attention" else None for kind in kinds]


def structure_of(model: Any, tensors: Mapping[str, Tensor] | None = None) -> Structure:
    """It goes by names and shapes; equivalence.py checks the rest. `tensors` replace the model's."""
    modules = dict(model.named_modules(remove_duplicate=False))
    # As named_parameters(), which would take a millisecond more of each call of generate().
    tensors = tensors or {
        f"{path}.{name}".lstrip("."): tensor
        for path, module in modules.items()
        for name, tensor in module._parameters.items()
        if tensor is not None
    }
    config = getattr(model, "config", None)
    paths = layer_paths(tensors, getattr(config, "num_hidden_layers", 1) or 1)
    wanted = {EMBEDDING, NORM, HEAD, *(path for layer in paths for path in layer.values())}
    if missing := wanted - tensors.keys():
        raise Unsupported(f"it has no {min(missing)}")
    if extra := tensors.keys() - wanted:
        raise Unsupported(f"it has {min(extra)}, which the kernels do not read")
    layers = [{name: tensors[path] for name, path in layer.items()} for layer in paths]
    if len({tuple(tensor.shape for tensor in layer.values()) for layer in layers}) > 1:
        raise Unsupported("its layers differ in shape")
    rotary = getattr(model.model, "rotary_emb", None)
    if getattr(rotary, "rope_type", None) not in FIXED_ROPE_TYPES:
        raise Unsupported(f"its RoPE is none of {', '.join(FIXED_ROPE_TYPES)}")
    epsilons = {vars(part).get("variance_epsilon") for part in modules.values()} - {None}
    attentions = [layer.self_attn for layer in model.model.layers]
    if any(getattr(it, "layer_idx", index) != index for index, it in enumerate(attentions)):
        raise Unsupported("its layers are not in the order of their layer_idx")
    head_dim = getattr(attentions[0], "head_dim", None)
    if len(epsilons) != 1 or head_dim is None:
        raise Unsupported("it has no one epsilon and head size")
    if any(layers[0][name].shape != (head_dim,) for name in HEAD_NORMS.keys() & layers[0].keys()):
        raise Unsupported("its q_norm is not over one head")
    ends = tensors[EMBEDDING], tensors[NORM], tensors[HEAD]
    return Structure(layers, *ends, rotary, epsilons.pop() or 0.0, head_dim, _windows(config))
