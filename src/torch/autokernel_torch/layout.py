"""Describes one call of the user's code as a Signature, with every length a number."""

import dataclasses
import math
import re
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_leaves_with_path

from .channel import Refusal
from .signature import Node, Signature, Size, TensorSpec
from .user_code import UserCode, map_tensors

# As target.json names them.
TYPE_NAMES = {
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "uint8": "u8",
    "bool": "bool",
}
# What C++ or the harness's own structs have taken, and Python allows.
TAKEN_NAMES = set(
    "INFINITY NAN NULL args auto before bool case catch char concept const counters default delete do double enum "
    "explicit export extern false findings fixed float friend goto inline int long mutable name "
    "namespace new operator private problem protected public register report requires restrict "
    "round scratch seed short signed size sizeof static struct switch template this thorough "
    "throw true typedef union unsigned using virtual void volatile xor".split()
)
LONGEST_NAME = 36


class Names:
    def __init__(self, taken: Size) -> None:
        self.taken = TAKEN_NAMES | set(taken)

    def claim(self, wanted: str) -> str:
        name = re.sub("[^A-Za-z0-9]+", "_", wanted)[-LONGEST_NAME:].strip("_")
        name = name if name[:1].isalpha() else "t" + name
        choices = (name + (f"_{number}" if number else "") for number in range(len(self.taken) + 1))
        name = next(choice for choice in choices if choice not in self.taken)
        self.taken.add(name)
        return name


def dense_strides(shape: list[str]) -> list[str]:
    strides = []
    for first in range(1, len(shape) + 1):
        count = math.prod(int(length) for length in shape[first:] if length.isdigit())
        factors = [n if n.isidentifier() else f"({n})" for n in shape[first:] if not n.isdigit()]
        strides.append(" * ".join(factors + [str(count)] * (count != 1 or not factors)))
    return strides


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def _subclass(value: Any, name: str, is_result: bool) -> Node:
    kind = type(value)
    if kind in (tuple, list, dict):
        return {}
    if not is_result:
        raise Refusal(f"`{name}` is a {kind.__name__}. Pass a plain tuple, list or dict.")
    return {"class": f"{kind.__module__}:{kind.__qualname__}"}


def _fields(value: Any, name: str) -> dict[str, Any]:
    """A drop-in builds the dataclass anew from these."""
    fields = dataclasses.fields(value)
    if hasattr(value, "__post_init__") or not all(field.init for field in fields):
        raise Refusal(
            f"`{name}` is a {type(value).__name__}, which computes some of its own fields. Return a "
            "plain dataclass, a named tuple or a dict."
        )
    return {field.name: getattr(value, field.name) for field in fields}


class _Describer:
    def __init__(self, size: Size) -> None:
        self.names = Names(size)
        self.specs: list[TensorSpec] = []
        self.tensors: list[torch.Tensor] = []
        self.scalars: list[dict[str, Any]] = []

    def tensor(self, tensor: torch.Tensor, name: str, role: str) -> TensorSpec:
        dtype = str(tensor.dtype).removeprefix("torch.")
        if dtype not in TYPE_NAMES or tensor.layout != torch.strided:
            raise Refusal(
                f"`{name}` is a {tensor.layout if dtype in TYPE_NAMES else dtype} tensor, which "
                f"kernels cannot take. Use a dense one of: {', '.join(TYPE_NAMES)}."
            )
        if tensor.numel() == 0:
            raise Refusal(f"`{name}` is empty. Give it at least one element.")
        shape = [str(length) for length in tensor.shape]
        strides = dense_strides(shape) if role == "output" else list(map(str, tensor.stride()))
        self.specs.append(TensorSpec(self.names.claim(name), dtype, role, shape, strides))
        self.tensors.append(tensor)
        return self.specs[-1]

    def node(self, value: Any, name: str, is_result: bool) -> Node:
        if isinstance(value, torch.Tensor):
            for spec, known in zip(self.specs, self.tensors):
                if is_result and known is value:
                    return {"tensor": spec.name}
            role = "input" if value.is_floating_point() or value.element_size() == 1 else "index"
            role = "weight" if isinstance(value, torch.nn.Parameter) else role
            return {"tensor": self.tensor(value, name, "output" if is_result else role).name}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            members = {key: self.node(item, key, is_result) for key, item in value.items()}
            return {"dict": members} | _subclass(value, name, is_result)
        if is_result and dataclasses.is_dataclass(type(value)):
            return self.node(_fields(value, name), name, True) | _subclass(value, name, True)
        if isinstance(value, tuple | list):
            names = getattr(value, "_fields", [f"{name}{i}" for i in range(len(value))])
            nodes = [self.node(item, own, is_result) for item, own in zip(value, names)]
            return {"tuple" if isinstance(value, tuple) else "list": nodes} | _subclass(
                value, name, is_result
            )
        if type(value) is int:
            return {"size": str(value)}
        if type(value) is float and is_result:
            raise Refusal("the result is a Python float, which waits for the GPU. Return a tensor.")
        if type(value) is float and 1e-30 < abs(value) < 1e30:
            self.scalars.append({"name": self.names.claim(name), "example": value})
            return {"scalar": self.scalars[-1]["name"]}
        if value is None or type(value) in (bool, str, float, torch.dtype):
            return {"constant": repr(value)}
        raise Refusal(
            f"`{name}` is a {type(value).__name__}. Use tensors, numbers, strings and None, or "
            "tuples, lists and dicts of them."
        )


def _members(code: UserCode, arguments: dict[str, Any]) -> dict[str, Any]:
    """Each value that the caller could find replaced after a call, by how Python spells it."""
    holders = dict(arguments)
    for path, part in code.function.named_modules(prefix="self") if code.is_module else ():
        # An RNN renews its list of weights, and weight_norm's hook the weight.
        if not isinstance(part, torch.nn.RNNBase) and not part._forward_pre_hooks:
            holders |= {f"{path}.{name}": value for name, value in vars(part).items()}
    return {
        name + keystr(place): leaf
        for name, value in holders.items()
        for place, leaf in tree_leaves_with_path(value)
    }


def _is_kept(before: Any, after: Any) -> bool:
    return before is after or (type(before) in (int, float, str) and repr(before) == repr(after))


def _call_keeping_members(
    code: UserCode, arguments: dict[str, Any], state: dict[str, torch.Tensor], device: torch.device
) -> Any:
    """A drop-in would leave out what the code does besides writing to tensors."""
    changed: list[str] = []

    def note_replaced(module: torch.nn.Module, *_: Any) -> None:
        """The module gets its own tensors back when the call returns."""
        for path, tensor in code.state().items():
            is_renewed = module.get_submodule(path.rpartition(".")[0])._forward_pre_hooks
            if tensor is not state.get(path) and not is_renewed:
                changed.append(f"self.{path}")

    before = _members(code, arguments)
    with code.function.register_forward_hook(note_replaced) if code.is_module else nullcontext():
        result = code.call(arguments, dict(state), device)
    after = _members(code, arguments)
    changed += [n for n in before | after if not _is_kept(before.get(n), after.get(n))]
    if changed:
        raise Refusal(
            f"{code.entry} sets `{changed[0]}`, and a kernel can only write to tensors. Return the "
            "value, update a tensor in place with copy_(), or compute it in the constructor."
        )
    return result


def describe_call(
    code: UserCode, size: Size, resized: list[int], device: torch.device
) -> Signature:
    """On the meta device, only a change that PyTorch counts shows a tensor to be in place."""
    arguments = code.example(size, resized, device)
    state = map_tensors(lambda tensor: tensor.detach().to(device, copy=True), code.state())
    describer = _Describer(size)
    nodes = {name: describer.node(value, name, False) for name, value in arguments.items()}
    for path, tensor in state.items():
        describer.tensor(tensor, path, "weight").state = path
    has_values = device.type != "meta"
    before = [(t._version, _bytes(t) if has_values else None) for t in describer.tensors]
    result = describer.node(_call_keeping_members(code, arguments, state, device), "out", True)
    for spec, tensor, (version, content) in zip(describer.specs, describer.tensors, before):
        is_changed = content is not None and not torch.equal(_bytes(tensor), content)
        if is_changed or tensor._version != version:
            spec.role = "in_place"
    kind = "module" if code.is_module else "function"
    return Signature(
        code.source, code.entry, kind, describer.specs, describer.scalars, nodes, result
    )


def all_leaves(node: Node) -> Iterator[Node]:
    kind, content = next(iter(node.items()))
    if kind not in ("dict", "tuple", "list"):
        yield node
        return
    for child in content.values() if kind == "dict" else content:
        yield from all_leaves(child)


def numbers_of(signature: Signature) -> list[tuple[Any, Any]]:
    """Where it keeps each length, stride and integer: a container and a key."""
    lists = [numbers for spec in signature.tensors for numbers in (spec.shape, spec.strides)]
    leaves = all_leaves({"tuple": [{"dict": signature.arguments}, signature.result]})
    places: list[tuple[Any, Any]] = [(each, i) for each in lists for i in range(len(each))]
    return places + [(leaf, "size") for leaf in leaves if "size" in leaf]
