"""The C interface of include/paged_attn.h, through ctypes."""

import ctypes
import struct

import torch

from ._runtime import library

forward = library.paged_attn_forward
forward.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]

# A paged_attn_problem: sizes and windows, scale and softcap, q, k, v, and six more addresses.
pack_problem = struct.Struct("10q 2d Q2q Q4q Q4q 6Q").pack

# A paged_attn_info.
library.paged_attn_describe.restype = ctypes.POINTER(ctypes.c_int64 * 6)
_info = library.paged_attn_describe().contents
Q_HEADS: int = _info[0]
KV_HEADS: int = _info[1]
HEAD_DIM: int = _info[2]
DTYPE = torch.float16 if _info[3] else torch.bfloat16
CAPABILITY: tuple[int, int] = divmod(_info[4], 10)
KERNEL_HASH: str = ctypes.string_at(_info[5]).decode()
