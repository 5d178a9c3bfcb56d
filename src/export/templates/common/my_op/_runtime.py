"""Loads the C library through ctypes, and registers its operator with PyTorch."""

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ._built import DEVICE_TYPE

_INVALID_ARGUMENT = 1
_CUDA_MALLOC_ALIGNMENT = 256

_package = Path(__file__).resolve().parent
# pip puts the library in the package, and CMake in the build folder beside the outermost package.
_root = _package.parents[__name__.count(".") - 1]
_paths = [folder / "libmy_op.so" for folder in (_package, _root / "build")]
if not any(path.exists() for path in _paths):
    raise ImportError(
        f"libmy_op.so has not been built. In {_root}, run "
        "`cmake -B build && cmake --build build`, or `pip install .` and import from elsewhere."
    )
library = ctypes.CDLL(str(next(path for path in _paths if path.exists())))
library.my_op_last_error.restype = ctypes.c_char_p

# Not torch.library.custom_op, whose wrappers take longer than a small call.
_registry = torch.library.Library("my_op", "DEF")


def check(status: int) -> None:
    if status:
        kind = ValueError if status == _INVALID_ARGUMENT else RuntimeError
        raise kind(f"my_op: {library.my_op_last_error().decode()}")


def scratch_bytes(problem: bytes) -> int:
    """For the current GPU."""
    result = ctypes.c_size_t()
    check(library.my_op_scratch_bytes(problem, ctypes.byref(result)))
    return result.value


def current_stream(device: int) -> int:
    # As Triton does: no Stream object is made.
    return torch._C._cuda_getCurrentRawStream(device) if DEVICE_TYPE == "cuda" else 0


def is_current(device: int) -> bool:
    return DEVICE_TYPE != "cuda" or device == torch.cuda.current_device()


def made_current(device: int) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if is_current(device) else torch.cuda.device(device)


def common_device(*tensors: torch.Tensor) -> int:
    """The index of the device that they are all on, if the kernel runs on such a device."""
    device = tensors[0].device
    if device.type == DEVICE_TYPE and all(tensor.device == device for tensor in tensors):
        return device.index or 0
    wanted = "one NVIDIA GPU" if DEVICE_TYPE == "cuda" else "the CPU, as this is a rehearsal"
    places = ", ".join(str(tensor.device) for tensor in tensors)
    raise ValueError(f"my_op: the inputs must be on {wanted}, not on {places}.")


def aligned_empty(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device, strides: Sequence[int] = ()
) -> torch.Tensor:
    """A new tensor that starts on the boundary that kernels expect. Dense unless given strides."""
    if DEVICE_TYPE == "cuda":
        if strides:
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)
        return torch.empty(shape, dtype=dtype, device=device)
    # The CPU's allocator promises only 64 bytes. Slicing the storage leaves no offset behind.
    like = torch.empty(shape, dtype=dtype, device="meta")
    if strides:
        like = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    count = like.untyped_storage().nbytes()
    storage = torch.UntypedStorage(count + _CUDA_MALLOC_ALIGNMENT)
    start = -storage.data_ptr() % _CUDA_MALLOC_ALIGNMENT
    return torch.empty(0, dtype=dtype).set_(storage[start : start + count], 0, shape, like.stride())


def define_operator(schema: str, run: Callable[..., Any], infer: Callable[..., Any]) -> Any:
    name = _registry.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _registry.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"my_op::{name}", infer, lib=_registry)
    return getattr(torch.ops.my_op, name).default
