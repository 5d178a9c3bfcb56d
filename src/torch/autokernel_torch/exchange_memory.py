"""Where tensors pass to and from the harness, which owns it. See exchange_memory.cpp."""

import ctypes
import mmap
from types import SimpleNamespace

import torch

from .channel import MEMORY_DESCRIPTOR, Message

LAZY_ENABLE_PEER_ACCESS = 1  # The only flag that the driver takes.


class _Handle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


class ExchangeMemory:
    def __init__(self) -> None:
        self.bytes = torch.empty(0, dtype=torch.uint8)
        self._gpu_address = ctypes.c_uint64()

    def view(self, offset: int, dtype: torch.dtype, elements: int) -> torch.Tensor:
        return self.bytes[offset : offset + elements * dtype.itemsize].view(dtype)

    def map_host(self, request: Message) -> Message:
        shared = mmap.mmap(MEMORY_DESCRIPTOR, request["bytes"])
        self.bytes = torch.frombuffer(shared, dtype=torch.uint8)
        return {}

    def map_gpu(self, request: Message) -> Message:
        torch.cuda.synchronize()  # The driver needs PyTorch's context to be current.
        handle = _Handle.from_buffer_copy(bytes(request["handle"]))
        if ctypes.CDLL("libcuda.so.1").cuIpcOpenMemHandle_v2(
            ctypes.byref(self._gpu_address), handle, LAZY_ENABLE_PEER_ACCESS
        ):
            return {"is_mapped": False}
        layout = {
            "data": (self._gpu_address.value, False),
            "shape": (request["bytes"],),
            "typestr": "|u1",
            "version": 2,
        }
        self.bytes = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout))
        return {"is_mapped": self.bytes.data_ptr() == self._gpu_address.value}

    def unmap(self, _: Message) -> Message:
        self.bytes = torch.empty(0, dtype=torch.uint8)
        if self._gpu_address:
            ctypes.CDLL("libcuda.so.1").cuIpcCloseMemHandle(self._gpu_address)
            self._gpu_address = ctypes.c_uint64()
        return {}
