"""Builds the model that a plan names, and the steps by which it is measured."""

import contextlib
import functools
import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .channel import Refusal
from .user_code import UserCode

# What a plan's "details" may set. Without a dtype, it is the model's own.
USUAL_DETAILS = {"batch": 1, "prompt_tokens": 512, "new_tokens": 256, "dtype": None}
PADDED_PROMPT_TOKENS, PADDED_NEW_TOKENS = 32, 8
MOST_PROVED_TOKENS = 512  # Each takes several passes over the weights, and its logits are kept.
MOST_CONFIG_BYTES = 1 << 24
# Of config.json. They do not say what the model computes, and may name code to be downloaded.
IGNORED_KEYS = re.compile(
    r".*_implementation(_internal)?|return_dict|output_(attentions|hidden_states)"
)
WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")


class WholeModel(NamedTuple):
    model: Any
    # Each gives the same floating-point results whenever it is called with the same model.
    steps: dict[str, Callable[[nn.Module], Any]]
    details: dict[str, Any]  # With the defaults filled in.
    summary: str
    # If it is a model that generates: does so for that many tokens.
    generate: Callable[[int], Any] | None = None


@contextlib.contextmanager
def within_memory(other_fix: str = "") -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError):
        raise Refusal(
            "the model and its inputs do not fit the device's memory. Free it, or profile with a "
            f"lower --batch, --prompt-tokens, --dtype or --set.{other_fix}"
        ) from None


@contextlib.contextmanager
def _refusing(fact: str, fix: str) -> Iterator[None]:
    """transformers raises errors of any class, and some name their cause in the second line."""
    try:
        yield
    except (Refusal, torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:
        said = " ".join(str(error).split())[:300].rstrip(".")
        raise Refusal(f"{fact} ({type(error).__name__}: {said}). {fix}") from None


def _loading(source: str) -> contextlib.AbstractContextManager[None]:
    return _refusing(f"transformers cannot load {source}", "Mend its files, or fetch them again.")


def _file_and_entry(source: str) -> tuple[str, str]:
    file, _, entry = source.rpartition(":")
    return (file, entry) if file.endswith(".py") else (source, "")


def _from_file(source: str, details: dict[str, Any], device: torch.device) -> WholeModel:
    file, entry = _file_and_entry(source)
    settings = details.get("settings", {})
    sys.path.append(str(Path(file).resolve().parent))
    text = Path(file).read_text(encoding="utf-8-sig")
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "reference.py").write_text(text, encoding="utf-8")
        code = UserCode(Path(folder), Path(file).name, entry, settings, device)
    if not code.is_module:
        raise Refusal(f"{source} builds no nn.Module. Name one, as in {file}:model.")
    code.require_settings()
    given = code.spread(code.example({}, [], device))

    def forward(model: nn.Module) -> Any:
        args, kwargs = tree_map_only(Tensor, Tensor.clone, given)  # It may update them.
        with code.own_default_device():
            return model(*args, **kwargs)

    sizes = "".join(f", {name}={n}" for name, n in (code.named_axes() | settings).items())
    summary = f"{type(code.function).__name__} of {Path(file).name}{sizes}"
    return WholeModel(code.function.eval(), {"forward": forward}, details, summary)


def _config_object(members: dict[str, Any]) -> Any:
    if members.keys() == {"__float__"}:  # As transformers saves an infinity.
        return float(members["__float__"])
    return {key: value for key, value in members.items() if not IGNORED_KEYS.fullmatch(key)}


def _config(source: Path) -> Any:
    import transformers

    path = source / "config.json" if source.is_dir() else source
    if not path.is_file() or path.stat().st_size > MOST_CONFIG_BYTES:
        raise Refusal(f"{source} holds no config.json. Name a Hugging Face folder or a .gguf file.")
    try:
        stored = json.loads(path.read_bytes(), object_hook=_config_object)
    except ValueError as error:
        raise Refusal(f"{path} is no JSON ({error}). Mend it, or fetch it again.") from None
    kind = stored.get("model_type") if isinstance(stored, dict) else None
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        raise Refusal(
            f"transformers {transformers.__version__} knows no model_type {kind!r}, which {path} "
            "has. Update it, or build the model in a Python file."
        )
    return transformers.CONFIG_MAPPING[kind].from_dict(stored)


def _model_class(config: Any) -> Any:
    import transformers

    if not config.architectures:
        is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        causal = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        is_causal = type(config) in causal and not is_encoder
        return (causal if is_causal else transformers.MODEL_MAPPING)[type(config)]
    kind = getattr(transformers, config.architectures[0], None)
    if not isinstance(kind, type) or not issubclass(kind, transformers.PreTrainedModel):
        raise Refusal(f"transformers lacks {config.architectures[0]}. Build it in a Python file.")
    return kind


def _pretrained(source: Path, dtype_name: str | None, device: torch.device) -> tuple[Any, bool]:
    """The model, and whether it has real weights."""
    config = _config(source)
    kind = _model_class(config)
    dtype = getattr(torch, dtype_name) if dtype_name else config.dtype or torch.float32
    if source.is_dir() and any(any(source.glob(pattern)) for pattern in WEIGHT_FILES):
        model = kind.from_pretrained(source, config=config, dtype=dtype, local_files_only=True)
        return model.to(device), True
    if getattr(config, "quantization_config", None):
        raise Refusal(
            f"{source} is of a quantized model, for which there are no random weights. Name its "
            "folder with the weights in it."
        )
    with device:
        return kind._from_config(config, dtype=dtype), False


def _generate(model: Any, prompt: Tensor, mask: Tensor | None, count: int, **more: Any) -> Any:
    from transformers import GenerationMixin

    more |= {"max_new_tokens": count, "use_cache": True}
    if mask is None:  # Whisper's own generate() wraps this one, and chooses how often to call it.
        return GenerationMixin.generate(model, prompt, **more)
    return model.generate(prompt, attention_mask=mask, **more)


def _no_padding(prompt: Tensor) -> Tensor | None:
    """An image or a sound has no mask."""
    return None if prompt.is_floating_point() else torch.ones_like(prompt)


def _make_greedy_and_endless(model: Any) -> None:
    """A checkpoint's own settings may sample, stop early or compile."""
    own = model.generation_config
    kept = "bos_token_id", "pad_token_id", "decoder_start_token_id"
    model.generation_config = type(own)(**{name: getattr(own, name) for name in kept})


def _teacher_forced(model: Any, prompt: Tensor, mask: Tensor | None, following: Tensor) -> Any:
    """The logits of each step of generate(), when every model continues with the same tokens."""
    tokens = iter(following.T)

    def force(_: Tensor, scores: Tensor) -> Tensor:
        return torch.full_like(scores, -torch.inf).scatter_(1, next(tokens)[:, None], 0)

    wanted = {"output_logits": True, "return_dict_in_generate": True, "logits_processor": [force]}
    return _generate(model, prompt, mask, following.shape[1], **wanted).logits


def _generating_steps(model: Any, prompt: Tensor, details: dict[str, Any]) -> dict[str, Any]:
    def step(prompt: Tensor, mask: Tensor | None, count: int) -> Callable[[nn.Module], Any]:
        following = _random_tokens(model, len(prompt), count)
        return functools.partial(_teacher_forced, prompt=prompt, mask=mask, following=following)

    whole, new_tokens = _no_padding(prompt), min(details["new_tokens"], MOST_PROVED_TOKENS)
    steps = {"prefill": step(prompt, whole, 1), "generate": step(prompt, whole, new_tokens)}
    if not details.get("is_llama_style"):
        return steps
    # Whoever profiles one sequence also gets the kernels for a padded batch.
    short = _random_tokens(model, 2, min(prompt.shape[1], PADDED_PROMPT_TOKENS))
    mask = torch.ones_like(short)
    mask[0, : short.shape[1] // 2] = 0
    return steps | {"a padded batch": step(short, mask, min(new_tokens, PADDED_NEW_TOKENS))}


def _random_tokens(model: Any, *shape: int) -> Tensor:
    return torch.randint(model.config.get_text_config().vocab_size, shape, device=model.device)


def _require_positions(model: Any, tokens: int) -> None:
    """A table of positions has an end, past which a GPU would only trap."""
    config = model.config.get_text_config()
    most = getattr(config, "max_position_embeddings", getattr(config, "max_target_positions", 0))
    if most and 0 < most < tokens and not getattr(config, "rope_parameters", None):
        raise Refusal(
            f"the model has {most} positions, and this call needs {tokens}. Lower --prompt-tokens "
            "or --new-tokens."
        )


def _image_size(source: Path, config: Any) -> list[int]:
    """As the checkpoint's processor makes it, which need not be the size that it was trained at."""
    file = source / "preprocessor_config.json"
    stored = json.loads(file.read_bytes()) if file.is_file() else {}
    crop = stored.get("do_center_crop", True) and stored.get("crop_size")
    size = crop or stored.get("size") or getattr(config, "image_size", 224)
    if isinstance(size, dict):
        return [size.get(side) or size["shortest_edge"] for side in ("height", "width")]
    return [size] * 2 if isinstance(size, int) else list(size)


def _example(model: Any, source: Path, details: dict[str, Any]) -> tuple[Tensor, str]:
    """The model's main input, and its size in words."""
    config, name, batch = model.config, model.main_input_name, details["batch"]
    prompt_tokens = details["prompt_tokens"] if name == "input_ids" else 0
    new_tokens = details["new_tokens"] if model.can_generate() else 0
    # A decoder that is apart from its encoder starts anew, with a token of its own.
    apart = max(prompt_tokens, 1 + new_tokens)
    _require_positions(model, apart if config.is_encoder_decoder else prompt_tokens + new_tokens)
    new = f" and {new_tokens} new" + " tokens" * (not prompt_tokens) if new_tokens else ""
    if name == "input_ids":
        return _random_tokens(model, batch, prompt_tokens), f"{prompt_tokens} tokens{new}"
    if name == "pixel_values":
        vision = getattr(config, "encoder", config)
        height, width = _image_size(source, vision)
        shape, size = (
            [getattr(vision, "num_channels", 3), height, width],
            f"{height}x{width} pixels",
        )
    elif name == "input_features" and config.model_type == "whisper":
        shape = [config.num_mel_bins, 2 * config.max_source_positions]
        size = f"{shape[1]} frames"
    else:
        raise Refusal(
            f"{type(model).__name__} takes {name}, for which there is no example. Build it in a "
            "Python file with get_inputs()."
        )
    return torch.randn(batch, *shape, dtype=model.dtype, device=model.device), size + new


def _from_transformers(source: str, details: dict[str, Any], device: torch.device) -> WholeModel:
    with _loading(source):
        model, has_weights = _pretrained(Path(source), details["dtype"], device)
    details["dtype"] = str(model.eval().dtype).removeprefix("torch.")
    fact = f"{type(model).__name__} does not run on an example of {model.main_input_name}"
    with _refusing(fact, "Mend its JSON files, or build it in a Python file with get_inputs()."):
        given, size = _example(model, Path(source), details)
        summary = (
            f"{type(model).__name__}, {model.num_parameters() / 1e6:,.1f} M "
            f"{'' if has_weights else 'random '}parameters in {details['dtype']}, "
            f"batch {details['batch']}, {size}"
        )
        if not model.can_generate():
            torch.no_grad()(model)(given)
            return WholeModel(model, {"forward": lambda model: model(given)[0]}, details, summary)
        _make_greedy_and_endless(model)
        generate = functools.partial(_generate, model, given, _no_padding(given))
        generate(1)
    return WholeModel(model, _generating_steps(model, given, details), details, summary, generate)


def import_model_class(described: Mapping[str, Any]) -> None:
    """That takes seconds, and needs no GPU."""
    if described["kind"] == "transformers" and Path(source := described["source"]).exists():
        with _loading(source):
            _model_class(_config(Path(source)))


def load_model(described: Mapping[str, Any], device: torch.device) -> WholeModel:
    """`described` is plan.json's "model"."""
    source, details = described["source"], dict(described.get("details", {}))
    if not Path(_file_and_entry(source)[0]).exists():
        raise Refusal(f"the model {source} is not there. Put it back, or mend its path.")
    torch.manual_seed(0)
    if described["kind"] == "python":
        return _from_file(source, details, device)
    return _from_transformers(source, USUAL_DETAILS | details, device)
