"""The exported kernels that generate() uses."""

import functools
import importlib
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from . import pointwise
from .structure import HEAD_NORMS, Structure, Unsupported

Launch = Callable[[Mapping[str, Tensor]], None]
# decoder-layer is tuned up to here. A larger batch takes it only if the plan was made for that.
MOST_USUAL_BATCH = 16
MOST_ELEMENTS = 2**31 - 1  # Of a built-in target's tensor.


class Kernel:
    """Calls a built-in target's package on the caller's own outputs."""

    def __init__(self, package: types.ModuleType) -> None:
        self._call, self._signature, runtime = (
            importlib.import_module(f"{package.__name__}.{name}")
            for name in ("_call", "_signature", "_runtime")
        )
        self.empty, self.device_type = runtime.aligned_empty, runtime.DEVICE_TYPE
        self.made_current = runtime.made_current

    def _fields(self, size: Mapping[str, int]) -> tuple[int, ...]:
        return tuple((self._signature.DEFAULTS | size).values())

    def require(self, size: Mapping[str, int], eps: float) -> None:
        (allowed,) = self._signature.SCALARS
        if not allowed.least <= eps <= allowed.most:
            raise Unsupported(f"its epsilon is not from {allowed.least:g} to {allowed.most:g}")
        try:
            self._call.tensor_bytes(self._fields(size))
        except ValueError as error:
            raise Unsupported(str(error).rstrip(".")) from None

    def is_aligned(self, tensor: Tensor) -> bool:
        return bool(tensor.data_ptr() % self._call.ALIGNMENT_BYTES == 0)

    def placed(self, tensor: Tensor) -> Tensor:
        """The tensor itself, except in a rehearsal: the CPU's allocator aligns too little."""
        if self.is_aligned(tensor) and tensor.is_contiguous():
            return tensor
        return self.empty_like(tensor).copy_(tensor)

    def empty_like(self, tensor: Tensor) -> Tensor:
        empty: Tensor = self.empty(tensor.shape, tensor.dtype, tensor.device)
        return empty

    def prepare(self, device: torch.device, size: Mapping[str, int], *scalars: float) -> Launch:
        call = self._call.prepare(device.index or 0, self._fields(size))
        names = [rule.name for rule in self._signature.TENSORS]
        return lambda tensors: call.run([tensors[name] for name in names], scalars)


def _rope(
    kernel: Kernel,
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    layer: Mapping[str, Tensor],
    eps: float,
) -> tuple[Tensor, Tensor]:
    if q.numel() > MOST_ELEMENTS:
        return pointwise.rope(q, k, cos, sin, layer, eps)
    size = {"tokens": len(q), "q_heads": q.shape[1], "kv_heads": k.shape[1]}
    given = {"q": q, "k": k, "cos": cos, "sin": sin}
    given |= {name: layer.get(name, cos) for name in HEAD_NORMS}  # Not read if the model has none.
    results = {"q_out": kernel.empty_like(q), "k_out": kernel.empty_like(k)}
    launch = kernel.prepare(q.device, size, eps)
    launch({name: kernel.placed(tensor) for name, tensor in given.items()} | results)
    return results["q_out"], results["k_out"]


def _swiglu(kernel: Kernel, gate: Tensor, up: Tensor) -> Tensor:
    if gate.numel() > MOST_ELEMENTS:
        return pointwise.swiglu(gate, up)
    out = kernel.empty_like(gate)
    launch = kernel.prepare(gate.device, {"tokens": len(gate), "intermediate": gate.shape[1]})
    launch({"gate": kernel.placed(gate), "up": kernel.placed(up), "out": out})
    return out


class Kernels:
    """`packages` are by the name of a target of the plan."""

    def __init__(self, plan: Mapping[str, Any], packages: Mapping[str, Any]) -> None:
        entries = [entry for entry in plan["targets"] if entry["name"] in packages]
        by_target = {entry["target"]: entry for entry in entries}
        layer, head = by_target["decoder-layer"], by_target.get("output-head")
        self.parameters = layer["parameters"]
        self.layer = Kernel(packages[layer["name"]])
        self.head = Kernel(packages[head["name"]]) if head else None
        batches = [shape["size"].get("batch", 1) for shape in layer.get("shapes", [])]
        self.most_batch = max([MOST_USUAL_BATCH, *batches])
        self.pointwise = types.SimpleNamespace(**vars(pointwise))
        self.names = [entry["name"] for entry in (layer, head) if entry]
        fused: dict[str, Callable[..., Any]] = {"rope": _rope, "swiglu": _swiglu}
        for name, call in fused.items():
            if entry := by_target.get(f"prefill-{name}"):
                kernel = Kernel(packages[entry["name"]])
                setattr(self.pointwise, name, functools.partial(call, kernel))
                self.names.append(entry["name"])
        for entry in entries:
            if function := entry.get("binding", {}).get("prefill"):
                setattr(self.pointwise, function, getattr(packages[entry["name"]], function))
                self.names.append(entry["name"])

    def require_parameters(self, model: Structure) -> None:
        for name, value in model.parameters.items():
            if value != self.parameters.get(name):
                raise Unsupported(f"the kernels are for {name}={self.parameters.get(name)}")

    def require(self, model: Structure, batch: int, capacity: int) -> None:
        self.require_parameters(model)
        if batch > self.most_batch:
            raise Unsupported(f"the batch is over {self.most_batch}")
        self.layer.require(model.layer_size(batch, capacity), model.eps)
        if self.head:
            self.head.require(model.head_size(batch), model.eps)
        device, dtype = model.embedding.device, model.embedding.dtype
        for tensor in model.tensors():
            if device.type != self.layer.device_type or tensor.device != device:
                raise Unsupported(f"it is not on one {self.layer.device_type} device")
            is_plain = type(tensor) is torch.nn.Parameter and tensor.is_contiguous()
            is_placed = device.type == "cpu" or self.layer.is_aligned(tensor)
            if not is_plain or not is_placed or tensor.dtype != dtype:
                raise Unsupported("its weights are not plain, dense tensors of one dtype")
