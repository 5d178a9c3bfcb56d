"""An export inside small models with random weights. Run it with a built export's folder on
PYTHONPATH. Without a GPU, fp32 attention stands in for the kernel, so the choice between the kernel
and SDPA is still tested."""

import copy
import unittest
import warnings
from unittest import mock

import torch
import transformers
from gqa_attn import HEAD_DIM, KV_HEADS, Q_HEADS, hf
from reference import reference, worst_error
from transformers import DynamicCache, StaticCache

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPT = 300 if DEVICE == "cuda" else 20
LAYERS = 2


def small_model(family="Llama", dtype=torch.bfloat16, **changes):
    settings = {
        "vocab_size": 256,
        "hidden_size": 4 * Q_HEADS,  # transformers wants a multiple of the heads.
        "intermediate_size": 128,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": Q_HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_DIM,
        "initializer_range": 0.1,  # Attention that is far from uniform, so that a fault shows.
    }
    config = getattr(transformers, f"{family}Config")(**settings | changes)
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=dtype, attn_implementation=hf.register()
    )
    return model.to(DEVICE).eval()


def with_sdpa(model):
    twin = copy.deepcopy(model)
    twin.set_attn_implementation("sdpa")
    return twin


def logits_in_steps(model, tokens, ends, cache=None, padding=None):
    """Feeds the tokens up to each of `ends` in turn, through one cache."""
    cache = DynamicCache(config=model.config) if cache is None else cache
    steps = [
        model(
            tokens[:, start:end],
            past_key_values=cache,
            attention_mask=None if padding is None else padding[:, :end],
        ).logits
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    return torch.cat(steps, 1).float()


class InsideModels(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.tokens = torch.randint(256, (2, PROMPT + 12), device=DEVICE)
        self.calls = 0
        kernel = hf.attention if DEVICE == "cuda" else lambda *all: reference(*all).bfloat16()

        def counted(*tensors):
            self.calls += 1
            return kernel(*tensors)

        self.enterContext(torch.no_grad())
        # cuDNN would compile a plan for every length.
        backend = torch.nn.attention.SDPBackend
        backends = [backend.FLASH_ATTENTION, backend.EFFICIENT_ATTENTION, backend.MATH]
        self.enterContext(torch.nn.attention.sdpa_kernel(backends))
        self.enterContext(mock.patch.object(hf, "attention", counted))
        if DEVICE == "cpu":
            self.enterContext(mock.patch.object(hf, "_can_run_on", lambda device: True))
        self.warnings = self.enterContext(warnings.catch_warnings(record=True))
        warnings.simplefilter("always", hf.FallbackWarning)

    def fallbacks(self):
        return [str(w.message) for w in self.warnings if w.category is hf.FallbackWarning]

    def assert_as_good_as_sdpa(self, model, run):
        """Both are bf16, so each is judged by its distance from the same model in fp32."""
        exact = run(with_sdpa(model).float())
        ours, theirs = (worst_error(run(m), exact) for m in (model, with_sdpa(model)))
        print(f"\nworst row of logits against fp32: ours {ours:.2%}, SDPA {theirs:.2%}")
        self.assertLess(ours, 1.5 * theirs)
        self.assertLess(theirs, 0.05)

    def assert_falls_back(self, reason, model, run):
        torch.manual_seed(1)
        ours = run(model)
        torch.manual_seed(1)
        torch.testing.assert_close(ours, run(with_sdpa(model)), rtol=0, atol=0)
        self.assertIn(reason, self.fallbacks()[0])
        self.assertEqual(self.calls, 0)

    def prefill(self, model):
        return model(self.tokens).logits

    def test_prefill_chunk_draft_and_cached_decoding(self):
        ends = [PROMPT // 2, PROMPT, PROMPT + 4, *range(PROMPT + 5, PROMPT + 13)]
        for padding in [None, torch.ones_like(self.tokens)]:
            self.assert_as_good_as_sdpa(
                small_model(), lambda m, p=padding: logits_in_steps(m, self.tokens, ends, None, p)
            )
        self.assertEqual((self.calls, self.fallbacks()), (2 * LAYERS * len(ends), []))

    def test_generate(self):
        ones = torch.ones_like(self.tokens)
        small_model().generate(self.tokens, attention_mask=ones, min_new_tokens=5, max_new_tokens=5)
        self.assertEqual((self.calls, self.fallbacks()), (5 * LAYERS, []))

    def test_compiled_model(self):
        def run(model):
            if model.config._attn_implementation == hf.NAME:
                model = torch.compile(model, fullgraph=True, backend="eager")
            return logits_in_steps(model, self.tokens, [PROMPT, PROMPT + 1])

        self.assert_as_good_as_sdpa(small_model(), run)
        self.assertEqual(self.calls, 2 * LAYERS)

    def test_static_cache_prefills_on_the_kernel_and_decodes_on_sdpa(self):
        def run(model):
            cache = StaticCache(config=model.config, max_cache_len=2 * PROMPT)
            return logits_in_steps(model, self.tokens, [PROMPT, PROMPT + 3, PROMPT + 4], cache)

        self.assert_as_good_as_sdpa(small_model(), run)
        self.assertEqual((self.calls, len(self.fallbacks())), (LAYERS, 2 * LAYERS))

    def test_sliding_window_falls_back_once_it_hides_a_key(self):
        ends = [PROMPT, PROMPT + 1, PROMPT + 9, PROMPT + 10]
        model = small_model("Mistral", sliding_window=PROMPT + 5)
        self.assert_as_good_as_sdpa(model, lambda m: logits_in_steps(m, self.tokens, ends))
        self.assertEqual((self.calls, len(self.fallbacks())), (2 * LAYERS, 2 * LAYERS))

    def test_padding(self):
        padding = torch.ones_like(self.tokens)
        padding[0, :5] = 0
        ends = [PROMPT, PROMPT + 3, PROMPT + 4]
        self.assert_falls_back(
            "mask", small_model(), lambda m: logits_in_steps(m, self.tokens, ends, None, padding)
        )

    def test_packed_sequences(self):
        positions = (torch.arange(PROMPT + 12, device=DEVICE) % 9)[None]
        self.assert_falls_back(
            "mask",
            small_model(),
            lambda m: m(self.tokens, position_ids=positions, use_cache=False).logits,
        )

    def test_another_dtype_keeps_a_chunk_aligned_bottom_right(self):
        model, ends = small_model(dtype=torch.float32), [PROMPT, PROMPT + 7]
        self.assert_falls_back("dtype", model, lambda m: logits_in_steps(m, self.tokens, ends))

    def test_other_heads(self):
        self.assert_falls_back("exported for", small_model(head_dim=32), self.prefill)

    def test_another_scale(self):
        model = small_model()
        for layer in model.model.layers:
            layer.self_attn.scaling *= 1.01
        self.assert_falls_back("scale", model, self.prefill)

    def test_bidirectional(self):
        self.assert_falls_back("not causal", small_model(is_causal=False), self.prefill)

    def test_dropout(self):
        self.assert_falls_back("dropout", small_model(attention_dropout=0.5).train(), self.prefill)

    def test_gradients(self):
        with torch.enable_grad():
            self.assert_falls_back("gradients", small_model(), self.prefill)

    def test_another_device(self):
        with mock.patch.object(hf, "_can_run_on", lambda device: False):
            self.assert_falls_back("compute capability", small_model(), self.prefill)

    def test_strict(self):
        model = small_model(dtype=torch.float32)
        hf.register(strict=True)
        with self.assertRaisesRegex(NotImplementedError, "dtype"):
            self.prefill(model)

    def test_a_model_that_would_misread_the_masks_is_refused(self):
        with self.assertRaisesRegex(ValueError, "does not support"):
            small_model("Bloom")

    def test_what_sdpa_would_get_wrong_too(self):
        with self.assertRaisesRegex(NotImplementedError, "soft-capping"):
            self.prefill(small_model("Gemma2"))
        forward = transformers.AttentionInterface()[hf.register()]
        tensor = torch.zeros(1, 1, 8, HEAD_DIM)
        for feature, option in {
            "sinks": {"s_aux": torch.zeros(1)},
            "sliding window": {"sliding_window": 7},
            "packed": {"cu_seq_lens_q": torch.tensor([0, 3, 8])},
        }.items():
            with self.assertRaisesRegex(NotImplementedError, feature):
                forward(torch.nn.Module(), tensor, tensor, tensor, None, **option)


if __name__ == "__main__":
    unittest.main()
