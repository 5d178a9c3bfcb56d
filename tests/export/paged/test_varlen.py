"""flash_attn_varlen_func of a built export, against attention in fp64. PAGED_CASES, PAGED_SEED
and PAGED_LONGEST choose the drawn batches."""

import itertools
import os
import random
import unittest

import torch
from paged_attn import DTYPE, HEAD_DIM, KV_HEADS, Q_HEADS, flash_attn_varlen_func
from paged_attn._built import DEVICE_TYPE as DEVICE

LONGEST = int(os.environ.get("PAGED_LONGEST", "3000" if DEVICE == "cuda" else "150"))


def ints(values):
    return torch.tensor(list(values), dtype=torch.int32, device=DEVICE)


def offsets(lengths):
    return ints(itertools.accumulate(lengths, initial=0))


def randn(*shape):
    return torch.randn(*shape, HEAD_DIM).to(DEVICE, DTYPE)


def reference(
    q, k, v, causal=False, window_size=(-1, -1), softmax_scale=None, softcap=0, s_aux=None
):
    k, v = (x.double().repeat_interleave(Q_HEADS // KV_HEADS, 1) for x in (k, v))
    scale = HEAD_DIM**-0.5 if softmax_scale is None else softmax_scale
    logits = torch.einsum("qhd,khd->hqk", q.double(), k) * scale
    if softcap:
        logits = softcap * torch.tanh(logits / softcap)
    ahead = (torch.arange(len(k)) - torch.arange(len(k) - len(q), len(k))[:, None]).to(DEVICE)
    left, right = window_size[0], 0 if causal else window_size[1]
    hidden = ((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0))
    logits = logits.masked_fill(hidden, -torch.inf)
    lse = logits.logsumexp(-1)
    if s_aux is not None:
        lse = torch.logaddexp(lse, s_aux.double()[:, None])
    return torch.einsum("hqk,khd->qhd", (logits - lse[..., None]).exp().nan_to_num(), v), lse


def engine_cache(layout, pages, page_size):
    """K and V as [page, slot, head, dim] views, full of NaN."""
    if layout == "vllm":
        return (randn(pages, KV_HEADS, page_size, 2) * torch.nan).transpose(1, 2).unbind(3)
    if layout == "unaligned":
        return (randn(2, pages, page_size, KV_HEADS, 2) * torch.nan).flatten(4)[
            ..., 1 : HEAD_DIM + 1
        ]
    return randn(2, pages, page_size, KV_HEADS) * torch.nan


class Batch:
    def __init__(self, lengths, page_size=16, layout="plain", padding=0):
        q_lens, kv_lens = zip(*lengths)
        self.q_lens = q_lens
        self.keys, self.values = ([randn(n, KV_HEADS) for n in kv_lens] for _ in "kv")
        # As a slice of a fused projection.
        q = randn(sum(q_lens) + padding, Q_HEADS + 2)[:, 1:-1]
        self.arguments = {"q": q, "cu_seqlens_q": offsets(q_lens), "max_seqlen_q": max(q_lens)}
        if layout == "packed":
            packed = {"k": torch.cat(self.keys), "v": torch.cat(self.values)}
            self.arguments |= packed | {"cu_seqlens_k": offsets(kv_lens)}
            return
        width = max(kv_lens) // page_size + 1
        k, v = engine_cache(layout, len(lengths) * width, page_size)
        table = torch.randperm(len(k)).view(-1, width).to(DEVICE, torch.int32)
        for row, keys, values in zip(table, self.keys, self.values):
            index = torch.arange(len(keys), device=DEVICE)
            k[row[index // page_size], index % page_size] = keys
            v[row[index // page_size], index % page_size] = values
            row[-(-len(keys) // page_size) :] = -1
        self.arguments |= {"k": k, "v": v, "seqused_k": ints(kv_lens)}
        self.arguments["block_table"] = torch.nn.functional.pad(table, (1, 0))[:, 1:]

    def expect(self, out, lse, **features):
        used = sum(self.q_lens)
        queries = self.arguments["q"][:used].split(self.q_lens)
        parts = [reference(*own, **features) for own in zip(queries, self.keys, self.values)]
        right, right_lse = torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts], 1)
        assert ((out[:used] - right).norm(dim=-1) <= 0.01 * right.norm(dim=-1) + 1e-4).all()
        torch.testing.assert_close(lse[:, :used].double(), right_lse, atol=1e-3, rtol=1e-4)
        assert not out[used:].any()

    def check(self, **features):
        results = flash_attn_varlen_func(**self.arguments, **features, return_softmax_lse=True)
        self.expect(*results, **features)


class Varlen(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def test_drawn_batches(self):
        first = int(os.environ.get("PAGED_SEED", "0"))
        for seed in range(first, first + int(os.environ.get("PAGED_CASES", "24"))):
            draw = random.Random(seed)
            most = draw.choice([1, 4, 20, LONGEST // 2])
            lengths = [
                (draw.choice([0, 1, 1, draw.randint(1, most)]), draw.choice([0, 1, 64, n, n, n]))
                for n in (draw.randint(1, LONGEST) for _ in range(draw.randint(1, 6)))
            ]
            features = {
                "causal": draw.random() < 0.7,
                "window_size": (draw.choice([-1, -1, 0, 5, 70]), draw.choice([-1, 9])),
                "softmax_scale": draw.choice([None, None, 0.3, -0.1, 0.0]),
                "softcap": draw.choice([0, 2.5]),
                "s_aux": draw.choice([None, torch.randn(Q_HEADS, device=DEVICE).to(DTYPE)]),
            }
            layout = ["plain", "vllm", "packed", "unaligned"][seed % 4]
            with self.subTest(seed=seed):
                page_size = draw.choice([1, 3, 16, 64, 256])
                Batch(lengths, page_size, layout, draw.choice([0, 3])).check(**features)

    def test_split_keys(self):
        long = max(3 * LONGEST, 1100)
        for lengths in [(1, long)], [(12, long)], [(70, long), (1, long), (0, 5), (9, 20)]:
            with self.subTest(lengths=lengths):
                Batch(lengths).check(causal=True)

    @unittest.skipUnless(DEVICE == "cuda", "is for a path that only a GPU has")
    def test_many_short_sequences(self):
        Batch([(min(i % 7, 1), i * LONGEST // 300) for i in range(70)], padding=3).check(
            causal=True
        )

    def test_writes_to_out(self):
        batch = Batch([(3, 9), (1, 30)])
        expected = flash_attn_varlen_func(**batch.arguments)
        for out in torch.empty_like(expected), randn(4, Q_HEADS, 2)[:, :, 0]:
            self.assertIs(flash_attn_varlen_func(**batch.arguments, out=out, fa_version=3), out)
            self.assertTrue(torch.equal(out, expected))

    def test_takes_what_engines_pass(self):
        batch, sinks = Batch([(3, 9), (1, 30)]), torch.randn(Q_HEADS, device=DEVICE)
        idle = {"ver": 3, "attention_chunk": 0, "cp_world_size": 1, "cp_rank": 0, "mask_mod": None}
        results = flash_attn_varlen_func(
            **batch.arguments, **idle, sinks=sinks, window_size=[4, 0], return_softmax_lse=True
        )
        batch.expect(*results, s_aux=sinks, window_size=(4, 0))

    def test_refuses_what_it_cannot_compute(self):
        arguments = Batch([(3, 9), (1, 30)]).arguments
        for change, message in [
            ({"dropout_p": 0.1}, "dropout_p"),
            ({"alibi_slopes": torch.ones(Q_HEADS)}, "alibi_slopes"),
            ({"attention_chunk": 8}, "attention_chunk"),
            ({"cp_world_size": 2}, "cp_world_size"),
            ({"q_v": arguments["q"]}, "q_v"),
            ({"q": arguments["q"].float()}, "must be torch"),
            ({"q": arguments["q"][:, 1:]}, "was exported for"),
            ({"seqused_k": None}, "the keys' lengths"),
            ({"seqused_k": ints([1, 2, 3])}, "batch"),
            ({"seqused_k": arguments["seqused_k"].long()}, "int32"),
            ({"softcap": -1.0}, "softcap is -1"),
            ({"k": randn(1, 2000, KV_HEADS), "v": randn(1, 2000, KV_HEADS)}, "page_size is 2000"),
        ]:
            with self.assertRaisesRegex((ValueError, TypeError, NotImplementedError), message):
                flash_attn_varlen_func(**arguments | change)

    @unittest.skipUnless(DEVICE == "cuda", "needs a GPU")
    def test_one_graph_serves_every_step(self):
        steps = [[(1, 2000), (1, 7), (60, 60)], [(40, 900), (0, 0), (1, 2000)]]
        batches = [Batch(lengths, padding=64 - sum(q for q, _ in lengths)) for lengths in steps]
        fixed = {name: x.clone() for name, x in batches[0].arguments.items() if torch.is_tensor(x)}
        flash_attn_varlen_func(**fixed, causal=True)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = flash_attn_varlen_func(**fixed, causal=True, return_softmax_lse=True)
        for batch in batches:
            for name, tensor in fixed.items():
                tensor.copy_(batch.arguments[name])
            graph.replay()
            batch.expect(*results, causal=True)
