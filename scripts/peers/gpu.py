"""The card's limits, measured with the kernels of probes.cu."""

from __future__ import annotations

import ctypes
from pathlib import Path

import torch
from autokernel_torch.timing import Contender, cache_evictor, race
from torch import Tensor

READ_BYTES = 1 << 30  # Enough that the launch and the L2 are lost in it.
# Blocks per multiprocessor. Which reads fastest depends on the size; the last is no limit.
READ_GRIDS = (1, 2, 4, 1 << 20)


def current_capability() -> int:
    major, minor = torch.cuda.get_device_capability()
    return int(10 * major + minor)


def current_stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"a kernel of probes.cu did not start (CUDA error {status})")


class Gpu:
    def __init__(self, probes: Path) -> None:
        properties = torch.cuda.get_device_properties(0)
        self.probes = ctypes.CDLL(str(probes))
        self.multiprocessors = properties.multi_processor_count
        self.evict_cache = cache_evictor()
        self.bytes_per_us = self.measure_reading()
        self.operations_per_us = self.measure_products()

    def read(self, tensor: Tensor, blocks_per_multiprocessor: int = READ_GRIDS[-1]) -> None:
        data, size = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_longlong(tensor.nbytes)
        blocks = blocks_per_multiprocessor * self.multiprocessors
        check(self.probes.launch_read(data, size, blocks, current_stream()))

    def measure_reading(self) -> float:
        zeros = torch.zeros(READ_BYTES, dtype=torch.uint8, device="cuda")
        reader = Contender(self.read, [[zeros]])
        race([reader], is_sustained=False)
        return READ_BYTES / min(reader.samples_us)

    def measure_products(self) -> float | None:
        """None where the probe has no bf16 products, or the card has faster ones."""
        if current_capability() < 80 or 100 <= current_capability() < 120:
            return None
        operations = ctypes.c_double()

        def multiply() -> None:
            blocks = 16 * self.multiprocessors
            check(self.probes.launch_products(blocks, ctypes.byref(operations), current_stream()))

        multiplier = Contender(multiply, [[]])
        race([multiplier], is_sustained=False)
        return operations.value / min(multiplier.samples_us)
