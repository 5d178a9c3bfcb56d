#include "autokernel/export/model_config.hpp"

#include <gmock/gmock.h>

#include <random>

#include "autokernel/support/error.hpp"
#include "cli/product.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;

constexpr const char* kHeads = R"("num_attention_heads": 28, "num_key_value_heads": 4)";

std::string config_with(const std::string& more) {
  return fmt::format("{{\n{},\n\"hidden_size\": 3584{}{}\n}}\n", kHeads, more.empty() ? "" : ",",
                     more);
}

Parameters heads(int q_heads, int kv_heads, int head_dim) {
  return {{"q_heads", q_heads}, {"kv_heads", kv_heads}, {"head_dim", head_dim}};
}

std::string refusal_of(const std::string& text, Attention attention = Attention::dense) {
  try {
    parse_model_config(text, "config.json", attention);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(ModelConfig, FindsTheHeadsOfEachFamily) {
  const std::pair<std::string, Parameters> cases[] = {
      {config_with(""), heads(28, 4, 128)},
      {config_with(R"("head_dim": 64)"), heads(28, 4, 64)},
      {config_with(R"("head_dim": null)"), heads(28, 4, 128)},
      {R"({"num_attention_heads": 32.0, "hidden_size": 4096})", heads(32, 32, 128)},
      {R"({"n_head": 12, "n_embd": 768})", heads(12, 12, 64)},
      {R"({"n_head": 71, "hidden_size": 4544, "multi_query": true, "num_kv_heads": 71})",
       heads(71, 1, 64)},
      {R"({"n_head": 128, "hidden_size": 8192, "multi_query": true, "num_kv_heads": 8,
           "new_decoder_architecture": true})",
       heads(128, 8, 64)},
      {R"({"n_heads": 48, "d_model": 6144, "attn_config": {"kv_n_heads": 8}})", heads(48, 8, 128)},
      {R"({"num_attention_heads": 16, "hidden_size": 1024, "text_config": )" + config_with("") +
           "}",
       heads(28, 4, 128)},
      {R"({"thinker_config": {"text_config": )" + config_with("") + "}}", heads(28, 4, 128)},
      {config_with(R"("model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"])"),
       heads(28, 4, 128)},
      // Where the file is silent, the model's class has values of its own.
      {R"({"model_type": "qwen3", "num_attention_heads": 64, "hidden_size": 5120})",
       heads(64, 32, 128)},
      {R"({"model_type": "qwen3_5", "text_config": {"model_type": "qwen3_5_text",
           "layer_types": ["linear_attention", "full_attention"], "full_attention_interval": 2,
           "attn_output_gate": true, "linear_num_key_heads": 8, "linear_key_head_dim": 128}})",
       heads(16, 4, 256)},
      {R"({"model_type": "llava", "text_config": {"model_type": "llama"}})", heads(32, 32, 128)},
      {R"({"text_config": {"model_type": "mistral", "sliding_window": null}})", heads(32, 8, 128)},
      {R"({"model_type": "gpt_bigcode", "n_head": 16, "n_embd": 2048})", heads(16, 1, 128)},
  };
  for (const auto& [text, expected] : cases) {
    EXPECT_EQ(parse_model_config(text, "config.json").parameters, expected) << text;
  }
}

TEST(ModelConfig, AcceptsFeaturesThatAreOff) {
  for (const char* setting : {
           R"("sliding_window": null, "alibi": false, "attn_logit_softcapping": 0.0)",
           R"("sliding_window": 4096, "use_sliding_window": false)",
           R"("sliding_window": 8192, "max_position_embeddings": 8192)",
           R"("sliding_window": 128, "layer_types": ["full_attention", "linear_attention"])",
           R"("query_pre_attn_scalar": 128, "v_head_dim": 128)",
           R"("attention_multiplier": 0.08838834764831845)",
           R"("rope_scaling": {"factor": 8}, "pruned_heads": {}, "trained_by": "me")",
           R"("time_step_limit": [NaN, Infinity])",
       }) {
    EXPECT_EQ(refusal_of(config_with(setting)), "") << setting;
  }
}

TEST(ModelConfig, RefusesOtherAttentionByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("sliding_window": 4096, "max_position_embeddings": 32768)", "sliding_window = 4096"},
      {R"("layer_types": ["full_attention", "sliding_attention"])", "layer_types"},
      {R"("attention_layers": ["global", "local"])", "a sliding window"},
      {R"("model_type": "mamba2")", "state-space"},
      {R"("attention_chunk_size": 8192)", "chunked windows"},
      {R"("attn_logit_softcapping": 50.0)", "soft-capping"},
      {R"("kv_lora_rank": 512)", "latent attention"},
      {R"("alibi": true)", "ALiBi"},
      {R"("attn_config": {"alibi": true})", "ALiBi"},
      {R"("model_type": "gpt_oss")", "sinks"},
      {R"("query_pre_attn_scalar": 168)", "a scale other than"},
      {R"("attention_multiplier": 0.0078125)", "a scale other than"},
      {R"("v_head_dim": 64)", "v_head_dim = 64"},
      {R"("is_encoder_decoder": true)", "cross-attention"},
      {R"("architectures": ["BertForMaskedLM"])", "not causal"},
      {R"("architectures": ["LlamaBidirectionalModel"], "model_type": "llama")", "not causal"},
      {R"("architectures": ["NewForCausalLM"])", "model_type = null"},
      {R"("model_type": "new")", "model_type = \"new\""},
      {R"("model_type": "mistral")", "sliding_window = 4096"},
      {R"("model_type": "granite")", "a scale other than"},
      {R"("model_type": "paligemma", "text_config": {"n_head": 28, "n_kv_heads": 4, "head_dim": 64})",
       "paligemma"},
      {R"("layer_types": ["full_attention", "new_attention"])", "layer_types"},
      {R"("layer_types": ["mamba"])", "layer_types"},
      {R"("model_type": "llama", "num_key_value_heads_per_layer": 2)", "per_layer = 2"},
      {R"("model_type": "llama", "stages": [1, 2])", "stages = [1,2]"},
      {R"("attn_config": {"prefix_lm": true})", "prefix_lm"},
  };
  for (const auto& [setting, message] : cases) {
    EXPECT_THAT(refusal_of(config_with(setting)),
                testing::AllOf(HasSubstr(message), HasSubstr("--set q_heads=28 --set kv_heads=4")));
  }
}

TEST(ModelConfig, FindsEachKindOfLayerForPagedAttention) {
  // fp16, window, full_layers, softcap and sinks.
  const std::pair<const char*, std::array<int, 5>> cases[] = {
      {R"("model_type": "llama", "torch_dtype": "float16")", {1, 0, 0, 0, 0}},
      {R"("model_type": "mistral")", {0, 4096, 0, 0, 0}},
      {R"("model_type": "mistral", "sliding_window": null)", {0, 0, 0, 0, 0}},
      {R"("model_type": "phi3", "sliding_window": 2047, "max_position_embeddings": 4096)",
       {0, 2047, 0, 0, 0}},
      {R"("model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 21, "num_hidden_layers": 28)",
       {0, 4096, 1, 0, 0}},
      {R"("model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 28, "num_hidden_layers": 28)",
       {0, 0, 0, 0, 0}},
      {R"("model_type": "gemma2", "query_pre_attn_scalar": 144, "final_logit_softcapping": 30.0)",
       {0, 4096, 1, 50, 0}},
      {R"("model_type": "gemma3", "text_config": {"model_type": "gemma3_text", "sliding_window": 1024})",
       {0, 1024, 1, 0, 0}},
      {R"("model_type": "gpt_oss", "dtype": "bfloat16")", {0, 128, 1, 0, 1}},
      {R"("model_type": "granite")", {0, 0, 0, 0, 0}},
  };
  for (const auto& [setting, expected] : cases) {
    const Parameters found =
        parse_model_config(config_with(setting), "config.json", Attention::paged).parameters;
    EXPECT_THAT(expected,
                testing::ElementsAre(found.at("fp16"), found.at("window"), found.at("full_layers"),
                                     found.at("softcap"), found.at("sinks")))
        << setting;
    EXPECT_NO_THROW(load_target("paged-attn", found)) << setting;
  }
  for (const auto& [setting, message] : {
           std::pair{R"("layer_types": ["sliding_attention"])", "no sliding_window"},
           {R"("layer_types": ["sliding_attention", "chunked_attention"])", "chunked windows"},
           {R"("attn_logit_softcapping": "50")", "no cap"},
           {R"("model_type": "gemma3_text", "use_bidirectional_attention": true)", "not causal"},
           {R"("model_type": "gemma3n_text")", "does not know"},
           {R"("kv_lora_rank": 512)", "latent attention"},
       }) {
    EXPECT_THAT(refusal_of(config_with(setting), Attention::paged), HasSubstr(message));
  }
}

TEST(ModelConfig, RefusesRealModelsThatAreNotPlain) {
  for (const auto& [file, cause] : {std::pair{"bert-ner", "not causal"},
                                    {"minimax-m3", "sparse_attention_config"},
                                    {"nemotron-super-49b", "block_configs"}}) {
    const auto path = fmt::format(AUTOKERNEL_SOURCE_DIR "/tests/export/configs/{}.json", file);
    EXPECT_THAT(refusal_of(read_text(path)), HasSubstr(cause));
    EXPECT_THAT(refusal_of(read_text(path), Attention::paged), HasSubstr(cause));
  }
}

TEST(ModelConfig, RefusesWhatIsNotAConfig) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "not JSON"},
      {"{\n\"a\": }", "line 2"},
      {"[1]", "no num_attention_heads"},
      {std::string(100000, '['), "nested too deeply"},
      {R"({"num_attention_heads": 32})", "no head_dim"},
      {R"({"num_attention_heads": 3, "hidden_size": 100})", "no head_dim"},
      {R"({"num_attention_heads": 0})", "num_attention_heads = 0"},
      {R"({"num_attention_heads": [32, 16]})", "num_attention_heads = [32,16]"},
      {config_with(R"("head_dim": 63.5)"), "head_dim = 63.5"},
      {config_with(R"("head_dim": 1e300)"), "not a whole number"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(refusal_of(text), HasSubstr(message));
}

TEST(ModelConfig, AnyValueOfAnyKeyGivesParametersOrAnError) {
  const std::vector<const char*> keys = {"text_config",
                                         "attn_config",
                                         "head_dim",
                                         "layer_types",
                                         "sliding_window",
                                         "multi_query",
                                         "v_head_dim",
                                         "model_type",
                                         "architectures",
                                         "max_position_embeddings",
                                         "attn_logit_softcapping",
                                         "use_sliding_window",
                                         "max_window_layers"};
  const std::vector<const char*> values = {"null", "true", "-1",   "0",        "7",
                                           "1e99", "[]",   "[{}]", R"("a\n")", "{}"};
  std::mt19937 random(1);
  const auto setting = [&] {
    const char* key = keys[random() % keys.size()];
    return fmt::format("\"{}\": {}", key, values[random() % values.size()]);
  };
  for (int i = 0; i < 500; ++i) {
    const std::string text = config_with(setting() + ", " + setting());
    EXPECT_NO_THROW(refusal_of(text)) << text;
    EXPECT_NO_THROW(refusal_of(text, Attention::paged)) << text;
  }
}

using ModelConfigFlag = Product;

TEST_F(ModelConfigFlag, TakesAFileOrItsFolderAndMustAgreeWithSet) {
  write_file(path("my mod\xC3\xA8le/config.json"),
             "\xEF\xBB\xBF" + replace_all(config_with(R"("dtype": "float16")"), "\n", "\r\n"));
  write_file(path("wide.json"), config_with(R"("head_dim": 256)"));
  const ProcessResult result = shell(
      "autokernel export --kernel naive --no-bench --out a --target gqa-attn --model-config my*");
  EXPECT_THAT(result.output, HasSubstr("head_dim=128 kv_heads=4 q_heads=28"));
  EXPECT_THAT(result.errors, HasSubstr("is a float16 model, and these kernels will take bfloat16"));
  expect_refusal("autokernel check naive --model-config my*/config.json --set kv_heads=7",
                 "--set kv_heads=7 contradicts");
  expect_refusal("autokernel run --target gqa-attn --model-config wide.json",
                 "wide.json does not fit gqa-attn: head_dim=256 is not supported");
  EXPECT_EQ(target_for_model(path("wide.json")), "paged-attn");
  EXPECT_THAT(output_of("autokernel export --kernel naive --no-bench --out b --model-config my*"),
              HasSubstr("paged-attn fp16=1 full_layers=0 head_dim=128"));
  write_file(path("plain.json"), config_with(""));
  EXPECT_EQ(target_for_model(path("plain.json")), "gqa-attn");
  expect_refusal("autokernel bench naive --model-config missing.json", "missing.json");
}

}  // namespace
}  // namespace autokernel
