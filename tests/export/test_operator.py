"""An export's PyTorch operator. Run it with a built export's folder on PYTHONPATH."""

import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import torch
from gqa_attn import HEAD_DIM, KV_HEADS, Q_HEADS, attention
from reference import reference, worst_error

# (batch, q_len, kv_len): prefill, chunk, draft, decode and batched decode.
SIZES = [(2, 333, 333), (1, 150, 1201), (2, 4, 3001), (1, 1, 9001), (7, 1, 515)]
DECODE = (1, 1, 4096)


def inputs(batch, q_len, kv_len, device="cuda"):
    shapes = [(q_len, Q_HEADS), (kv_len, KV_HEADS), (kv_len, KV_HEADS)]
    return [torch.randn(batch, *s, HEAD_DIM, dtype=torch.bfloat16, device=device) for s in shapes]


def inside_nan(tensor, dim, before, after):
    """The same values, as a slice of a larger tensor of NaN."""
    shape = list(tensor.shape)
    shape[dim] += before + after
    return tensor.new_full(shape, torch.nan).narrow(dim, before, tensor.shape[dim]).copy_(tensor)


def head_major_cache(tensor):
    return inside_nan(tensor.transpose(1, 2), 2, 0, 37).transpose(1, 2)


def misaligned(tensor):
    return inside_nan(tensor.flatten(), 0, 8, 0).view(tensor.shape)


def capture(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, function()


class Refusals(unittest.TestCase):
    """Meta tensors take the path that torch.compile traces."""

    def refuses(self, kind, message, change):
        for device in ["meta"] + ["cuda"] * torch.cuda.is_available():
            with self.subTest(device), self.assertRaisesRegex(kind, message):
                attention(*change(*inputs(2, 3, 5, device)))

    def test_dtypes(self):
        self.refuses(TypeError, "torch.float16", lambda q, k, v: (q.half(), k.half(), v.half()))
        self.refuses(TypeError, "torch.float32", lambda q, k, v: (q, k, v.float()))

    def test_shapes(self):
        self.refuses(ValueError, "batch, token", lambda q, k, v: (q[0], k[0], v[0]))
        self.refuses(ValueError, "one batch", lambda q, k, v: (q[:1], k, v))
        self.refuses(ValueError, "alike", lambda q, k, v: (q, k, v[:, :4]))
        self.refuses(ValueError, "as many keys", lambda q, k, v: (q, k[:, :2], v[:, :2]))
        self.refuses(ValueError, "exported for", lambda q, k, v: (q[:, :, 1:], k, v))
        self.refuses(ValueError, "exported for", lambda *all: [x[..., :32] for x in all])
        self.refuses(ValueError, "transpose", lambda *all: [x.transpose(1, 2) for x in all])

    def test_gradients(self):
        self.refuses(RuntimeError, "no_grad", lambda q, k, v: (q, k.requires_grad_(), v))

    def test_cpu_tensors(self):
        with self.assertRaisesRegex(ValueError, "not on cpu"):
            attention(*inputs(1, 1, 1, "cpu"))


@unittest.skipUnless(torch.cuda.is_available(), "there is no GPU")
class OnGpu(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def assert_right(self, out, tensors):
        self.assertEqual((out.shape, out.dtype), (tensors[0].shape, torch.bfloat16))
        self.assertLess(worst_error(out, reference(*tensors)), 0.01)

    def test_aligned_views_are_used_in_place(self):
        for size in SIZES:
            dense = inputs(*size)
            for layout in [torch.clone, head_major_cache, lambda x: inside_nan(x, 2, 1, 2)]:
                with self.subTest(size=size, layout=layout):
                    views = [layout(tensor) for tensor in dense]
                    before = torch.cuda.memory_stats()["allocation.all.allocated"]
                    out = attention(*views)
                    after = torch.cuda.memory_stats()["allocation.all.allocated"]
                    self.assertLessEqual(after - before, 2)  # The output and the scratch.
                    self.assert_right(out, dense)

    def test_agrees_with_itself_when_q_was_just_written(self):
        """Q then comes from the L2 cache, and its loads can overtake a kernel's reads."""
        filler = torch.zeros(1 << 25, device="cuda")
        for size in [(4, 512, 512), (5, 400, 400), (8, 200, 200)]:
            q, k, v = inputs(*size)
            differences = []
            for _ in range(500):
                cached = attention(q.normal_(), k, v)
                filler.max()
                cold = attention(q, k, v).float()
                differences.append(((cached - cold).norm(dim=-1) / cold.norm(dim=-1)).max())
            self.assertLess(float(torch.stack(differences).max()), 0.02, size)

    def test_other_views_are_copied(self):
        layouts = [
            misaligned,
            lambda x: inside_nan(x, 3, 0, 8),
            lambda x: x.transpose(1, 3).contiguous().transpose(1, 3),
            lambda x: x[:1].expand_as(x),
        ]
        for layout in layouts:
            for index in range(3):
                with self.subTest(layout=layout, index=index):
                    tensors = inputs(2, 5, 130)
                    tensors[index] = layout(tensors[index])
                    self.assert_right(attention(*tensors), tensors)

    def test_empty_and_split_inputs(self):
        self.assertEqual(attention(*inputs(0, 3, 5)).shape, (0, 3, Q_HEADS, HEAD_DIM))
        self.assertEqual(attention(*inputs(1, 0, 0)).shape, (1, 0, Q_HEADS, HEAD_DIM))
        q, k, v = inputs(1, 1, 5)
        with self.assertRaisesRegex(ValueError, "one NVIDIA GPU"):
            attention(q, k.cpu(), v)

    def test_waits_for_the_current_stream(self):
        source, tensors = inputs(*DECODE), inputs(*DECODE)
        attention(*tensors)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            torch._foreach_copy_(tensors, source)
            out = attention(*tensors)
        torch.cuda.synchronize()
        self.assert_right(out, source)

    def race(self, calls):
        """Queues each call on a stream and a thread of its own, all behind a pause."""

        def queue(call):
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.cuda._sleep(50_000_000)
                return [call() for _ in range(50)]

        torch.cuda.synchronize()
        with ThreadPoolExecutor(len(calls)) as pool:
            outputs = list(pool.map(queue, calls))
        torch.cuda.synchronize()
        return outputs

    def test_two_streams_and_two_graphs_at_once(self):
        for size in [(1, 1, 700), DECODE, (1, 4, 3001), (1, 300, 300)]:
            sets = [inputs(*size) for _ in range(4)]
            graphs = [capture(lambda s=s: attention(*s)) for s in sets[2:]]
            calls = [lambda s=s: attention(*s) for s in sets[:2]]
            calls += [lambda g=g, out=out: g.replay() or out.clone() for g, out in graphs]
            for tensors, outputs in zip(sets, self.race(calls), strict=True):
                self.assertLess(worst_error(torch.stack(outputs), reference(*tensors)), 0.01)

    def test_a_graph_replays_on_new_values(self):
        for size in SIZES:
            tensors = inputs(*size)
            graph, out = capture(lambda tensors=tensors: attention(*tensors))
            for _ in range(2):
                torch._foreach_copy_(tensors, inputs(*size))
                graph.replay()
                self.assert_right(out, tensors)

    def test_compile(self):
        def layer(q, k, v):
            return attention(q.transpose(1, 2) * 2, k, v) * 2

        for options in [{"dynamic": True}, {"mode": "reduce-overhead"}]:
            torch.compiler.reset()
            compiled = torch.compile(layer, fullgraph=True, **options)
            for size in [(2, 70, 200)] * 3 + [(3, 90, 333)] * ("dynamic" in options):
                q, k, v = inputs(*size)
                out = compiled(q.transpose(1, 2).contiguous(), k, v)
                self.assert_right(out / 2, (q * 2, k, v))

    def test_opcheck(self):
        torch.library.opcheck(torch.ops.gqa_attn.attention.default, tuple(inputs(2, 5, 70)))

    def test_a_prefill_of_100000_tokens(self):
        q, k, v = inputs(1, 100_000, 100_000)
        torch.cuda.reset_peak_memory_stats()
        out = attention(q, k, v)
        scratch_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        self.assertLess(scratch_bytes, 64e6)
        self.assertTrue(out.isfinite().all())
        errors = []
        for end in [4, 129, 65_538, 100_000, *torch.randint(4, 100_000, (28,)).tolist()]:
            expected = reference(q[:, end - 4 : end], k[:, :end], v[:, :end])
            errors.append(worst_error(out[:, end - 4 : end], expected))
            self.assertLess(errors[-1], 0.01)
        print(f"\n100,000 tokens: {scratch_bytes} bytes of scratch, error {max(errors):.2%}")

    def test_calls_do_not_wait_for_the_gpu(self):
        tensors = inputs(*DECODE)
        q, k, v = (tensor.transpose(1, 2) for tensor in tensors)
        sdpa = torch.nn.functional.scaled_dot_product_attention
        calls = {
            "ours": lambda: attention(*tensors),
            "SDPA": lambda: sdpa(q, k, v, enable_gqa=True),
        }
        for name, call in calls.items():
            call()
            torch.cuda._sleep(1_000_000_000)
            start = time.perf_counter()
            for _ in range(200):
                call()
            print(f"\n{name}: {(time.perf_counter() - start) / 200 * 1e6:.1f} us of host time")
            self.assertFalse(torch.cuda.current_stream().query())
            torch.cuda.synchronize()


if __name__ == "__main__":
    unittest.main()
