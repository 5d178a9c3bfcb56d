"""The generic export from PyTorch. Put a built export of rmsnorm on PYTHONPATH."""

import unittest

import rmsnorm
import torch
from torch import Tensor


def inputs(rows: int, width: int, device: str) -> list[Tensor]:
    shapes = [(rows, width), (rows, width), (width,)]
    return [torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in shapes]


def assert_right(found: tuple[Tensor, ...], x: Tensor, residual: Tensor, weight: Tensor) -> None:
    total = x.float() + residual.float()
    out = torch.nn.functional.rms_norm(total, weight.shape, weight.float(), eps=1e-5)
    torch.testing.assert_close([own.float() for own in found], [total, out], rtol=5e-3, atol=1e-6)


@unittest.skipUnless(torch.cuda.is_available(), "there is no GPU")
class OnGpu(unittest.TestCase):
    def test_agrees_with_pytorch(self) -> None:
        for size in [(1, 8), (777, 5120)]:
            tensors = inputs(*size, "cuda")
            assert_right(rmsnorm.forward(*tensors), *tensors)

    def test_copies_views(self) -> None:
        views = [tensor[..., 8:] for tensor in inputs(9, 72, "cuda")]
        assert_right(rmsnorm.forward(*views), *views)

    def test_replays_in_a_graph(self) -> None:
        tensors = inputs(64, 4096, "cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            found = rmsnorm.forward(*tensors)
        tensors[0].normal_()
        graph.replay()
        assert_right(found, *tensors)


if __name__ == "__main__":
    unittest.main()
