"""Builds the model that a plan names, and the steps by which it is measured."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .channel import Refusal
from .user_code import UserCode

# What a plan's "details" may set. Without a dtype, it is the model's own.
USUAL_DETAILS = {"batch": 1, "prompt_tokens": 512, "new_tokens": 256, "dtype": None}
# The logits of a long prompt would take gigabytes.
MOST_PROMPT_LOGITS = 64


class WholeModel(NamedTuple):
    model: nn.Module
    # Each gives the same floating-point results whenever it is called with the same model.
    steps: dict[str, Callable[[nn.Module], Any]]
    generates: bool = False


def _file_and_entry(source: str) -> tuple[str, str]:
    file, _, entry = source.rpartition(":")
    return (file, entry) if file.endswith(".py") else (source, "")


def _from_file(source: str, device: torch.device) -> WholeModel:
    file, entry = _file_and_entry(source)
    sys.path.append(str(Path(file).resolve().parent))
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(file, Path(folder) / "reference.py")
        code = UserCode(Path(folder), Path(file).name, entry, {}, device)
    if not code.is_module:
        raise Refusal(f"{source} builds no nn.Module. Name one, as in {file}:model.")
    given = code.spread(code.example({}, [], device))

    def forward(model: nn.Module) -> Any:
        args, kwargs = tree_map_only(Tensor, Tensor.clone, given)  # It may update them.
        return model(*args, **kwargs)

    return WholeModel(code.function.eval(), {"forward": forward})


def _pretrained(source: Path, dtype_name: str | None, device: torch.device) -> Any:
    import transformers

    config = transformers.AutoConfig.from_pretrained(source, local_files_only=True)
    kind = getattr(transformers, (config.architectures or ["AutoModel"])[0], None)
    if kind is None:
        raise Refusal(f"transformers lacks {config.architectures[0]}. Build it in a Python file.")
    dtype = getattr(torch, dtype_name) if dtype_name else config.dtype or torch.float32
    has_weights = source.is_dir() and any(
        path.suffix in (".safetensors", ".bin") for path in source.iterdir()
    )
    if has_weights:
        return kind.from_pretrained(source, dtype=dtype, local_files_only=True).to(device)
    build = kind.from_config if kind is transformers.AutoModel else kind._from_config
    with device:
        return build(config, dtype=dtype)


def _decoding_steps(ids: Tensor, prompt_tokens: int) -> dict[str, Callable[[nn.Module], Any]]:
    prompt, new_tokens = ids[:, :prompt_tokens], ids.shape[1] - prompt_tokens

    def force(so_far: Tensor, scores: Tensor) -> Tensor:
        """Every model then continues the same text."""
        following = ids[:, so_far.shape[1], None]
        return torch.full_like(scores, -torch.inf).scatter_(1, following, 0)

    def generate(model: Any) -> Any:
        return model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=new_tokens,
            do_sample=False,
            eos_token_id=None,
            logits_processor=[force],
            output_logits=True,
            return_dict_in_generate=True,
        ).logits

    return {
        "prefill": lambda model: model(prompt, logits_to_keep=MOST_PROMPT_LOGITS).logits,
        "generate": generate,
    }


def _from_transformers(source: str, details: Mapping[str, Any], device: torch.device) -> WholeModel:
    model = _pretrained(Path(source), details["dtype"], device).eval()
    config, batch, prompt_tokens = model.config, details["batch"], details["prompt_tokens"]
    if model.main_input_name == "pixel_values":
        shape = batch, config.num_channels, config.image_size, config.image_size
        given = torch.randn(shape, dtype=model.dtype, device=device)
    else:
        tokens = prompt_tokens + (details["new_tokens"] if model.can_generate() else 0)
        given = torch.randint(config.get_text_config().vocab_size, (batch, tokens), device=device)
    if model.can_generate():
        return WholeModel(model, _decoding_steps(given, prompt_tokens), generates=True)
    return WholeModel(model, {"forward": lambda model: model(given)[0]})


def load_model(described: Mapping[str, Any], device: torch.device) -> WholeModel:
    """`described` is plan.json's "model"."""
    source = described["source"]
    if not Path(_file_and_entry(source)[0]).exists():
        raise Refusal(f"the model {source} is not there. Put it back, or mend plan.json.")
    torch.manual_seed(0)
    if described["kind"] == "python":
        return _from_file(source, device)
    return _from_transformers(source, USUAL_DETAILS | described.get("details", {}), device)
