"""The C interface of include/gqa_attn.h, through ctypes."""

import ctypes
import struct

from ._runtime import library as _library


class _Info(ctypes.Structure):
    _fields_ = [
        ("q_heads", ctypes.c_int64),
        ("kv_heads", ctypes.c_int64),
        ("head_dim", ctypes.c_int64),
        ("capability", ctypes.c_int64),
        ("kernel_hash", ctypes.c_char_p),
    ]


_library.gqa_attn_describe.restype = ctypes.POINTER(_Info)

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
