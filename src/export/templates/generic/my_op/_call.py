"""The C interface of include/my_op.h, on PyTorch's tensors and streams."""

import ctypes
import functools
import struct
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from ._runtime import aligned_empty, check, current_stream, is_current, library, made_current
from ._signature import FIELDS, SCALARS, TENSORS

ALIGNMENT_BYTES = 128

library.my_op_run.argtypes = [ctypes.c_void_p] * 5
library.my_op_call_scratch_bytes.restype = ctypes.c_size_t
_pack_size = struct.Struct(f"{len(FIELDS)}q").pack
_SCALAR_CODES = {"f32": "f", "i32": "i", "i64": "q", "bool": "?"}
# A my_op_tensors.
_pack_arguments = struct.Struct(
    f"{len(TENSORS)}P{''.join(_SCALAR_CODES[scalar.type] for scalar in SCALARS)}0P"
).pack


def tensor_bytes(size: Sequence[int]) -> list[int]:
    """What each tensor spans. `size` has a value for each field. Needs no GPU."""
    result = (ctypes.c_size_t * len(TENSORS))()
    check(library.my_op_tensor_bytes(_pack_size(*size), result))
    return list(result)


class Call:
    """One size, planned for one device."""

    runs = 0  # Of all sizes.

    def __init__(self, device: int, size: Sequence[int]) -> None:
        self._device = device
        self._handle = ctypes.c_void_p()
        with made_current(device):
            check(library.my_op_prepare(_pack_size(*size), ctypes.byref(self._handle)))
        weakref.finalize(self, library.my_op_release, self._handle)
        self._scratch_bytes = library.my_op_call_scratch_bytes(self._handle)

    def run(self, tensors: Sequence[Tensor], scalars: Sequence[float] = ()) -> None:
        """On the current stream. Both are in the target's order, and the tensors in its layout."""
        if not is_current(self._device):
            with made_current(self._device):
                return self.run(tensors, scalars)
        # PyTorch hands this memory out again only to later work on the same stream.
        room = self._scratch_bytes
        scratch = aligned_empty([room], torch.uint8, tensors[0].device) if room else None
        status = library.my_op_run(
            self._handle,
            _pack_arguments(*[tensor.data_ptr() for tensor in tensors], *scalars),
            None if scratch is None else scratch.data_ptr(),
            None,
            current_stream(self._device),
        )
        check(status)
        Call.runs += 1


# A model repeats one size in every layer.
@functools.lru_cache(maxsize=256)
def prepare(device: int, size: tuple[int, ...]) -> Call:
    """Raises ValueError for a size that the kernel does not take."""
    return Call(device, size)


def kernel_calls() -> int:
    """How often the kernel has been launched or captured. A graph's replays are not counted."""
    return Call.runs
