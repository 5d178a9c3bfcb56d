"""The generic export from PyTorch. Put a built export of rmsnorm on PYTHONPATH."""

import unittest

import rmsnorm
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx


def inputs(rows: int, width: int, device: str) -> list[Tensor]:
    shapes = [(rows, width), (rows, width), (width,)]
    return [torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in shapes]


def assert_right(found: tuple[Tensor, ...], x: Tensor, residual: Tensor, weight: Tensor) -> None:
    total = x.float() + residual.float()
    out = torch.nn.functional.rms_norm(total, weight.shape, weight.float(), eps=1e-5)
    torch.testing.assert_close([own.float() for own in found], [total, out], rtol=5e-3, atol=1e-6)


class WithoutGpu(unittest.TestCase):
    def test_traces_to_one_operator_for_any_number_of_rows(self) -> None:
        graph = make_fx(rmsnorm.forward, tracing_mode="symbolic")(*inputs(5, 64, "cpu")).graph
        (node,) = graph.find_nodes(op="call_function", target=torch.ops.rmsnorm.forward.default)
        for output in node.meta["val"]:
            self.assertIsInstance(output.shape[0], torch.SymInt)
            self.assertEqual((output.shape, output.dtype), ((5, 64), torch.bfloat16))

    def test_refuses_what_the_target_does_not_allow(self) -> None:
        with self.assertRaisesRegex(ValueError, "on one NVIDIA GPU, not on cpu"):
            rmsnorm.forward(*inputs(5, 64, "cpu"))
        with FakeTensorMode():
            x, residual, weight = inputs(5, 64, "cpu")
            with self.assertRaisesRegex(TypeError, "weight must be torch.bfloat16"):
                rmsnorm.forward(x, residual, weight.float())
            with self.assertRaisesRegex(ValueError, r"residual must be \[rows, width\]"):
                rmsnorm.forward(x, residual[1:], weight)
            with self.assertRaisesRegex(ValueError, r"x must be \[rows, width\]"):
                rmsnorm.forward(x[0], residual, weight)
            with self.assertRaisesRegex(RuntimeError, "no backward pass"):
                rmsnorm.forward(x, residual, weight.requires_grad_())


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
