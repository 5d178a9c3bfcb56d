"""Profiles in one process, since each start of PyTorch takes seconds. Run in a scratch folder."""

import importlib
import json
import os
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

import torch
from autokernel_torch.channel import Refusal
from autokernel_torch.profile import account, modules, task
from autokernel_torch.prove import with_eager_kernels
from autokernel_torch.whole_model import load_model

LLAMA = json.loads(Path(__file__).with_name("llama.json").read_text())
LIMITS = {"decoder-layer": {"head_dim": {"values": [64, 128]}}, "output-head": {}}
SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
CPU = torch.device("cpu")
torch.set_num_threads(1)
torch.set_grad_enabled(False)


def described(config, **details):
    Path("config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    details = {"batch": 2, "prompt_tokens": 6, "new_tokens": 3} | details
    return {"kind": "transformers", "source": "config.json", "details": details}


# What is worth a target must not depend on this machine's load.
@mock.patch.object(modules, "LEAST_GAIN", -1)
@mock.patch.object(account, "SAMPLES", 1)
@mock.patch.object(account.Limits, "measure", lambda *_: account.Limits(1e4, 1e5))
def profile(model):
    steps = task.profile(model | {"device": "cpu", "limits": LIMITS})
    try:
        while True:
            next(steps)
    except StopIteration as end:
        plan = end.value
    shares = [part["share"] for part in plan["targets"] + plan["untouched"]]
    assert 0.99 < sum(shares) < 1.001, shares
    return plan, {target["name"]: target for target in plan["targets"]}


class Profile(unittest.TestCase):
    def test_qwens_parameters_come_from_the_model(self):
        for kind, wanted in ("qwen2", (1, 0)), ("qwen3", (0, 1)):
            _, targets = profile(described(LLAMA | {"model_type": kind}, dtype="float16"))
            layer = targets["decoder-layer"]
            found = [layer["parameters"][name] for name in ("bias", "qk_norm", "fp16", "group")]
            self.assertEqual(found, [*wanted, 1, 2])
            self.assertEqual((layer["calls"], targets["output-head"]["calls"]), (4, 3))
            rope = targets["prefill-rope"]
            self.assertEqual(rope["parameters"], {"fp16": 1, "head_dim": 64, "qk_norm": wanted[1]})
            self.assertEqual(
                rope["shapes"][0]["fields"], {"tokens": 12, "q_heads": 2, "kv_heads": 1}
            )

    def test_a_llama_that_computes_something_else_gets_its_own_modules(self):
        with mock.patch.object(modules, "_require_same"):
            for change, reason in (
                ({"hidden_act": "gelu"}, "its logits differ"),
                ({"head_dim": 32}, "its head_dim is 32"),
                ({"mlp_bias": True}, "which the kernels do not read"),
            ):
                plan, targets = profile(described(LLAMA | change))
                self.assertIn(reason, plan["summary"])
                self.assertNotIn("decoder-layer", targets)
                self.assertTrue(any("variance_epsilon=" in it for it in plan["files"].values()))

    def test_a_vit_takes_a_kernel_for_a_target_that_profile_wrote(self):
        sizes = {"image_size": 8, "patch_size": 4, "num_attention_heads": 2, "model_type": "vit"}
        vit = described(SMALL | sizes)
        plan, targets = profile(vit)
        self.assertEqual(targets["layer-norm"]["calls"], 5)
        self.assertEqual(targets["layer-norm"]["shapes"][0]["fields"], {"batch": 2, "tokens": 5})
        Path("layer_norm.py").write_text(plan["files"]["layer_norm.py"])
        subprocess.run(
            "autokernel export --target layer_norm.py --kernel layer_norm --out norm "
            f"--name norm --rehearsal --no-bench --device cpu --python '{sys.executable}' && "
            "cmake -S norm -B norm/build && cmake --build norm/build",
            shell=True,
            check=True,
        )
        sys.path.insert(0, os.path.abspath("norm"))
        package = importlib.import_module("norm")
        whole = load_model(vit, CPU)
        before = whole.steps["forward"](whole.model)
        self.assertCountEqual(
            package.apply(whole.model), targets["layer-norm"]["binding"]["modules"]
        )
        torch.testing.assert_close(whole.steps["forward"](whole.model), before)
        self.assertEqual(package.kernel_calls(), 5)

    def test_an_image_has_the_size_that_its_processor_gives(self):
        sizes = {"image_size": 8, "patch_size": 2, "num_attention_heads": 2}
        model = described(SMALL | sizes | {"model_type": "dinov2"}) | {"source": "."}
        for processor, size in (
            ({}, "8x8"),
            ({"size": {"shortest_edge": 6}, "crop_size": {"height": 4, "width": 2}}, "4x2"),
            ({"size": {"shortest_edge": 6}, "crop_size": 4, "do_center_crop": False}, "6x6"),
            ({"size": 4}, "4x4"),
        ):
            Path("preprocessor_config.json").write_text(json.dumps(processor), "utf-8-sig")
            self.assertIn(f"{size} pixels", load_model(model, CPU).summary)

    def test_the_proofs_graph_has_the_attention_of_an_eager_call(self):
        sizes = {"image_size": 8, "patch_size": 4, "num_attention_heads": 2, "model_type": "vit"}
        whole = load_model(described(SMALL | sizes), CPU)
        usual = torch.nn.functional.scaled_dot_product_attention
        with (
            mock.patch("torch.cuda.is_current_stream_capturing", lambda: True),
            mock.patch("torch.nn.functional.scaled_dot_product_attention", wraps=usual) as attend,
            with_eager_kernels(),
        ):
            whole.steps["forward"](whole.model)
        self.assertIsNone(attend.call_args.kwargs["attn_mask"])

    def test_whisper_generates_from_a_sound(self):
        halves = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
        config = {f"{it}coder_{name}": n for it in ("en", "de") for name, n in halves.items()}
        config |= {"d_model": 8, "max_source_positions": 5, "max_target_positions": 4}
        config |= {"model_type": "whisper", "architectures": ["WhisperForConditionalGeneration"]}
        whole = load_model(described(config), CPU)
        self.assertEqual(len(whole.steps["generate"](whole.model)), 3)
        with self.assertRaisesRegex(Refusal, "has 4 positions"):
            load_model(described(config, new_tokens=4), CPU)

    def test_a_python_files_target_needs_none_of_its_files(self):
        source = str(Path(__file__).with_name("network.py")) + ":model"
        plan, targets = profile(
            {"kind": "python", "source": source, "details": {"settings": {"batch": 3}}}
        )
        self.assertEqual(list(targets), ["gate"])
        self.assertEqual(targets["gate"]["shapes"][0]["fields"], {"batch": 3})
        self.assertEqual(targets["gate"]["calls"], 4)
        self.assertNotIn("blocks", plan["files"]["gate.py"])
        self.assertIn("permute", plan["files"]["gate.py"])
        self.assertIn("has a hook", str(plan["untouched"]))

    def test_a_checkpoints_habits_do_not_change_what_is_measured(self):
        habits = {"attn_implementation": "someone/kernel", "limit": {"__float__": "Infinity"}}
        model = load_model(described(LLAMA | habits), CPU).model
        self.assertEqual(
            (model.config._attn_implementation, model.config.limit), ("sdpa", torch.inf)
        )
        model.save_pretrained("saved")
        Path("saved/generation_config.json").write_text('{"max_time": 1e-9, "stop_strings": "a"}')
        whole = load_model(described(LLAMA) | {"source": "saved"}, CPU)
        self.assertEqual(len(whole.steps["generate"](whole.model)), 3)

    def test_bad_models_are_refused(self):
        bert = SMALL | {"model_type": "bert", "num_attention_heads": 2, "vocab_size": 9}
        for config, message in (
            ({"model_type": "nonesuch"}, "knows no model_type"),
            ([], "knows no model_type"),
            (LLAMA | {"architectures": ["pipeline"]}, "lacks pipeline"),
            (bert | {"max_position_embeddings": 4}, "has 4 positions"),
            (LLAMA | {"vocab_size": "64"}, "cannot load config.json.*vocab_size.*expected int"),
            (LLAMA | {"num_key_value_heads": 3}, "does not run on an example"),
            (LLAMA | {"quantization_config": {"quant_method": "awq"}}, "is of a quantized model"),
        ):
            with self.assertRaisesRegex(Refusal, message):
                load_model(described(config), CPU)


if __name__ == "__main__":
    unittest.main()
