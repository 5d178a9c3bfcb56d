"""Runs the user's code in float64, whatever types it names, and lets a caller watch its steps."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .channel import Refusal
from .operation import Inputs, Operation, Tensors
from .user_code import map_tensors

# Makes each call of a PyTorch function in the user's code: (function, args, kwargs).
Interceptor = Callable[[Any, list[Any], dict[str, Any]], Any]

RMS_NORMS = (torch.nn.functional.rms_norm, torch.rms_norm)
NARROWING_METHODS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)


def pass_on(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def widened(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double() if tensor.is_floating_point() else tensor


def _wide_argument(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    return map_tensors(widened, value)


def _reinterpreted(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if not tensor.is_floating_point():
        return widened(tensor.view(dtype))
    if dtype.itemsize == 4:
        return widened(tensor.float().view(dtype))
    raise Refusal(
        f"the code reads the bits of a float with view({dtype}), so it cannot be run in float64, "
        "against which errors are measured. Return the float tensor itself."
    )


def _scaled_product(
    a: Any, b: Any, scale_a: Any, scale_b: Any, bias: Any = None, *_: Any, **__: Any
) -> torch.Tensor:
    """torch._scaled_mm, which takes only fp8."""
    return (a * scale_a) @ (b * scale_b) + (0 if bias is None else bias)


class _Intercept(TorchFunctionMode):
    def __init__(self, interceptor: Interceptor) -> None:
        super().__init__()
        self.interceptor = interceptor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.interceptor(func, list(args), dict(kwargs or {}))


def call_eager(operation: Operation, inputs: Inputs, interceptor: Interceptor = pass_on) -> Tensors:
    with _Intercept(interceptor):
        return operation.call(inputs)


def call_precise(
    operation: Operation, inputs: Inputs, interceptor: Interceptor = pass_on
) -> Tensors:
    def call_wide(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if function is torch.Tensor.view and isinstance(args[-1], torch.dtype):
            return _reinterpreted(*args)
        if function in NARROWING_METHODS:
            function = torch.Tensor.double
        if function is torch._scaled_mm:
            function = _scaled_product
        args = [_wide_argument(value) for value in args]
        kwargs = {name: _wide_argument(value) for name, value in kwargs.items()}
        if function in RMS_NORMS and len(args) < 4 and kwargs.get("eps") is None:
            kwargs["eps"] = torch.finfo(torch.float32).eps  # The default would follow the type.
        return interceptor(function, args, kwargs)

    wide = inputs.changed(map_tensors(widened, inputs.tensors))
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        return call_eager(operation, wide, call_wide)
    finally:
        torch.set_default_dtype(usual)
