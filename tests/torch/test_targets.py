"""Imports and verdicts with the real PyTorch, in one process. PyTorch stands in for the kernels.

AUTOKERNEL_TEST_SAMPLE=all runs every operation, and a number N runs N of them.
"""

import base64
import json
import os
import random
import struct
import sys
import tempfile
import unittest
from functools import partial
from pathlib import Path
from unittest import mock

import torch

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "src/torch"))

from autokernel_torch.accuracy import Reference
from autokernel_torch.channel import Refusal, explain
from autokernel_torch.families import draw, families_of
from autokernel_torch.formulas import Fitter
from autokernel_torch.importer import import_target
from autokernel_torch.least_bytes import least_bytes
from autokernel_torch.operation import Inputs, Operation
from autokernel_torch.oracle import Oracle
from autokernel_torch.self_test import self_test
from autokernel_torch.signature import evaluate
from operations import OPERATIONS, PRELUDE, ROWS, function, module

torch.set_num_threads(1)


class Imported:
    def __init__(self, code, **request):
        files = code if isinstance(code, dict) else {"reference.py": code}
        usual = {
            "source": "op.py",
            "entry": "",
            "settings": {},
            "shapes": [],
            "budget": None,
            "source_hash": "",
        }
        with tempfile.TemporaryDirectory() as folder:
            sys.modules.pop("workloads", None)
            self.files = import_target(
                Path(folder), usual | request | {"name": "op", "files": files}
            )
            Path(folder, "signature.json").write_text(self.files["signature.json"])
            self.operation = Operation.load(folder, torch.device("cpu"))
        self.signature = self.operation.signature
        self.target = json.loads(self.files["target.json"])
        self.size = {name: self.target["cpu"]["scored"][0][name] for name in self.signature.axes}

    def self_test(self):
        return self_test(self.operation, self.size, 1)

    def failures(self, kernel, scalars=None, **size):
        """The families that refuse `kernel`, which maps the inputs by name to the results."""
        failed = []
        for seed, family in enumerate(families_of(self.operation.read)):
            inputs = draw(self.operation, self.size | size, family, 2 * seed)
            inputs = Inputs(inputs.size, inputs.tensors, scalars or inputs.scalars)
            found = kernel(**inputs.tensors, **inputs.scalars)
            found = found if isinstance(found, tuple) else (found,)
            results = {s.name: t.to(s.torch_dtype) for s, t in zip(self.operation.written, found)}
            if Reference(self.operation, inputs).judge(results).wrong_rows:
                failed.append(family)
        return failed

    def tensor(self, name):
        return next(spec for spec in self.signature.tensors if spec.name == name)


def example(name):
    return (ROOT / "examples" / f"{name}.py").read_text()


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


KERNELBENCH_STYLE = """import torch
class Model(torch.nn.Module):
    def __init__(self, channels, bias_shape):
        super().__init__()
        self.conv = torch.nn.Conv2d(channels, channels, 3, stride=2)
        self.bias = torch.randn(bias_shape).cuda()
    def forward(self, x):
        return (self.conv(x) + self.bias).flatten(1)
batch = 64
channels = 256
height = width = 1024
bias_shape = (channels, 1, 1)
def get_inputs():
    return [torch.rand(batch, channels, height, width, device="cuda")]
def get_init_inputs():
    return [channels, bias_shape]
"""


class Signatures(unittest.TestCase):
    def test_a_kernelbench_file(self):
        target = Imported(KERNELBENCH_STYLE, settings={"channels": 3})
        self.assertEqual(list(target.signature.axes), ["batch", "height", "width"])
        self.assertEqual(target.signature.axes["height"]["min"], 3)
        size = {"batch": 5, "height": 8, "width": 11}
        self.assertEqual(target.tensor("out").layout(size)[0], [5, 3 * 3 * 5])
        self.assertEqual(target.tensor("bias").shape, ["3", "1", "1"])
        self.assertIn("class Model", target.files["note.md"])

    def test_a_script_has_one_operation_among_its_other_parts(self):
        script = function("x", "return Result(x * options.gain)", ROWS) + (
            "import argparse, typing\n"
            "parser = argparse.ArgumentParser()\n"
            "parser.add_argument('--gain', default=3)\n"
            "options = parser.parse_args()\n"
            "class Result(typing.NamedTuple): y: torch.Tensor\n"
            "def main(): pass\n"
        )
        with mock.patch("sys.argv", ["worker", "folder"]):
            self.assertEqual(Imported(script).signature.entry, "op")

    def test_the_model_sees_the_code_and_the_attributes_of_a_library(self):
        with tempfile.TemporaryDirectory() as folder, mock.patch("sys.path", [*sys.path, folder]):
            Path(folder, "some_layers.py").write_text(
                f"{PRELUDE}LIMIT = 7\n"
                "def unused(x): return x\n"
                "def capped(x): return x.clamp(max=LIMIT)\n"
                "class Gate(nn.Module):\n"
                "    def __init__(self): super().__init__(); self.slope = 1.702\n"
                "    def forward(self, x): return capped(x * self.slope)\n"
            )
            note = Imported("import some_layers\n" + module("some_layers.Gate()", ROWS))
        note = note.files["note.md"]
        for shown in ("capped(x * self.slope)", "LIMIT = 7\ndef capped", "Gate(slope=1.702)"):
            self.assertIn(shown, note)
        self.assertNotIn("unused", note)

    def test_a_shape_cuts_every_size_that_is_timed(self):
        sizes = Imported(example("route"), shapes=["tokens=40,weight=2"]).target["gpu"]
        self.assertEqual([size["tokens"] for size in sizes["scored"] + sizes["off_grid"]], [40, 31])

    def test_roles_and_strides(self):
        append = Imported(OPERATIONS["cache_append"])
        self.assertEqual([s.role for s in append.signature.tensors], ["in_place", "input", "index"])
        self.assertEqual(append.signature.axes["n"]["max"], 12)
        self.assertEqual(Imported(OPERATIONS["transposed"]).tensor("a").strides, ["1", "n"])
        norm = Imported(OPERATIONS["batch_norm_training"])
        self.assertEqual(norm.tensor("running_var").role, "in_place")
        self.assertEqual(norm.tensor("out").strides[1], "side * side")

    def test_values_stay_where_the_code_needs_them(self):
        self.assertEqual(Imported(OPERATIONS["logarithm"]).tensor("x").values, "same_sign")
        self.assertEqual(Imported(OPERATIONS["binary"]).tensor("p").values, "shuffled")
        bins = function(
            "x, edges", "return torch.bucketize(x, edges)", f"{ROWS}, torch.arange(-2.0, 3)"
        )
        self.assertEqual(Imported(bins).tensor("edges").values, "given")

    def test_rows_vary_if_no_axis_is_named(self):
        code = "def op(x, w, k=2):\n return k * x.abs() * w\n"
        code += "abs = randn(8, 20)\nexample_inputs = abs[:, :8], randn(8)"
        target = Imported(PRELUDE + code)
        self.assertEqual(
            [s.shape for s in target.signature.tensors], [["rows", "8"], ["8"], ["rows", "8"]]
        )
        self.assertEqual(target.tensor("x").strides, ["20", "1"])
        self.assertEqual(target.signature.arguments["k"], {"constant": "2"})

    def test_an_axis_ends_where_the_code_fails_on_real_values(self):
        def ends(code):
            axis = Imported(code).signature.axes["n"]
            return axis["min"], axis["max"]

        positions = "return x + table[torch.arange(len(x))]"
        self.assertEqual(ends(function("x, table", positions, f"{ROWS}, randn(16, 96)")), (1, 12))
        gains = f"{ROWS}, torch.multinomial(rand(n), 3).float()"
        self.assertEqual(ends(function("x, g", "return x * g.sum()", gains)), (3, 48))

    def test_a_reference_that_fails_at_hidden_sizes_passes_no_kernel(self):
        oracle = Oracle(Imported(function("x", "return -x", ROWS)).operation)
        request = {"call": "fill", "family": 0, "seed": 1, "may_decline": True, "memory_bytes": 0}
        with mock.patch.object(oracle.operation, "given", side_effect=ValueError("no such size")):
            self.assertEqual(oracle.answer(request | {"size": {"n": 1}}), {})
            oracle.judged |= {(("n", 30),), (("n", 40),)}
            coverage = oracle.coverage({})
            self.assertRegex(coverage["unchecked"], "^1 of 3 sizes.*with ValueError\\.")
            self.assertTrue(coverage["has_gaps"])
            self.assertCountEqual(coverage["checked_sizes"], [{"n": 30}, {"n": 40}])
            oracle.judged.clear()
            with self.assertRaisesRegex(Refusal, "nearly all hidden sizes.*no such size"):
                for n in range(2, 20):
                    oracle.answer(request | {"size": {"n": n}})

    def test_the_files_own_seed_and_device_are_ignored(self):
        inputs = "torch.manual_seed(0) and randn(64, 8).to(0), randint(64, (n,))"
        operation = Imported(function("x, at", "return x[at]", inputs)).operation
        drawn = [draw(operation, {"n": 12}, "example", seed).tensors["at"] for seed in (0, 2)]
        self.assertFalse(torch.equal(*drawn))

    def test_the_files_default_device_stands_for_ours(self):
        model = "torch.set_default_device('cuda')\nmodel = torch.nn.Linear(96, 8)\n"
        code = Imported(
            f"{PRELUDE}\n{model}def get_inputs(n=12):\n    return {ROWS}"
        ).operation.code
        self.assertEqual(code.own_default_device(), torch.device("cpu"))

    def test_formulas_of_random_chains_of_windows(self):
        dice = random.Random(0)
        for _ in range(200):
            windows = [(dice.randint(1, 5), dice.randint(1, 3)) for _ in range(dice.randint(0, 3))]
            rise, step = dice.randint(1, 3), dice.choice([1, 1, 4])

            def probe(size, windows=windows, rise=rise, step=step):
                length = size["n"]
                for width, stride in windows:
                    length = (length - width) // stride + 1
                is_valid = length > 0 and size["n"] % step == 0
                return [size["n"], rise * length, length * size["b"]] if is_valid else None

            axes, formulas = Fitter(probe, {"n": 256, "b": 3}).fit({"n": 1024, "b": 12})
            for _ in range(20):
                size = {"n": 256} | {name: axis.draw(dice) for name, axis in axes.items()}
                self.assertEqual([evaluate(f, size) for f in formulas], probe(size), windows)
            self.assertTrue("n" in axes or step > 1)


def definition(**changes):
    row = {"shape": ["batch", "width"], "dtype": "bfloat16"}
    return {
        "axes": {"batch": {"type": "var"}, "width": {"type": "const", "value": 64}},
        "inputs": {"x": row, "scale": {"shape": None, "dtype": "float32"}},
        "outputs": {"y": row},
        "reference": "import torch\n@torch.no_grad()\ndef run(x, scale):\n    return x * scale",
    } | changes


def workloads(inputs, *batches):
    lines = [{"workload": {"axes": {"batch": n}, "inputs": inputs(n)}} for n in batches]
    return "\n".join(map(json.dumps, lines))


class Definitions(unittest.TestCase):
    def test_its_workloads_are_scored(self):
        lines = workloads(lambda n: {"scale": {"type": "scalar", "value": 1}}, 70, 2)
        target = Imported(
            {"definition.json": json.dumps(definition(), sort_keys=True), "workloads.jsonl": lines}
        )
        self.assertEqual([size["batch"] for size in target.target["gpu"]["scored"]], [2, 70])
        self.assertEqual(target.signature.axes["batch"]["min"], 1)
        self.assertEqual(target.signature.example_scalars, {"scale": 1})
        self.assertLessEqual(target.self_test(), 1)

    def test_stored_indices_allow_only_their_sizes(self):
        files = {}
        for n in (2, 5):
            header = json.dumps({"k": {"dtype": "I32", "shape": [n], "data_offsets": [0, 4 * n]}})
            data = struct.pack(
                f"<Q{len(header)}s{n}i", len(header), header.encode(), *range(n)[::-1]
            )
            files[f"blob/{n}"] = base64.b64encode(data).decode()
        gather = definition(reference="def run(x, order):\n    return x[order]")
        gather["inputs"] = {
            "x": gather["inputs"]["x"],
            "order": {"shape": ["batch"], "dtype": "int32"},
        }
        files["definition.json"] = json.dumps(gather)
        files["workloads.jsonl"] = workloads(
            lambda n: {"order": {"type": "safetensors", "path": f"blob/{n}", "tensor_key": "k"}},
            2,
            5,
        )
        target = Imported(files)
        self.assertEqual(target.signature.only_sizes, [{"batch": 2}, {"batch": 5}])
        self.assertEqual(target.operation.example({"batch": 5})[0][1].tolist(), [4, 3, 2, 1, 0])
        self.assertLessEqual(target.self_test(), 1)


def stateful(statement):
    return module("nn.Identity()", ROWS) + (
        "model.calls, model.seen = 0, []\n"
        "model.register_buffer('mean', torch.zeros(96))\n"
        f"def _forward(self, x):\n    {statement}\n    return -x\n"
        "model.forward = _forward.__get__(model)\n"
    )


class Refusals(unittest.TestCase):
    def test_each_names_its_cause(self):
        broken = definition(axes={})
        cases = {
            "is random.*eval": module("nn.Dropout(0.1)", ROWS),
            "is random": function("x", "import random; return x * random.random()", ROWS),
            "is constant": function("x", "return x.amax(1, True).softmax(1)", ROWS),
            "op is constant": function("x", "return (x - x.mean(1, True)).mean(1)", ROWS),
            "op.py, line 6: NameError: name 'y'": function("x", "return y", ROWS),
            "op.py, line 1: SyntaxError": "def op(:\n",
            "op.py, line 1: ModuleNotFoundError.*PYTHONPATH": "import not_installed_here\n",
            "line 2: SystemExit": "import sys\nsys.exit(3)\n",
            "no example inputs": "def op(x): return x\n",
            "defines a, b.*--target op.py:b": "def a(x): pass\ndef b(x): pass\n",
            "do not fit op": function("x, y", "return x", ROWS),
            "float64 tensor": function("x", "return x.double()", ROWS),
            "global `W`": function("x", "return x * W", ROWS) + "W = randn(96)\n",
            "_g uses the global `T`": function("x", "return _g(x)", ROWS)
            + "T = {'w': randn(96)}\ndef _g(x): return x * T['w']\n",
            "`self.steps` holds tensors.*ModuleList": module("nn.Identity()", ROWS)
            + "model.steps = [nn.Linear(96, 8)]\n"
            + "model.forward = (lambda self, x: self.steps[0](x)).__get__(model)\n",
            "defines norm, op. Say": function("x", "return norm(x).relu()", ROWS)
            + "norm = nn.LayerNorm(96)\n",
            "sets `self.mean`.*copy_": stateful("self.mean = x.mean(0) + self.mean"),
            "sets `self.loss`": stateful("self.loss = x.square().mean()"),
            "sets `self.calls`": stateful("self.calls += 1"),
            r"sets `self.seen\[0]`": stateful("self.seen.append(x)"),
            r"sets `d\['y']`": function(
                "d", "d['y'] = -d['x']; return -d['y']", f"[dict(x={ROWS})]"
            ),
            "op is bound to tensors": function("x", "pass", ROWS)
            + "class _Scale:\n    def __call__(self, x): return x * self.w\n"
            + "op = _Scale()\nop.w = randn(96)\n",
            "`op` is compiled": function("x", "return -x", ROWS) + "op = torch.jit.script(op)\n",
            "returns nothing": function("x", "return -x", "None"),
            "AssertionError: assert x.is_cuda": function("x", "assert x.is_cuda", ROWS),
            "line 1: ImportError.*full names": "from .layers import Norm\n",
            "does not always have the shape": function("x", "return x[x > 0]", ROWS),
            "`m` is always True": function("x, m", "return x * m", f"{ROWS}, torch.ones(96) > 0"),
            "no new tensor": function("x", "return x", ROWS),
            "too large": function("x", "return -x", "randn(1 << 20, 1 << 20).T", ""),
            "schema: 'batch' is missing": {
                "definition.json": json.dumps(broken),
                "workloads.jsonl": workloads(
                    lambda n: {"scale": {"type": "scalar", "value": 1}}, 1
                ),
            },
        }
        for expected, code in cases.items():
            with self.subTest(expected):
                try:
                    Imported(code)
                    message = "accepted"
                except (Exception, SystemExit) as error:
                    message = explain(error)
                self.assertRegex(message, expected)


if __name__ == "__main__":
    unittest.main()
