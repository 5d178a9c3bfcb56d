"""The C interface of include/my_op.h, through ctypes."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from ._signature import FIELDS, TENSORS

_INVALID_ARGUMENT = 1

_package = Path(__file__).resolve().parent
# pip puts the library in the package, and CMake in the build folder beside it.
_paths = [folder / "libmy_op.so" for folder in (_package, _package.parent / "build")]
if not any(path.exists() for path in _paths):
    raise ImportError(
        f"libmy_op.so has not been built. In {_package.parent}, run "
        "`cmake -B build && cmake --build build`, or `pip install .` and import from elsewhere."
    )
_library = ctypes.CDLL(str(next(path for path in _paths if path.exists())))
_library.my_op_last_error.restype = ctypes.c_char_p
_library.my_op_forward.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_size_t, ctypes.c_void_p]

_pack_addresses = struct.Struct(f"{len(TENSORS)}Q").pack


def _check(status: int) -> None:
    if status:
        kind = ValueError if status == _INVALID_ARGUMENT else RuntimeError
        raise kind(f"my_op: {_library.my_op_last_error().decode()}")


def pack_size(size: Mapping[str, int]) -> bytes:
    return struct.pack(f"{len(FIELDS)}q", *(int(size[field]) for field in FIELDS))


def tensor_bytes(size: bytes) -> dict[str, int]:
    result = (ctypes.c_size_t * len(TENSORS))()
    _check(_library.my_op_tensor_bytes(size, result))
    return {rule.name: count for rule, count in zip(TENSORS, result)}


def scratch_bytes(size: bytes) -> int:
    """For the current GPU."""
    result = ctypes.c_size_t()
    _check(_library.my_op_scratch_bytes(size, ctypes.byref(result)))
    return result.value


def forward(size: bytes, addresses: Sequence[int], scratch: int, room: int, stream: int) -> None:
    _check(_library.my_op_forward(size, _pack_addresses(*addresses), scratch, room, stream))
