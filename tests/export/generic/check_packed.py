"""What PyTorch makes of a generic export with no GPU. Put q4k-matvec's on PYTHONPATH as `packed`."""

import unittest

import packed
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx


def inputs():
    return torch.zeros(5, 288, dtype=torch.uint8), torch.zeros(512)


class WithoutGpu(unittest.TestCase):
    def test_traces_to_one_operator_for_any_number_of_rows(self):
        graph = make_fx(packed.forward, tracing_mode="symbolic")(*inputs()).graph
        (node,) = graph.find_nodes(op="call_function", target=torch.ops.packed.forward.default)
        output = node.meta["val"]
        self.assertIsInstance(output.shape[0], torch.SymInt)
        self.assertEqual((output.shape, output.dtype), ((5,), torch.float32))

    def test_refuses_what_the_target_does_not_allow(self):
        with self.assertRaisesRegex(ValueError, "on one NVIDIA GPU, not on cpu"):
            packed.forward(*inputs())
        with FakeTensorMode():
            weights, x = inputs()
            with self.assertRaisesRegex(TypeError, "x must be torch.float32"):
                packed.forward(weights, x.half())
            with self.assertRaisesRegex(ValueError, r"weights must be \[rows, columns // 16"):
                packed.forward(weights[:, 1:], x)
            with self.assertRaisesRegex(ValueError, r"x must be \[columns\]"):
                packed.forward(weights, x[None])
            with self.assertRaisesRegex(RuntimeError, "no backward pass"):
                packed.forward(weights, x.requires_grad_())
