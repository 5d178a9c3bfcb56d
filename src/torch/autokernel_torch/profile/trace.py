"""Records one call of a model: each operator, with its time, its traffic and its module."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import flop_registry

MARK = "autokernel operator "
# They read of their first argument only as much as they write.
LOOKUPS = ("embedding", "index", "index_select", "gather")


@dataclass(frozen=True)
class Sketch:
    """A tensor without its values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    least: float
    most: float

    @classmethod
    def of(cls, tensor: Tensor) -> "Sketch":
        ends = tensor.float().aminmax() if tensor.numel() else (0, 0)
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype, *map(float, ends))


@dataclass(eq=False)
class Operator:
    name: str
    phase: int  # How many calls of the whole model had ended or begun after the first.
    caller: "Call"
    operations: int  # Of a product, a convolution or attention; else 0.
    # Bytes by the address of their storage.
    reads: dict[int, int]
    writes: dict[int, int]
    us: float = 0

    @property
    def is_attention(self) -> bool:
        return "attention" in self.name

    @property
    def bytes(self) -> int:
        return sum(self.reads.values()) + sum(self.writes.values())


@dataclass(eq=False)
class Call:
    """Of a module. The outermost has none, and stands for the code around the model."""

    path: str
    module: nn.Module | None = None
    arguments: Any = ((), {})  # With a Sketch for each tensor.
    children: list["Call"] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)  # Its children's too.


def _extents(values: Any) -> dict[int, int]:
    extents: dict[int, int] = {}
    for tensor in tree_leaves(values):
        if isinstance(tensor, Tensor) and tensor.layout == torch.strided and not tensor.is_nested:
            storage = tensor.untyped_storage()
            total = extents.get(storage.data_ptr(), 0) + tensor.nbytes
            extents[storage.data_ptr()] = min(total, storage.nbytes())
    return extents


def _operations(func: Any, args: Any, kwargs: Any, result: Any) -> int:
    name = func.overloadpacket.__name__
    if name.startswith("_scaled_dot_product") and "attention" in name:
        named = dict(zip((it.name for it in func._schema.arguments), args)) | kwargs
        query, key = args[:2]
        return (2 if named.get("is_causal") else 4) * query.numel() * key.shape[-2]
    count = flop_registry.get(func.overloadpacket)
    return int(count(*args, **kwargs, out_val=result)) if count else 0


class _Recorder(TorchDispatchMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.paths = {module: path for path, module in model.named_modules()}
        self.stack = [Call("")]
        self.model_calls = 0
        self.is_paused = False

    def enter(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        self.model_calls += module is self.model
        self.is_paused = True
        call = Call(self.paths[module], module, tree_map_only(Tensor, Sketch.of, (args, kwargs)))
        self.is_paused = False
        self.stack[-1].children.append(call)
        self.stack.append(call)

    def leave(self, *_: Any) -> None:
        self.stack.pop()

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if self.is_paused or func.is_view or name == "_unsafe_view":
            return func(*args, **kwargs)
        with torch.profiler.record_function(f"{MARK}{len(self.stack[0].operators)}"):
            result = func(*args, **kwargs)
        reads, writes = _extents((args, kwargs)), _extents(result)
        if name in LOOKUPS:
            reads = {0: sum(writes.values())}
        phase, operations = max(self.model_calls - 1, 0), _operations(func, args, kwargs, result)
        operator = Operator(name, phase, self.stack[-1], operations, reads, writes)
        for call in self.stack:
            call.operators.append(operator)
        return result


def _kernel_us(event: Any) -> float:
    # Only an operator has a namespace. The mark is mirrored on the GPU's timeline, and CUPTI's own
    # events, such as a request for a buffer, are given their operator's kernels a second time.
    own = sum(kernel.duration for kernel in event.kernels) if "::" in event.name else 0
    return own + sum(map(_kernel_us, event.cpu_children))


@contextlib.contextmanager
def _following_modules(recorder: _Recorder) -> Iterator[None]:
    with contextlib.ExitStack() as hooks:
        for module in recorder.paths:
            hooks.enter_context(module.register_forward_pre_hook(recorder.enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(recorder.leave, always_call=True))
        yield


def trace(model: nn.Module, run: Callable[[], Any], device: torch.device) -> Call:
    """On a GPU an operator's time is that of its kernels, so recording does not lengthen it."""
    on_gpu = device.type == "cuda"
    kinds = torch.profiler.ProfilerActivity
    recorder = _Recorder(model)
    profiler = torch.profiler.profile(activities=[kinds.CPU] + [kinds.CUDA] * on_gpu)
    with profiler, _following_modules(recorder), recorder:
        run()
    (outermost,) = recorder.stack
    for event in profiler.events():
        if event.name.startswith(MARK) and event.device_type == torch.autograd.DeviceType.CPU:
            inner_us = sum(child.cpu_time_total for child in event.cpu_children)
            operator = outermost.operators[int(event.name.removeprefix(MARK))]
            operator.us = _kernel_us(event) if on_gpu else inner_us
    return outermost
