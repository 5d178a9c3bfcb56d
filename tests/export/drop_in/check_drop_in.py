"""Exports of mix.py and of network.py's plan, from PyTorch. Put both, built, on PYTHONPATH.

They run on the device that they were built for. Pass a class's name to run only that.
"""

import copy
import importlib
import inspect
import itertools
import pickle
import types
import unittest
from unittest import mock

import limits
import torch
from gated import Gated
from mix import get_inputs
from mix import mix as original
from network import Network
from torch._dynamo.testing import CompileCounterWithBackend


def same(found, expected):
    def plain(tensor):
        return tensor.float() if tensor.is_floating_point() else tensor

    leaves = torch.utils._pytree.tree_leaves
    torch.testing.assert_close([*map(plain, leaves(found))], [*map(plain, leaves(expected))])


class WithPackage(unittest.TestCase):
    def load(self, name):
        self.kernel = importlib.import_module(name)
        self.device = self.kernel._built.DEVICE_TYPE
        self.backend = "inductor" if self.device == "cuda" else "aot_eager"
        self.kernel.use_kernel("always")
        torch.compiler.reset()
        torch.manual_seed(0)
        torch.set_default_device(self.device if self.device == "cuda" else None)
        torch.set_grad_enabled(False)


class Function(WithPackage):
    def setUp(self):
        self.load("fast_mix")

    def check(self, args, reason=None, function=None, like=original, **keywords):
        """It does as the original does, with the kernel unless there is a reason."""
        if function is None:
            choice = self.kernel.explain(*args, **keywords)
            self.assertEqual(choice.uses_kernel, reason is None, choice.reason)
            self.assertIn(reason or "", choice.reason)
        copies = copy.deepcopy(args)
        calls = self.kernel.kernel_calls()
        found = (function or self.kernel.mix)(*args, **keywords)
        self.assertEqual(self.kernel.kernel_calls() - calls, int(reason is None))
        same((found, args), (like(*copies, **keywords), copies))
        self.assertIs(found[1], args[0])
        self.assertIs(found[0].packed.dtype, torch.float8_e4m3fn)

    def test_has_the_signature(self):
        self.assertEqual(inspect.signature(self.kernel.mix), inspect.signature(original))
        self.assertIs(pickle.loads(pickle.dumps(self.kernel.mix)), self.kernel.mix)
        state, table, picks, gate = get_inputs()
        self.check((state, table), gate=gate, picks=picks, scale=0.75)
        with self.assertRaisesRegex(TypeError, r"mix\(\) missing"):
            self.kernel.mix(state, table)

    def test_takes_any_size_and_address(self):
        for rows in 2, 6, 19:
            self.check(get_inputs(rows))
        state, table, picks, gate = get_inputs(7)
        version = state._version
        self.check((state[1:], table, picks[1:], gate[1:]))
        self.assertGreater(state._version, version)

    def test_leaves_the_rest_to_the_original(self):
        state, table, picks, gate = args = get_inputs()
        self.check(args, "negate is not False", negate=True)
        self.check(args, "scale is not from", scale=1e9)
        self.check(args, "scale is not a float", scale=torch.tensor(0.5))
        self.check((state, table.float(), picks, gate), "table is not torch.bfloat16")
        self.check((state, table, picks, gate.contiguous()), "gate has other strides")
        self.check((state, table, picks[:1], gate), "picks does not have the shape [rows]")
        self.check((state, table.repeat(2, 1), picks, gate), "table does not have the shape")
        self.check(get_inputs(0), "rows is not")
        self.check(get_inputs(self.kernel._signature.FIELDS["rows"].max + 1), "rows is not")
        with torch.autocast(self.device):
            self.check(args, "autocast")
        self.assertIn("is on meta", self.kernel.explain(*(it.to("meta") for it in args)).reason)
        self.kernel.use_kernel("never")
        self.check(args, "never")

    def test_does_not_read_a_negated_view(self):
        *others, gate = get_inputs()
        self.assertIn("negation", self.kernel.explain(*others, torch._neg_view(gate)).reason)

    def test_keeps_its_own_copy_of_a_file_beside_the_users(self):
        self.assertIsNot(self.kernel.original.__globals__["limits"], limits)
        with mock.patch.object(limits, "LARGEST", 0.1):
            packed = self.kernel.mix(*get_inputs(), negate=True)[0].packed
        self.assertGreater(packed.float().max(), 1)

    def test_does_not_update_what_it_reads(self):
        _, _, picks, gate = get_inputs(5)
        state = torch.ones(5, 8, dtype=torch.float16)
        self.check((state, state.view(torch.bfloat16), picks, gate), "overlaps table")

    def test_gives_gradients(self):
        state, table, picks, gate = get_inputs()
        with torch.enable_grad():
            self.kernel.mix(state, table.requires_grad_(), picks, gate)[1].sum().backward()
        self.assertTrue(table.grad.any())

    def test_uses_the_kernel_only_near_where_it_won(self):
        wins = self.kernel._wins
        regions = wins.winning_regions([{"rows": 4}, {"rows": 8}, {"rows": 64}], [{"rows": 24}])
        with mock.patch.multiple(wins, _REGIONS=regions):
            self.kernel.use_kernel("as_in_a_graph")
            for rows in 2, 6, 16, 32, 128:
                self.check(get_inputs(rows))
            for rows in 17, 24, 31, 129:
                self.check(get_inputs(rows), "was not")

            counter = CompileCounterWithBackend(self.backend)
            compiled = torch.compile(self.kernel.mix, backend=counter, fullgraph=True, dynamic=True)
            self.check(get_inputs(3), function=compiled)
            graphs = counter.frame_count
            for rows in 9, 16:
                self.check(get_inputs(rows), function=compiled)
            self.assertEqual(counter.frame_count, graphs)
            # Inductor leaves out the roundings between steps.
            theirs = torch.compile(original, backend=self.backend, dynamic=True)
            self.check(get_inputs(24), "it lost", function=compiled, like=theirs)

    def test_leaves_a_short_call_to_the_original_outside_a_graph(self):
        eager, choice = self.kernel._eager, self.kernel._choice
        self.assertEqual(eager.STORED["torch_calls"], 9)
        won = [{"size": {"rows": 128}, "peer_us": 4 * eager.HOST_US}]
        with (
            mock.patch.object(self.kernel._wins, "_REGIONS", [{"rows": (2, 256)}]),
            mock.patch.object(eager, "MEASURED", won),
        ):
            self.kernel.use_kernel("where_faster")
            with mock.patch.dict(eager.STORED, torch_calls=100):
                self.check(get_inputs(8))
            with mock.patch.dict(eager.STORED, torch_calls=1):
                self.check(get_inputs(64))
                self.check(get_inputs(16), "only in a CUDA graph")
            with mock.patch.object(self.kernel._function, "_choose", side_effect=AssertionError):
                self.check(get_inputs(16), "it is not chosen again", self.kernel.mix)
            with mock.patch.object(choice, "is_capturing", lambda: True):
                self.check(get_inputs(16))

    def test_keeps_to_what_was_checked_if_the_reference_has_failed(self):
        for has_gaps, between in (True, "none that was checked"), (False, None):
            checked = {"fields": ["rows"], "sizes": [[3], [9]], "has_gaps": has_gaps}
            with mock.patch.object(self.kernel._choice, "_CHECKED", checked):
                self.kernel.use_kernel("always")
                self.check(get_inputs(9))
                self.check(get_inputs(5), between)
                self.check(get_inputs(10), "none that was checked")

    def test_passes_2_or_4_gib_only_as_a_timed_size_did(self):
        choice = self.kernel._choice
        gate = next(rule for rule in choice.INPUTS if rule.name == "gate")  # 64 bytes a row.
        for rows, limit in (160, 2**31), (2**25 + 1, 2**32), (2**26 + 1, 2**62):
            self.assertEqual(choice._byte_limit(gate, [{"rows": 8}, {"rows": rows}]), limit)
        with mock.patch.object(choice, "_BYTE_LIMITS", [640] * len(choice._BYTE_LIMITS)):
            self.check(get_inputs(10))
            self.check(get_inputs(11), "gate is over")

    @unittest.skipUnless(torch.cuda.is_available(), "there is no GPU")
    def test_replays_in_a_graph(self):
        args = get_inputs()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            found = self.kernel.mix(*args)
        self.assertEqual(self.kernel.explain(*args).uses_kernel, True)
        args[3].normal_()
        expected = original(*copy.deepcopy(args))
        graph.replay()
        same(found, expected)


class Model(WithPackage):
    def setUp(self):
        self.package = importlib.import_module("fast")
        self.load("fast.fast_gated")
        self.model, self.x = Network(), torch.randn(5, 8)

    def calls_in(self, model, expected):
        calls = self.kernel.kernel_calls()
        same(model(self.x), expected)
        return self.kernel.kernel_calls() - calls

    def test_is_applied_copied_compiled_and_undone(self):
        expected, keys = self.model(self.x), list(self.model.state_dict())
        for _ in range(2):
            self.assertEqual(self.package.apply(self.model), {"gated": ["layers.0", "layers.1"]})
        self.assertEqual(list(self.model.state_dict()), keys)
        self.assertEqual(self.calls_in(self.model.eval(), expected), 2)
        self.assertEqual(self.calls_in(copy.deepcopy(self.model), expected), 2)
        self.assertEqual(self.calls_in(pickle.loads(pickle.dumps(self.model)), expected), 0)
        compiled = torch.compile(self.model, backend=self.backend, fullgraph=True)
        self.assertEqual(self.calls_in(compiled, expected), 2)
        self.package.undo(self.model)
        self.assertEqual(self.calls_in(self.model, expected), 0)

    def test_a_shallow_copy_has_its_own_weights(self):
        first, second = self.model.layers[:2]
        members = set(vars(first))
        self.package.apply(self.model)
        for twin in copy.copy(first), first._replicate_for_data_parallel():
            twin._parameters, twin._modules = second._parameters, second._modules
            self.assertEqual(self.calls_in(twin, Gated.forward(second, self.x)), 1)
        self.assertNotIn(b"fast", pickle.dumps(self.model))
        self.package.undo(self.model)
        self.assertEqual(set(vars(first)), members)

    def test_follows_what_changes_in_a_module(self):
        self.package.apply(self.model)
        first = self.model.layers[0]

        def check(reason):
            self.assertIn(reason, self.kernel.explain(first, self.x).reason)
            same(first(self.x), Gated.forward(first, self.x))

        first.gate.weight = torch.nn.Parameter(torch.randn(8, 8))
        check("is used")
        with torch.enable_grad():
            check("needs a gradient")
        with first.gate.register_forward_hook(lambda *seen: -seen[2]):
            check("self.gate has a hook")
        with torch.nn.modules.module.register_module_forward_hook(
            lambda part, _, result: -result if part is first.gate else None
        ):
            check("self.gate has a hook")
        with mock.patch.object(torch.nn.Linear, "forward", lambda _, x: x):
            check("self.gate has another class, or its code has changed")
        first.settings.unread = 1
        check("is used")
        with mock.patch.object(first.settings, "gain", 3.0):
            check("self.settings.gain differs")
        with mock.patch.object(first, "squash", torch.tanh):
            check("self.squash differs")
        first.twin = copy.deepcopy(first.gate)
        check("self.twin was self.gate")
        first.gate = first.twin = torch.nn.Linear(8, 8)
        check("self.gate.bias was None")

    def test_leaves_other_code_of_that_name_alone(self):
        class Gated(torch.nn.Module):
            def forward(self, x):
                return -x

        with self.assertRaisesRegex(self.package.Refused, "no kernel fits"):
            self.package.apply(Gated())

    def test_has_the_class_with_the_kernel_in_it(self):
        module = self.kernel.ModelNew(8)
        self.assertIs(type(module), self.kernel.Gated)
        self.assertEqual(self.calls_in(module, Gated.forward(module, self.x)), 1)

    def test_refuses_a_patch_that_is_wrong_or_slower(self):
        def check(model):
            return model(self.x)

        expected, run = check(self.model), self.kernel._module.run_kernel
        with (
            mock.patch.object(
                self.kernel._module, "run_kernel", lambda *given: run(*given) * 1.001
            ),
            self.assertRaisesRegex(self.package.Refused, "is wrong"),
        ):
            self.package.apply(self.model, check)
        self.assertEqual(self.calls_in(self.model, expected), 0)

        def time_us(call):
            calls = self.kernel.kernel_calls()
            call()
            return 100 + (self.kernel.kernel_calls() - calls) * lead

        with mock.patch.dict(self.package.PLAN, rehearsal=False):
            for lead, refusal in (-5, "^$"), (5, "is slower"):
                proof = self.package.prove(self.model, {"forward": check}, time_us)
                self.assertRegex(proof.refusal, refusal)
        self.assertIs(self.model.layers[0].gate.weight.dtype, torch.float32)

    def test_is_timed_as_it_is_called_and_in_a_graph(self):
        def prove(eager, graph):
            """Each has the patched model's times in turn. The original takes 100."""

            def timer(*times):
                patched = itertools.chain(times, itertools.repeat(times[-1]))
                return lambda _: next(patched) if "forward" in vars(self.model.layers[0]) else 100

            steps = {"forward": lambda model: model(self.x)}
            with mock.patch.dict(self.package.PLAN, rehearsal=False):
                proof = self.package.prove(self.model, steps, timer(*eager), timer(*graph))
            return [step.patched_us for step in proof.steps], proof.refusal, proof.advice

        self.assertEqual(prove([104, 105, 103, 99], [90]), ([99, 90], "", ""))
        self.assertIn("slower: eager forward takes 104", prove([104], [100])[1])
        advice = "Apply it only for forward in a CUDA graph. It makes eager forward slower."
        self.assertEqual(prove([104], [90]), ([104, 90], "", advice))

    def test_randomness_does_not_pass_for_accuracy(self):
        model = torch.nn.Sequential(self.model, torch.nn.Dropout(), torch.nn.BatchNorm1d(4))
        proof = self.package.prove(model, {"forward": lambda model: model(self.x)})
        self.assertLess(proof.steps[0].original_error, 1e-5)
        self.assertEqual((model[1].training, model[2].num_batches_tracked), (True, 0))
        with self.assertRaisesRegex(self.package.Refused, "even zeros would pass"):
            self.package.apply(model, lambda model: model(torch.randn(5, 8)))

    def test_is_proved_through_a_part_of_the_model(self):
        steps = {"part": lambda model: model.layers[0](self.x)}
        # So small a module gains or loses by the host's noise, so the clock is left out.
        proof = self.package.prove(self.model, steps, lambda call: 1.0)
        self.assertEqual(proof.refusal, "")

    def test_takes_a_pipeline_and_says_why_no_kernel_runs(self):
        pipeline = types.SimpleNamespace(model=self.model.double())
        self.package.apply(pipeline)
        self.model(self.x.double())
        self.assertRegex(self.package.explain(pipeline), "^gated is in 2 .* not torch.float32$")
        self.package.undo(pipeline)
        self.assertEqual(self.package.explain(pipeline), "gated is in none of its modules")
        with self.assertRaisesRegex(TypeError, "a str is no nn.Module"):
            self.package.apply("gpt2")


if __name__ == "__main__":
    unittest.main()
