"""generate() of patched models. `fast` is for llama.json, and `fast_qwen` for qwen()."""

import copy
import importlib
import json
import os
import pickle
import threading
import unittest
from pathlib import Path
from unittest import mock

import fast
import torch
import transformers
from autokernel_torch.whole_model import load_model
from transformers.models.llama import modeling_llama

DEVICE = os.environ.get("DEVICE", "cpu")
SHAPE = json.loads(Path(__file__).with_name("llama.json").read_text())
VOCABULARY = SHAPE["vocab_size"]
KERNELS = "the kernels"
torch.set_num_threads(1)
torch.set_grad_enabled(False)
transformers.logging.set_verbosity_error()


def build(model_type="llama", **more):
    """With weights so large that each term and each key matters."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**SHAPE | {"model_type": model_type} | more)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():
        is_matrix = weight.dim() == 2
        weight.normal_(0 if is_matrix else 1, weight.shape[-1] ** -0.5 if is_matrix else 0.3)
    model.generation_config.update(eos_token_id=None, pad_token_id=0)
    return model.to(DEVICE)


def qwen():
    """Qwen2's biases and Qwen3's norms at once, with a window in the second layer."""
    windows = {"use_sliding_window": True, "sliding_window": 12, "max_window_layers": 1}
    model = build("qwen3", attention_bias=True, dtype="float16", **windows)
    for layer in model.model.layers:
        layer.self_attn.o_proj.bias = None
    return model


def prompt(*lengths):
    torch.manual_seed(1)
    starts = max(lengths) - torch.tensor(lengths)[:, None]
    mask = (torch.arange(max(lengths)) >= starts).long()
    ids = torch.randint(1, VOCABULARY, mask.shape) * mask
    return {"input_ids": ids.to(DEVICE), "attention_mask": mask.to(DEVICE)}


def force(ids, scores):
    """A text that depends on no model."""
    rows = torch.arange(len(ids), device=DEVICE)
    tokens = (7 * ids.shape[1] ** 2 + ids.shape[1] // 3 + 5 * rows) % (VOCABULARY - 1) + 1
    return torch.full_like(scores, -torch.inf).scatter_(1, tokens[:, None], 0)


def forced(model, count, **arguments):
    wanted = {"output_logits": True, "return_dict_in_generate": True, "logits_processor": [force]}
    return model.generate(max_new_tokens=count, **wanted, **arguments)


def error(logits, exact):
    return float(((logits - exact).norm(dim=-1) / exact.norm(dim=-1)).max())


class Collector:
    def __init__(self):
        self.calls = []

    def put(self, tokens):
        self.calls.append(tokens.tolist())

    def end(self):
        self.calls.append("end")


class Generate(unittest.TestCase):
    def setUp(self):
        self.use(build())

    def use(self, model, package=fast):
        self.original, self.model, self.package = model, copy.deepcopy(model), package
        self.exact = copy.deepcopy(model).float()
        self.assertEqual(package.apply(self.model)["decoder-layer"], [""])

    def assert_close(self, run):
        """`run` gives a model's logits."""
        found, usual, exact = (
            torch.stack(run(it)) for it in (self.model, self.original, self.exact)
        )
        self.assertEqual(self.package.explain(self.model), KERNELS)
        self.assertLess(error(usual, exact), 0.1)
        self.assertLess(error(found, exact), 1.5 * error(usual, exact))

    def assert_same(self, reason, given=None, **arguments):
        results = []
        for model in self.model, self.original:
            torch.manual_seed(2)
            result = model.generate(**given or prompt(5, 3), max_new_tokens=6, **arguments)
            results.append(getattr(result, "sequences", result).tolist())
        self.assertIn(reason, fast.explain(self.model))
        self.assertEqual(*results)

    def test_256_steps_are_as_close_to_fp32_while_the_cache_grows(self):
        before = fast.kernel_calls()
        with mock.patch.multiple("fast._decoder.steps", LEAST_ROOM=100, CAPACITY_STEP=8):
            self.assert_close(lambda model: forced(model, 257, **prompt(9)).logits)
        launches = fast.kernel_calls()["decoder-layer"] - before["decoder-layer"]
        # A GPU launches one step and captures one for each of three capacities.
        self.assertEqual(launches, 2 * (256 if DEVICE == "cpu" else 6))

    def test_a_padded_batch(self):
        self.assert_close(lambda model: forced(model, 6, **prompt(9, 4, 4, 1)).logits)
        self.assert_close(lambda model: forced(model, 6, **prompt(2, 7, 7, 3)).logits)

    def test_mistrals_window(self):
        self.use(build("mistral", sliding_window=6))
        for lengths in (4, 2), (11, 3):
            self.assert_close(lambda model, n=lengths: forced(model, 9, **prompt(*n)).logits)

    def test_qwen(self):
        self.use(qwen(), importlib.import_module("fast_qwen"))
        for lengths in (10, 3), (15,):
            self.assert_close(lambda model, n=lengths: forced(model, 9, **prompt(*n)).logits)
        with self.assertRaises(fast.Refused), self.assertLogs(level="WARNING"):
            fast.apply(qwen())

    def test_greedy_tokens_are_those_of_fp32_but_for_ties(self):
        given = prompt(8, 8)
        ids = self.model.generate(**given, max_new_tokens=16)
        self.assertEqual(fast.explain(self.model), KERNELS)
        logits = self.exact(ids).logits[:, 7:-1]
        chosen = logits.gather(2, ids[:, 8:, None])[..., 0]
        self.assertLess((logits.amax(2) - chosen).max(), 0.05)

    def test_sampling_stopping_and_streaming(self):
        def blur(ids, scores):
            """Random and the same for both models, so that rounding decides nothing."""
            return torch.randn_like(scores)

        def run(model, **arguments):
            torch.manual_seed(3)
            streamer = Collector()
            result = model.generate(
                **prompt(5, 3, 4),
                max_new_tokens=12,
                logits_processor=[blur],
                streamer=streamer,
                output_scores=True,
                return_dict_in_generate=True,
                **arguments,
            )
            scores = torch.stack(result.scores).tolist()
            cached = int(result.past_key_values.get_seq_length())
            return result.sequences.tolist(), streamer.calls, scores, cached, torch.rand(1)

        def stop(ids, scores):
            return ids[:, -1] % 2 == len(scores) % 2

        for arguments in (
            {"do_sample": True, "top_k": 9, "temperature": 0.7, "num_return_sequences": 2},
            {"eos_token_id": list(range(1, 32)), "tokenizer": object()},
            {"stopping_criteria": [stop], "eos_token_id": 1},
            {
                "stopping_criteria": [stop],
                "cache_implementation": "static",
                "disable_compile": True,
            },
        ):
            found = run(self.model, **arguments)
            self.assertEqual(fast.explain(self.model), KERNELS)
            self.assertEqual(found, run(self.original, **arguments))
            self.assertEqual(len(found[2]) == 12, "do_sample" in arguments, arguments)

    def test_a_conversation_goes_on_from_the_returned_cache(self):
        def converse(model, **arguments):
            given = prompt(6, 4)
            first = forced(model, 4, **given, **arguments)
            ids = torch.cat([first.sequences, prompt(3, 3)["input_ids"]], 1)
            mask = torch.nn.functional.pad(given["attention_mask"], (0, 7), value=1)
            again = {"attention_mask": mask, "past_key_values": first.past_key_values}
            return forced(model, 4, input_ids=ids, disable_compile=True, **again).logits

        self.assert_close(converse)
        static = {"cache_implementation": "static", "max_cache_len": 32, "disable_compile": True}
        self.assert_close(lambda model: converse(model, **static))

    def test_the_users_cache_keeps_up_with_a_streamer_and_survives_an_error(self):
        def lengths(model, is_streamed):
            cache, seen = transformers.DynamicCache(), []
            streamer = mock.Mock(put=lambda _: seen.append(cache.get_seq_length()))

            def go_on_twice(ids, _):
                if ids.shape[1] == 8:
                    raise InterruptedError
                return ids.new_zeros(1, dtype=torch.bool)

            stop = mock.patch.object(
                transformers.MaxLengthCriteria, "__call__", side_effect=go_on_twice
            )
            given = {"past_key_values": cache, "streamer": streamer if is_streamed else None}
            with stop, self.assertRaises(InterruptedError):
                model.generate(**prompt(5), max_new_tokens=9, **given)
            return [*seen, cache.get_seq_length()]

        for is_streamed in False, True:
            self.assertEqual(lengths(self.model, is_streamed), lengths(self.original, is_streamed))
            self.assertEqual(fast.explain(self.model), KERNELS)

    def test_embeddings_as_the_prompt_and_inference_mode(self):
        def run(model):
            embeddings = model.model.embed_tokens(prompt(5)["input_ids"])
            return forced(model, 4, inputs_embeds=embeddings).logits

        with torch.inference_mode():
            self.assert_close(run)
        self.assert_close(run)

    def test_what_is_not_supported_takes_the_models_own_code(self):
        self.assert_same("no greedy search", num_beams=2)
        self.assert_same("no greedy search", prompt(5), prompt_lookup_num_tokens=2)
        self.assert_same("use_cache", use_cache=False)
        self.assert_same("batch is over", prompt(*[2] * 17))
        self.assert_same("padding", {name: it.flip(1) for name, it in prompt(5, 3).items()})
        self.assert_same("hidden states", output_hidden_states=True, return_dict_in_generate=True)
        self.assert_close(lambda model: forced(model, 2, **prompt(3)).logits)
        for model in self.model, self.original:
            model.model.layers[1].mlp.register_forward_hook(lambda _, args, out: 3 * out)
        self.assert_same("layers.1.mlp has a hook")

    def test_changes_after_apply_are_seen(self):
        forced(self.model, 3, **prompt(3))
        for model in self.model, self.original, self.exact:
            model.model.layers[0].mlp.up_proj.weight.neg_()
            model.lm_head.weight.data = model.lm_head.weight.flip(0)
        self.assert_close(lambda model: forced(model, 3, **prompt(3)).logits)
        for model in self.model, self.original:
            model.model.layers[0].mlp.act_fn = torch.nn.ReLU()
        self.assert_same("changed since apply")

    def test_replaced_code_and_settings_take_the_models_own_code(self):
        def replace_a_method(model):
            """As prompt tuning does."""

            def prepare(*args, **kwargs):
                return usual(*args, **kwargs) | {"position_ids": None}

            usual = model.prepare_inputs_for_generation
            model.prepare_inputs_for_generation = prepare

        with mock.patch.object(modeling_llama, "rotate_half", torch.neg):
            self.assert_same("changed since apply")
        self.assert_close(lambda model: forced(model, 2, **prompt(3)).logits)
        for change, reason in (
            (lambda model: model.config.update({"is_causal": False}), "changed since apply"),
            (replace_a_method, "prepare_inputs_for_generation() of its own"),
        ):
            for model in self.model, self.original:
                change(model)
            self.assert_same(reason)

    def test_a_window_that_only_the_cache_has(self):
        self.use(build(attention_chunk_size=4))
        self.assert_same("sliding windows")

    def test_a_kernel_that_does_not_load_takes_the_models_own_code(self):
        kernel = importlib.import_module("fast._decoder.kernels").Kernel
        with mock.patch.object(kernel, "prepare", side_effect=RuntimeError("another GPU")):
            self.assert_same("another GPU")

    def test_a_second_call_at_once_takes_the_models_own_code(self):
        def interrupt(ids, scores):
            other = threading.Thread(target=lambda: seen.append(forced(self.model, 2, **prompt(4))))
            other.start()
            other.join()
            return scores

        seen = []
        alone = self.model.generate(**prompt(5), max_new_tokens=3)
        beside = self.model.generate(**prompt(5), max_new_tokens=3, logits_processor=[interrupt])
        self.assertTrue(torch.equal(alone, beside))
        self.assertTrue(
            torch.equal(seen[2].logits[1], forced(self.original, 2, **prompt(4)).logits[1])
        )

    def test_undo_and_copies(self):
        before = fast.kernel_calls()
        forced(copy.deepcopy(self.model), 2, **prompt(3))
        forced(copy.copy(self.model), 2, **prompt(3))
        fast.undo(self.model)
        self.assert_same("not patched")
        self.assertEqual(fast.kernel_calls(), before)
        self.assertNotIn("generate", vars(self.model))
        fast.apply(self.model)
        self.assertEqual(fast.apply(pickle.loads(pickle.dumps(self.model)))["decoder-layer"], [""])

    def test_a_model_goes_by_what_it_computes(self):
        def interleave(x):
            return torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)

        def assert_refused(model):
            with self.assertRaises(fast.Refused), self.assertLogs(level="WARNING") as logs:
                fast.apply(model)
            self.assertIn("its logits differ", logs.output[0])

        assert_refused(build(hidden_act="gelu"))
        assert_refused(build("granite", attention_multiplier=0.125, residual_multiplier=0.99))
        with mock.patch.object(modeling_llama, "rotate_half", interleave):
            assert_refused(build())
        self.use(build("granite", attention_multiplier=0.125))

    def test_the_exports_proof_passes_and_uses_every_kernel(self):
        whole = load_model(fast.PLAN["model"], torch.device(DEVICE))
        before = fast.kernel_calls()
        proof = fast.prove(whole.model, whole.steps, lambda call: 1.0)
        self.assertEqual((len(proof.steps), proof.refusal), (3, ""))
        self.assertTrue(all(count > before[name] for name, count in fast.kernel_calls().items()))

    def test_the_proofs_fp32_holds_one_table_and_one_heads_scores_at_a_time(self):
        precise, model, seen = importlib.import_module("fast._precise"), self.original, set()
        attend = precise.scaled_dot_product_attention

        def attend_and_note(query, *args, **kwargs):
            tables = model.lm_head.weight, model.model.embed_tokens.weight
            seen.add((query.shape[1], query.dtype, *(table.dtype for table in tables)))
            return attend(query, *args, **kwargs)

        for given in prompt(5), prompt(3, 5):
            with (
                mock.patch.object(precise, "MOST_SCORES", 0),
                mock.patch.object(precise, "scaled_dot_product_attention", attend_and_note),
                precise.in_higher_precision(model),
            ):
                logits = model(**given).logits
            torch.testing.assert_close(logits, self.exact(**given).logits)
        self.assertEqual(seen, {(1, torch.float32, torch.bfloat16, torch.bfloat16)})

    def test_the_proof_does_not_hold_the_originals_luck_against_a_patch(self):
        def logits(model):
            calls.append(forced(model, 1, **prompt(4)).logits)
            return calls[0 if len(calls) == 2 else -1]  # The original's first equals fp32's.

        calls = []
        proof = fast.prove(self.model, {"prefill": logits}, lambda call: 1.0)
        self.assertEqual(proof.refusal, "")
        self.assertFalse(torch.equal(calls[1][0], calls[3][0]))

    def test_the_proof_refuses_a_patch_that_is_wrong(self):
        def logits(model):
            return forced(model, 3, **prompt(4)).logits

        steps = importlib.import_module("fast._decoder.steps").Steps
        with (
            mock.patch.object(steps, "_fill_table", lambda self: self._table.fill_(0.7)),
            self.assertRaisesRegex(fast.Refused, "is wrong"),
        ):
            fast.apply(self.model, check=logits)
        self.assertIn("not patched", fast.explain(self.model))
        with self.assertRaisesRegex(fast.Refused, "generate.. has not been called"):
            fast.apply(self.model, check=lambda model: model(**prompt(2)).logits)


if __name__ == "__main__":
    unittest.main()
