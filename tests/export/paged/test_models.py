"""A built export inside tiny models with random weights, against eager attention."""

import copy
import unittest
import warnings
from unittest import mock

import paged_attn
import torch
import transformers
from paged_attn import DTYPE, HEAD_DIM, KV_HEADS, Q_HEADS, hf
from paged_attn._built import DEVICE_TYPE as DEVICE

LAYERS = 2
WINDOW = 6
BOTH = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "Llama": {},
    "Qwen2": {**BOTH, "use_sliding_window": True},
    "Qwen3": {},
    "Mistral": {"sliding_window": WINDOW},
    "Phi": {"hidden_size": Q_HEADS * HEAD_DIM},
    "Phi3": {"sliding_window": WINDOW, "hidden_size": Q_HEADS * HEAD_DIM},
    "Gemma2": {**BOTH, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 40},
    "Gemma3Text": {**BOTH, "query_pre_attn_scalar": 40},
    # With all experts in use, rounding cannot change which are.
    "GptOss": {**BOTH, "num_local_experts": 2, "num_experts_per_tok": 2},
}


def tiny_models(family, **changes):
    """One that uses the kernel, and its twins with eager attention in its dtype and in fp32."""
    torch.manual_seed(0)
    settings = (
        {
            "vocab_size": 64,
            "hidden_size": 16 * Q_HEADS,
            "intermediate_size": 32,
            "num_hidden_layers": LAYERS,
            "num_attention_heads": Q_HEADS,
            "num_key_value_heads": KV_HEADS,
            "head_dim": HEAD_DIM,
            "pad_token_id": 0,
            "bos_token_id": None,
            "eos_token_id": None,
        }
        | FAMILIES[family]
        | changes
    )
    # Attention that is far from uniform, so that a fault shows.
    settings["initializer_range"] = 1.2 * settings["hidden_size"] ** -0.5
    config = getattr(transformers, f"{family}Config")(**settings)
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=DTYPE, attn_implementation=hf.register()
    )
    eager = copy.deepcopy(model.to(DEVICE).eval())
    eager.set_attn_implementation("eager")
    return model, eager, copy.deepcopy(eager).float()


def tokens(*shape):
    return (torch.arange(shape[0] * shape[1]).view(shape) * 37 % 63 + 1).to(DEVICE)


def mask_of(*rows):
    return torch.tensor([[int(digit) for digit in row] for row in rows], device=DEVICE)


LEFT_PADDED = mask_of("111111111111", "000011111111", "000000000011")


def in_steps(mask, make_cache=transformers.DynamicCache, decode=lambda model: model):
    """A prompt, a chunk and two single tokens. Gives the logits of those that are no padding."""

    def logits_of(model):
        cache, ids, logits = make_cache(config=model.config), tokens(*mask.shape), []
        for begin, end in (0, 7), (7, 10), (10, 11), (11, 12):
            call = decode(model) if end - begin == 1 else model
            # Laid out alike at each step, as generate() passes them, so that one graph serves.
            given = ids[:, begin:end].contiguous(), mask[:, :end].contiguous()
            logits.append(call(*given, past_key_values=cache).logits)
        return torch.cat(logits, 1)[mask.bool()]

    return logits_of


def static_cache(config):
    return transformers.StaticCache(config=config, max_cache_len=20)


def packed(model):
    positions = torch.tensor([[*range(9), 0, *range(4)], [*range(3), *range(11)]], device=DEVICE)
    return model(tokens(2, 14), position_ids=positions, use_cache=False).logits


class Models(unittest.TestCase):
    def setUp(self):
        self.enterContext(torch.no_grad())
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("ignore")

    def expect_agreement(self, models, logits_of, fallback=None):
        """The error against fp32 is no more than eager attention's own, give or take."""
        paged_attn.usage(reset=True)
        ours, eager, exact = (logits_of(model).float() for model in models)
        self.assertLess((ours - exact).norm(), 1.5 * (eager - exact).norm())
        calls, fallbacks = paged_attn.usage()
        if fallback is None:
            self.assertEqual((calls > 0, fallbacks), (True, {}))
        else:
            self.assertRegex(" ".join(fallbacks), fallback)

    def test_each_family_with_padding_packing_and_both_caches(self):
        for family in FAMILIES:
            models = tiny_models(family)
            for name, logits_of in {
                "plain": in_steps(mask_of("1" * 12)),
                "padded": in_steps(LEFT_PADDED),
                "static": in_steps(LEFT_PADDED, static_cache),
                "packed": packed,
            }.items():
                with self.subTest(family=family, case=name):
                    self.expect_agreement(models, logits_of)

    def test_gaps_in_the_padding(self):
        gaps = in_steps(mask_of("111100011111", "011011010111"))
        self.expect_agreement(tiny_models("Llama"), gaps)
        self.expect_agreement(tiny_models("Gemma2"), gaps, "the mask is more than")

    def test_the_last_position_is_right_though_it_is_padding(self):
        mask = mask_of("111111111111", "001111111000")

        def last_logits(model):
            return model(tokens(*mask.shape), mask).logits[:, -1]

        models = tiny_models("Gemma2")
        self.expect_agreement(models, last_logits)
        with torch.enable_grad():
            self.expect_agreement(models, last_logits, "gradients")

    def test_autocast(self):
        model, eager, exact = tiny_models("Llama", num_hidden_layers=1)

        def logits_of(model):
            with torch.autocast(DEVICE, DTYPE, enabled=model is not exact):
                return model(tokens(1, 5)).logits

        self.expect_agreement((model.float(), eager.float(), exact), logits_of)

    def test_output_attentions_and_both_directions_fall_back(self):
        models, ids = tiny_models("Llama", num_hidden_layers=1), tokens(1, 5)
        self.expect_agreement(
            models, lambda m: m(ids, output_attentions=True).attentions[0], "output_attentions"
        )
        self.expect_agreement(models, lambda m: m(ids, is_causal=False).logits, "not causal")

    def test_refuses_a_layer_with_other_keys_than_its_mask(self):
        model = tiny_models("Llama")[0]
        for mask in mask_of("111111"), mask_of("011111"):
            cache = model(tokens(1, 5), mask[:, :5]).past_key_values
            cache.layers[1].crop(-2)
            with self.assertRaisesRegex(ValueError, "other keys than its mask"):
                model(tokens(1, 1), mask, past_key_values=cache)

    def test_refuses_a_model_with_its_own_attention(self):
        config = transformers.BloomConfig(vocab_size=64, n_layer=1)
        model = transformers.AutoModel.from_config(config, attn_implementation=hf.register())
        with self.assertRaisesRegex(NotImplementedError, "its own attention code"):
            model.to(DEVICE)(tokens(1, 5))

    def test_offsets_of_a_flattening_collator(self):
        starts = torch.tensor([0, 9, 14], dtype=torch.int32, device=DEVICE)
        positions = torch.tensor([[*range(9), *range(5)]], device=DEVICE)
        offsets = {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts, "use_cache": False}
        self.expect_agreement(
            tiny_models("Gemma2"),
            lambda model: model(tokens(1, 14), position_ids=positions, **offsets).logits,
        )

    def test_compiled_decode_on_a_static_cache(self):
        models = tiny_models("Llama", num_hidden_layers=1)  # Each takes seconds to trace.
        backend = "inductor" if DEVICE == "cuda" else "eager"
        compiled = torch.compile(models[0], fullgraph=True, backend=backend, dynamic=True)
        steps = in_steps(LEFT_PADDED, static_cache, lambda m: compiled if m is models[0] else m)
        self.expect_agreement(models, steps)
        self.assertEqual(paged_attn.usage().kernel_calls, 4)

    def test_compiled_packed_batch(self):
        model, *twins = tiny_models("Mistral", num_hidden_layers=1)
        self.expect_agreement(
            [torch.compile(model, fullgraph=True, backend="aot_eager"), *twins], packed
        )

    def expect_greedy(self, exact, prompt, generated):
        """Each token is fp32's best, or within rounding of it."""
        self.assertEqual([0 <= token < exact.config.vocab_size for token in generated], [True] * 5)
        ids = torch.tensor([prompt + generated], device=DEVICE)
        logits = exact(ids).logits[0, len(prompt) - 1 : -1]
        shortfall = logits.max(1).values - logits.gather(1, ids[0, len(prompt) :, None])[:, 0]
        self.assertLess(shortfall.max(), 0.1 * logits.std())

    def test_generate_with_a_static_cache(self):
        for family in "Llama", "GptOss":
            model, _, exact = tiny_models(family)
            paged_attn.usage(reset=True)
            ids = tokens(*LEFT_PADDED.shape)
            settings = {"max_new_tokens": 5, "do_sample": False, "cache_implementation": "static"}
            rows = model.generate(ids, attention_mask=LEFT_PADDED, **settings)
            for row, mask in zip(rows, LEFT_PADDED):
                self.expect_greedy(exact, row[:12][mask.bool()].tolist(), row[12:].tolist())
            self.assertEqual(paged_attn.usage().fallbacks, {})

    def test_continuous_batching(self):
        prompts = [tokens(1, length)[0].tolist() for length in (3, 21, 9)]
        settings = transformers.GenerationConfig(max_new_tokens=5, do_sample=False, eos_token_id=-1)
        for family, table_width in (
            ("Llama", 0),
            ("Llama", 8),
            ("Gemma2", 0),
            ("Mistral", 8),
            ("GptOss", 8),
        ):
            with self.subTest(family=family, table_width=table_width):
                model, _, exact = tiny_models(family)
                batching = transformers.ContinuousBatchingConfig(
                    block_size=4,
                    num_blocks=64,
                    max_batch_tokens=16,
                    max_blocks_per_request=table_width,
                )
                paged_attn.usage(reset=True)
                store = mock.patch.object(hf, "_store_new_keys", wraps=hf._store_new_keys)
                with hf.continuous_batching(model), store as stored:
                    results = model.generate_batch(
                        prompts, settings, continuous_batching_config=batching, progress_bar=False
                    )
                self.assertEqual(len(results), len(prompts))
                self.assertEqual(stored.called, family == "Llama" and table_width > 0)
                for result in results.values():
                    self.expect_greedy(exact, result.prompt_ids, result.generated_tokens)
                calls, fallbacks = paged_attn.usage()
                self.assertEqual((calls > 0, fallbacks), (True, {}))

    def test_continuous_batching_waits_for_its_cleared_buffers(self):
        model = tiny_models("Llama", num_hidden_layers=1)[0]
        batching = transformers.ContinuousBatchingConfig(
            block_size=4, num_blocks=8, max_batch_tokens=4, use_cuda_graph=False
        )
        with (
            hf.continuous_batching(model),
            mock.patch.object(getattr(torch, DEVICE), "synchronize") as waited,
        ):
            manager = model.init_continuous_batching(
                transformers.GenerationConfig(eos_token_id=-1), batching
            )
            manager.warmup()
            self.assertTrue(waited.called)
            waited.reset_mock()
            manager.batch_processor.reset()
            self.assertTrue(waited.called)

    def test_a_fallback_is_right_and_counted(self):
        for family in "Mistral", "Gemma2", "GptOss":
            models = tiny_models(family, num_attention_heads=2 * Q_HEADS)
            for logits_of in (
                packed,
                in_steps(LEFT_PADDED, static_cache),
                in_steps(mask_of("1" * 12)),
            ):
                with self.subTest(family=family):
                    self.expect_agreement(models, logits_of, "was exported for")
        self.assertEqual(list(paged_attn.usage().fallbacks.values()), [4 * LAYERS])

    def test_gradients_fall_back_or_raise(self):
        model = tiny_models("Llama")[0]
        with torch.enable_grad():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", paged_attn.FallbackWarning)
                model(tokens(1, 5)).logits.sum().backward()
            self.assertIn("gradients", str(caught[0].message))
            self.assertTrue(model.model.layers[0].self_attn.q_proj.weight.grad.any())
            hf.register(strict=True)
            with self.assertRaisesRegex(NotImplementedError, "gradients"):
                model(tokens(1, 5))
