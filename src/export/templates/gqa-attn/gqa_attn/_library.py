"""The C interface of include/gqa_attn.h, through ctypes."""

import ctypes
import struct
from pathlib import Path
from typing import NoReturn

_INVALID_ARGUMENT = 1


class _Info(ctypes.Structure):
    _fields_ = [
        ("q_heads", ctypes.c_int64),
        ("kv_heads", ctypes.c_int64),
        ("head_dim", ctypes.c_int64),
        ("capability", ctypes.c_int64),
        ("kernel_hash", ctypes.c_char_p),
    ]


def _load() -> ctypes.CDLL:
    package = Path(__file__).resolve().parent
    # pip puts the library in the package, and CMake in the build folder beside it.
    for folder in (package, package.parent / "build"):
        if (path := folder / "libgqa_attn.so").exists():
            return ctypes.CDLL(str(path))
    raise ImportError(
        f"libgqa_attn.so has not been built. In {package.parent}, run "
        "`cmake -B build && cmake --build build`, or `pip install .` and import from elsewhere."
    )


_library = _load()
_library.gqa_attn_describe.restype = ctypes.POINTER(_Info)
_library.gqa_attn_last_error.restype = ctypes.c_char_p
_library.gqa_attn_scratch_bytes.argtypes = [ctypes.c_char_p, ctypes.POINTER(ctypes.c_size_t)]

forward = _library.gqa_attn_forward
forward.argtypes = [ctypes.c_char_p, *[ctypes.c_void_p] * 5, ctypes.c_size_t, ctypes.c_void_p]

# A gqa_attn_problem: six sizes, then three strides for each of q, k, v and out.
pack_problem = struct.Struct("18q").pack

_info = _library.gqa_attn_describe().contents
Q_HEADS: int = _info.q_heads
KV_HEADS: int = _info.kv_heads
HEAD_DIM: int = _info.head_dim
CAPABILITY: tuple[int, int] = divmod(_info.capability, 10)
KERNEL_HASH: str = _info.kernel_hash.decode()


def raise_failure(status: int) -> NoReturn:
    kind = ValueError if status == _INVALID_ARGUMENT else RuntimeError
    raise kind(f"gqa_attn: {_library.gqa_attn_last_error().decode()}")


def scratch_bytes(problem: bytes) -> int:
    """For the current GPU."""
    result = ctypes.c_size_t()
    if status := _library.gqa_attn_scratch_bytes(problem, ctypes.byref(result)):
        raise_failure(status)
    return result.value
