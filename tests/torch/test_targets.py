"""How PyTorch code becomes a target, or why it cannot."""

import base64
import json
import random
import struct
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import torch
from autokernel_torch.channel import Refusal, explain
from autokernel_torch.families import draw
from autokernel_torch.formulas import Fitter
from autokernel_torch.oracle import Oracle
from autokernel_torch.signature import evaluate
from imported import Imported, example
from operations import OPERATIONS, PRELUDE, ROWS, function, module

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
DATACLASS = """from dataclasses import dataclass
@dataclass
class Out:
    kept: torch.Tensor
    kept_on_cpu: torch.Tensor
    turned: torch.Tensor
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

    def test_a_float_keeps_away_from_one_where_that_matters(self):
        body = "return x * (1 - decay) * gain / (1 - beta**3)"
        signature = Imported(
            function("x, beta=0.75, decay=0.9999, gain=0.75", body, ROWS)
        ).signature
        ranges = {scalar["name"]: scalar["range"] for scalar in signature.scalars}
        self.assertEqual(ranges, {"beta": [0.375, 0.875], "gain": [0.375, 1.5]})
        self.assertEqual(signature.arguments["decay"], {"constant": "0.9999"})

    def test_a_dataclass_of_results_that_keep_an_inputs_format(self):
        images = "randn(n, 4, 3, 5).to(memory_format=torch.channels_last)"
        body = "return Out(x.relu(), F.group_norm(x, 2), -x.contiguous().mT)"
        target = Imported(function("x", body, images) + DATACLASS)
        self.assertEqual(target.signature.result["class"], "autokernel_reference:Out")
        self.assertEqual(target.tensor("kept").strides, ["60", "1", "20", "4"])
        self.assertEqual(target.tensor("kept_on_cpu").strides, ["60", "15", "5", "1"])
        self.assertEqual(target.tensor("turned").strides, ["60", "15", "3", "1"])

    def test_writes_to_one_place_are_refused_if_their_order_shows(self):
        inputs = "randn(20, 4), randn(n, 4), randint(20, (n,))"
        for write in (
            "x[at] = y",
            "x.index_put_((at,), y)",
            "x.index_copy_(0, at, y)",
            "return x.scatter(0, at[:, None].expand_as(y), y)",
        ):
            with self.subTest(write), self.assertRaisesRegex(Refusal, "`at` without repeats"):
                Imported(function("x, y, at", write, inputs))
        Imported(function("x, y, at", "x[at] = y[0]; x.index_put_((at,), y, True)", inputs))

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
        request = {"call": "fill", "family": 0, "seed": 1, "may_decline": True}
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
