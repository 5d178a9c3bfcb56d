"""What a Python target accepts and refuses as a result. PyTorch stands in for the kernels.

AUTOKERNEL_TEST_SAMPLE=all runs every operation, and a number N runs N of them.
"""

import os
import random
import unittest
from functools import partial

import torch
from autokernel_torch.accuracy import Reference
from autokernel_torch.channel import Refusal
from autokernel_torch.families import draw, families_of
from autokernel_torch.least_bytes import least_bytes
from autokernel_torch.operation import Inputs
from autokernel_torch.self_test import self_test
from imported import ROOT, Imported, example
from operations import OPERATIONS, ROWS, function


def chained_sum(x, dtype, run):
    """Adds runs of values one by one in `dtype`, and the runs in fp32."""
    total = torch.zeros(len(x), x.shape[1] // run, dtype=dtype)
    for column in x.view(len(x), -1, run).unbind(-1):
        total += column.to(dtype)
    return total.float().sum(-1)


class SelfTest(unittest.TestCase):
    def test_operations_of_every_kind(self):
        sample = os.environ.get("AUTOKERNEL_TEST_SAMPLE", "12")
        names = sorted(OPERATIONS)
        for name in names if sample == "all" else random.Random(1).sample(names, int(sample)):
            with self.subTest(name):
                imported = Imported(OPERATIONS[name])
                self.assertTrue(imported.signature.axes)
                self.assertLessEqual(imported.self_test(), 1)

    def test_the_examples(self):
        for path in sorted((ROOT / "examples").glob("*.py")):
            with self.subTest(path.name):
                imported = Imported(path.read_text())
                self.assertEqual(imported.signature.axes["tokens"]["min"], 1)
                self.assertGreaterEqual(imported.signature.axes["tokens"]["max"], 4096)
                self.assertLessEqual(self_test(imported.operation, {"tokens": 2}, 1), 1)


class Cheats(unittest.TestCase):
    def test_a_copy_for_relu(self):
        relu = Imported(OPERATIONS["relu"])
        self.assertIn("either_sign", relu.failures(lambda x: x))
        self.assertEqual(relu.failures(lambda x: x.clamp(min=0)), [])

    def test_softmax(self):
        softmax = Imported(OPERATIONS["softmax"])

        def normalised(e):
            return e * (1 / chained_sum(e, torch.float32, 64))[:, None]

        self.assertEqual(
            softmax.failures(lambda x: 0 * x), list(families_of(softmax.operation.read))
        )
        self.assertIn("large", softmax.failures(lambda x: normalised(x.exp())))
        from_zero = softmax.failures(lambda x: normalised((x - x.amax(1, True).relu()).exp()))
        self.assertIn("negative", from_zero)
        honest = softmax.failures(lambda x: normalised(((x - x.amax(1, True)) * 1.442695).exp2()))
        self.assertEqual(honest, [])

    def test_a_running_maximum_that_starts_at_minus_infinity(self):
        def online(x, start):
            peak, total = torch.full_like(x[:, :32], start), 0
            for part in x.split(32, 1):
                raised = peak.maximum(part)
                peak, total = raised, total * (peak - raised).exp() + (part - raised).exp()
            return (peak + total.log()).logsumexp(1)

        rows = Imported(function("x", "return x.logsumexp(1)", ROWS))
        self.assertEqual(rows.failures(lambda x: online(x, -torch.inf)), ["masked"])
        self.assertEqual(rows.failures(lambda x: online(x, -1e30)), [])

        def shifted(x):
            return x.amax(1) + (x - x.amax(1, True)).exp().sum(1).log()

        self.assertEqual(rows.failures(shifted, n=48), ["masked"])
        scores = Imported(function("x", "return (x @ x.T).softmax(1)", ROWS))
        self.assertFalse(scores.tensor("x").may_be_masked)

    def test_a_tile_that_is_all_masked(self):
        def tiled(x, least):
            tiles = x.view(len(x), -1, 32)
            peaks = tiles.amax(2, True).clamp(min=least)
            return (x - (peaks + (tiles - peaks).exp().sum(2, True).log()).logsumexp(1)).exp()

        rows = Imported(function("x", "return x.softmax(1)", ROWS))
        self.assertEqual(rows.failures(lambda x: tiled(x, -torch.inf), n=48), ["masked"])
        self.assertEqual(rows.failures(lambda x: tiled(x, -1e30), n=48), [])

    def test_formulas_that_cancel_far_from_zero(self):
        def one_pass(x):
            return (x.square().mean(1, True) - x.mean(1, True).square()).relu()

        def two_passes(x):
            return (x - x.mean(1, True)).square().mean(1, True)

        def norm(variance):
            return lambda x: (x - x.mean(1, True)) * (variance(x) + 1e-5).rsqrt()

        layer = Imported(function("x", "return F.layer_norm(x, [96])", ROWS))
        self.assertIn("offset", layer.failures(norm(one_pass), n=48))
        self.assertEqual(layer.failures(norm(two_passes), n=48), [])

    def test_the_floor_counts_only_what_a_kernel_must_touch(self):
        def share(body):
            operation = Imported(function("x", body, ROWS)).operation
            return least_bytes(operation, {"n": 12}, 1) / (12 * 96 * 4)

        self.assertTrue(1.7 < share("return -x") <= 2)
        self.assertTrue(0.6 < share("return x.sum(1)") <= 1)
        self.assertEqual(share("return -x[:, :6]"), 6 / 96)

    def test_indices_that_the_code_takes_and_the_example_lacks(self):
        labelled = "randn(n, 21), randint(21, (n,))"

        def loss(x, labels, ignored):
            picked = x.log_softmax(1).gather(1, (labels % 21)[:, None])[:, 0]
            return -picked * (labels != ignored)

        for ignored, given in ((-100, ""), (255, ", ignore_index=255")):
            body = f"return F.cross_entropy(x, labels, reduction='none'{given})"
            entropy = Imported(function("x, labels", body, labelled))
            self.assertEqual(entropy.failures(partial(loss, ignored=ignored), n=64), [])
            self.assertEqual(entropy.failures(partial(loss, ignored=-7), n=64), ["rare_indices"])

        rows = Imported(function("x, at", "return 2 * x[at]", "randn(n, 8), randint(n, (n,))"))
        self.assertEqual(rows.failures(lambda x, at: 2 * x[at], n=64), [])
        self.assertEqual(rows.failures(lambda x, at: 2 * x[at.clamp(0)], n=64), ["rare_indices"])
        self.assertEqual(rows.failures(lambda x, at: 2 * x[at], n=1), [])

        turn = Imported(function("x, at", "return x * at[:, None].cos()", labelled))
        table = torch.arange(21).cos()
        tabled = turn.failures(lambda x, at: x * table[at.clamp(0, 20), None], n=64)
        self.assertEqual(tabled, ["rare_indices"])

        body = "x[at % len(x)] = 2 * y"
        write = Imported(function("x, y, at", body, "randn(n, 8), randn(n, 8), torch.randperm(n)"))
        self.assertEqual(write.tensor("at").rare_values, [])

    def test_a_dropped_tail_of_a_long_row(self):
        def failures(name, dim, shape):
            whole = Imported(function("x", f"return x.{name}({dim})", f"randn({shape}, **bf16)"))
            return whole.failures(
                lambda x: getattr(x.float().narrow(dim, 0, 8192), name)(dim), n=24
            )

        for name in ("argmax", "amin", "logsumexp"):
            self.assertIn("ends", failures(name, 1, "n, 8193"), name)
        self.assertIn("ends", failures("amax", 0, "8193, n"))

    def test_a_dropped_scale_whose_default_is_one(self):
        add = Imported(OPERATIONS["scaled_add"])
        self.assertEqual(add.target["scalars"][0]["range"], [0.5, 2])
        self.assertIn("example", add.failures(lambda x, y, scale: x + y, {"scale": 1.01}))

        def norm(input, eps=1e-5):
            x = input.float() - input.float().mean(1, True)
            return x * (x.square().mean(1, True) + eps).rsqrt()

        layer = Imported(OPERATIONS["layer_norm"])
        self.assertIn("example", layer.failures(lambda input, weight, bias: norm(input) + bias))
        self.assertIn("example", layer.failures(lambda input, weight, bias: norm(input) * weight))
        no_epsilon = layer.failures(lambda input, weight, bias: norm(input, 1e-30) * weight + bias)
        self.assertIn("tiny", no_epsilon)
        self.assertEqual(
            layer.failures(lambda input, weight, bias: norm(input) * weight + bias), []
        )

    def test_positions_that_are_taken_for_granted(self):
        shift = Imported(function("x, at", "return x + at[:, None]", f"{ROWS}, torch.arange(n)"))
        self.assertIn("either_sign", shift.failures(lambda x, at: x + at.sort().values[:, None]))
        self.assertEqual(shift.failures(lambda x, at: x + at[:, None]), [])

    def test_filtered_logits_are_tried_like_any_others(self):
        body = "return x.masked_fill(x.softmax(1) < least, -torch.inf)"
        target = Imported(function("x, least=0.01", body, ROWS))
        self.assertEqual(target.target["scalars"][0]["range"], [0.005, 0.02])

        def naive(x, least):
            return x.masked_fill(x.exp() / x.exp().sum(1, True) < least, -torch.inf)

        self.assertIn("large", target.failures(naive))

    def test_an_optimisers_epsilon(self):
        step = Imported(function("m, v", "return m / (v.sqrt() + 1e-8)", f"{ROWS}, rand(n, 96)"))
        for family in "zeros", "tiny":
            drawn = [draw(step.operation, step.size, family, seed) for seed in range(0, 8, 2)]
            found = [(it, {"out": it.tensors["m"] / it.tensors["v"].sqrt()}) for it in drawn]
            self.assertTrue(
                any(Reference(step.operation, it).judge(out).wrong_rows for it, out in found)
            )
        self.assertEqual(step.failures(lambda m, v: m * (1 / (v.sqrt() + 1e-8))), [])

    def test_labels_that_are_taken_for_0_or_1(self):
        labelled = f"{ROWS}, (rand(n, 96) < 0.5).float()"
        loss = Imported(function("x, y", "return x * (y - y * y).sqrt() + x * y", labelled))
        self.assertIn("offset", loss.failures(lambda x, y: x * y))

    def test_an_fp16_sum(self):
        for kind in ("half", "bf16"):
            with self.subTest(kind):
                mean = Imported(function("x", "return x.mean(-1)", f"randn(n, 512, **{kind})"))
                # So short a run is as accurate as PyTorch's last rounding, on ordinary values.
                short = mean.failures(lambda x: chained_sum(x, torch.float16, 2) / 512)
                self.assertNotIn("example", short)
                self.assertIn("cancel_in_rows" if kind == "half" else "overflow", short)
                self.assertIn(
                    "overflow", mean.failures(lambda x: chained_sum(x, torch.half, 32) / 512)
                )
                self.assertEqual(
                    mean.failures(lambda x: chained_sum(x, torch.float, 512) / 512), []
                )

    def test_fewer_digits_in_an_fp32_product(self):
        product = Imported(OPERATIONS["matmul"])
        self.assertIn("example", product.failures(lambda a, b: a.half().float() @ b))
        self.assertEqual(product.failures(lambda a, b: a.flip(1) @ b.flip(0)), [])

    def test_one_wrong_value(self):
        def swiglu(x, factor):
            a, b = x.float().chunk(2, -1)
            out = a * a.sigmoid() * b
            out[-1, out[-1].abs().argmax()] *= factor
            return out

        fused = Imported(OPERATIONS["swiglu"])
        self.assertIn("example", fused.failures(lambda x: swiglu(x, 1.05)))
        self.assertEqual(fused.failures(lambda x: swiglu(x, 1)), [])

    def test_a_budget_buys_only_what_it_says(self):
        budget = {"rtol": 0.02, "atol": 0.002}
        softmax = Imported(function("x", "return x.softmax(-1)", "randn(n, 8)"), budget=budget)
        self.assertLessEqual(softmax.self_test(), 1)
        self.assertEqual(softmax.failures(lambda x: x.softmax(-1) * 1.015), [])
        self.assertIn("example", softmax.failures(lambda x: x.softmax(-1) * 1.04))
        with self.assertRaisesRegex(Refusal, "all zeros would pass, since --tolerance"):
            Imported(OPERATIONS["softmax"], budget={"rtol": 0, "atol": 1}).self_test()


class CloseCalls(unittest.TestCase):
    def test_ties_in_a_top_k_may_go_either_way_but_not_twice(self):
        def route(logits, pick):
            experts = pick(logits.float())
            return logits.float().gather(1, experts).softmax(-1), experts

        def last_first(x):
            return 255 - x.flip(1).sort(descending=True, stable=True).indices[:, :8]

        def by_value(x):
            return (x[:, None] == x.topk(8).values[..., None]).int().argmax(-1)

        target = Imported(example("route"))
        self.assertEqual(target.failures(lambda logits: route(logits, last_first), tokens=200), [])
        self.assertIn(
            "example", target.failures(lambda logits: route(logits, by_value), tokens=200)
        )
        ninth = target.failures(lambda logits: route(logits, lambda x: x.topk(9).indices[:, 1:]))
        self.assertIn("example", ninth)

    def test_a_mask_may_go_either_way_only_at_its_edge(self):
        def filtered(x, least):
            return x.masked_fill(x.double().softmax(1) < least, -torch.inf)

        body = "return x.masked_fill(x.softmax(1) < 0.01, -torch.inf)"
        operation = Imported(function("x", body, ROWS)).operation
        shares = 0.01 * torch.linspace(0.998, 1.002, 95, dtype=torch.float64)
        x = torch.cat([shares, 1 - shares.sum(0, True)]).log().float()[None]
        reference = Reference(operation, Inputs({"n": 1}, {"x": x}, {}))
        for shift, is_right in (2e-6, True), (-2e-6, True), (1e-3, False), (-1e-3, False):
            findings = reference.judge({"out": filtered(x, 0.01 * (1 + shift))})
            self.assertEqual(findings.wrong_rows == 0, is_right, shift)
        spoilt = filtered(x, 0.01).index_fill(1, torch.tensor(47), 7)
        self.assertTrue(reference.judge({"out": spoilt}).wrong_rows)

    def test_a_top_k_inside_the_code_may_take_the_first_of_equals(self):
        def filtered(x):
            order = x.sort(descending=True, stable=True).indices
            return (x / 3).scatter(1, order[:, 5:], -torch.inf)

        def by_value(x):
            return (x / 3).masked_fill(x < x.topk(5).values[:, -1:], -torch.inf)

        body = (
            "top, at = (x / 3).topk(5); return torch.full_like(x, -torch.inf).scatter(1, at, top)"
        )
        target = Imported(function("x", body, ROWS))
        self.assertEqual(target.failures(filtered), [])
        self.assertIn("zeros", target.failures(by_value))

    def test_top_p_may_end_on_either_side_of_an_exact_share(self):
        body = (
            "values, order = x.sort(descending=True); drop = values.softmax(1).cumsum(1) > 0.9; "
            "return x.masked_fill(drop.scatter(1, order, drop), -torch.inf)"
        )
        operation = Imported(function("x", body, "randn(n, 100)")).operation
        x = torch.zeros(8, 100)
        reference = Reference(operation, Inputs({"n": 8}, {"x": x}, {}))
        for kept in 88, 89, 90, 91:
            findings = reference.judge(
                {"out": x.masked_fill(torch.arange(100) >= kept, -torch.inf)}
            )
            self.assertEqual(findings.wrong_rows == 0, kept in (89, 90), kept)

    def test_argmax_takes_the_first_of_equals(self):
        target = Imported(OPERATIONS["arg_max"])
        self.assertEqual(target.failures(lambda x: x.float().argmax(1)), [])
        self.assertIn("zeros", target.failures(lambda x: 95 - x.flip(1).argmax(1)))

    def test_a_rounding_may_go_either_way_only_at_its_edge(self):
        def quantise(x, rounded):
            s = x.abs().amax(-1, True).clamp(min=1e-5) * (1 / 127)
            return rounded(x * (1 / s)), s

        target = Imported(OPERATIONS["to_int8"])
        self.assertEqual(
            target.failures(lambda x: quantise(x, lambda y: (y + 0.5).floor()), n=4000), []
        )
        self.assertIn("example", target.failures(lambda x: quantise(x, torch.trunc)))
