#include "autokernel/export/model_config.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

using Json = nlohmann::json;
using Keys = std::initializer_list<const char*>;

constexpr std::size_t kConfigLimitBytes = 4 << 20;
constexpr int kDeepestNesting = 32;

// Each family of models has its own word for the same thing.
constexpr Keys kHeadKeys = {"num_attention_heads", "n_head", "n_heads", "num_heads"};
constexpr Keys kKvHeadKeys = {"num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv",
                              "multi_query_group_num"};
constexpr Keys kHeadDimKeys = {"head_dim", "kv_channels", "attention_head_dim"};
constexpr Keys kWidthKeys = {"hidden_size", "n_embd", "d_model", "dim"};
constexpr Keys kTextModelKeys = {"text_config", "llm_config", "language_config", "thinker_config"};

/// One object of a config.json. A null counts as absent, as it does in transformers.
class Section {
 public:
  Section(const Json& json, const std::string& file) : json_(json), file_(file) {}

  const Json& operator[](const char* key) const {
    static const Json absent;
    return json_.contains(key) ? json_[key] : absent;
  }

  bool is_on(const char* key) const {
    const Json& value = (*this)[key];
    return !value.is_null() && value != false && value != 0;
  }

  /// The value of the first of `keys` that has one.
  std::optional<std::int64_t> count(Keys keys) const {
    for (const char* key : keys) {
      const Json& value = (*this)[key];
      if (value.is_null()) continue;
      const double number = value.is_number() ? value.get<double>() : 0;
      if (number >= 1 && number <= 1e15 && number == std::floor(number)) {
        return static_cast<std::int64_t>(number);
      }
      throw Error("{} has {}, which is not a whole number above 0. Mend it, or use --set.", file_,
                  quote(key));
    }
    return std::nullopt;
  }

  std::string quote(const char* key) const {
    return fmt::format("{} = {}", key, shorten(single_line((*this)[key].dump()), 80));
  }

  const std::string& file() const { return file_; }

 private:
  const Json& json_;
  const std::string& file_;
};

Json parse_json(std::string_view text, const std::string& file) {
  const auto limit_depth = [&file](int depth, Json::parse_event_t, const Json&) {
    if (depth > kDeepestNesting) throw Error("{} is nested too deeply for a config.json.", file);
    return true;
  };
  // Python writes these two, though JSON has neither.
  const std::string finite =
      replace_all(replace_all(normalize_text(text), "Infinity", "1e308"), "NaN", "null");
  try {
    return Json::parse(finite, limit_depth, true, true);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    throw Error("{} is not JSON: {}. Name the model's config.json.", file,
                shorten(single_line(what.substr(what.find(']') + 1)), 200));
  }
}

/// A multimodal model keeps its language model's settings one or two levels down.
const Json& text_model(const Json& config) {
  for (const char* key : kTextModelKeys) {
    if (config.contains(key) && config[key].is_object()) return text_model(config[key]);
  }
  return config;
}

std::int64_t kv_heads_of(const Section& model, std::int64_t q_heads) {
  // Falcon's first models and GPT-BigCode have one KV head, whatever else they say.
  if (model.is_on("multi_query") && !model.is_on("new_decoder_architecture")) return 1;
  if (const auto own = model.count(kKvHeadKeys)) return *own;
  return Section(model["attn_config"], model.file()).count({"kv_n_heads"}).value_or(q_heads);
}

std::int64_t head_dim_of(const Section& model, std::int64_t q_heads) {
  if (const auto own = model.count(kHeadDimKeys)) return *own;
  const auto width = model.count(kWidthKeys);
  if (width && *width % q_heads == 0) return *width / q_heads;
  throw Error(
      "{} has no head_dim, and no hidden_size that is a multiple of its {} heads. Use --set.",
      model.file(), q_heads);
}

bool has_local_layers(const Json& types) {
  return types.is_array() && std::any_of(types.begin(), types.end(), [](const Json& type) {
           return type == "sliding_attention" || type == "chunked_attention" || type == "local";
         });
}

bool has_window(const Section& model, const char* key) {
  if (model["layer_types"].is_array()) return false;  // They say which layers use it.
  if (!model.is_on(key) || model["use_sliding_window"] == false) return false;
  const Json& longest = model["max_position_embeddings"];
  return !(model[key].is_number() && longest.is_number() && model[key] >= longest);
}

bool differs(const Json& value, double expected) {
  return value.is_number() && std::abs(value.get<double>() / expected - 1) > 1e-6;
}

struct Feature {
  const char* key;
  const char* name;
  bool is_used;
};

void refuse_other_attention(const Section& model, const Parameters& found) {
  const auto head_dim = static_cast<double>(found.at("head_dim"));
  const auto flag = [&model](const char* key, const char* name) {
    return Feature{key, name, model.is_on(key)};
  };
  constexpr const char* kScale = "a scale other than 1 / sqrt(head_dim)";
  const Feature features[] = {
      flag("kv_lora_rank", "multi-head latent attention"),
      flag("attn_logit_softcapping", "logit soft-capping"),
      flag("is_encoder_decoder", "cross-attention"),
      flag("use_bidirectional_attention", "attention that is not causal"),
      {"is_causal", "attention that is not causal", model["is_causal"] == false},
      {"architectures", "attention that is not causal",
       model["architectures"].dump().find("ForMaskedLM") != std::string::npos},
      flag("alibi", "ALiBi"),
      {"attn_config", "ALiBi", Section(model["attn_config"], model.file()).is_on("alibi")},
      {"model_type", "ALiBi", model["model_type"] == "bloom"},
      {"model_type", "state-space layers", model["model_type"] == "mamba2"},
      {"model_type", "attention sinks", model["model_type"] == "gpt_oss"},
      {"layer_types", "sliding or chunked windows", has_local_layers(model["layer_types"])},
      {"attention_layers", "a sliding window", has_local_layers(model["attention_layers"])},
      {"sliding_window", "a sliding window", has_window(model, "sliding_window")},
      {"attention_chunk_size", "chunked windows", has_window(model, "attention_chunk_size")},
      {"v_head_dim", "values of another size than keys", differs(model["v_head_dim"], head_dim)},
      {"query_pre_attn_scalar", kScale, differs(model["query_pre_attn_scalar"], head_dim)},
      {"attention_multiplier", kScale,
       differs(model["attention_multiplier"], 1 / std::sqrt(head_dim))},
      {"scale_attn_weights", kScale, model["scale_attn_weights"] == false},
      flag("scale_attn_by_inverse_layer_idx", kScale),
  };
  for (const Feature& feature : features) {
    if (!feature.is_used) continue;
    throw Error(
        "{} has {}: the model needs {}, which the kernels do not compute. For plain causal "
        "attention of the same shape, use --set q_heads={} --set kv_heads={} --set head_dim={}.",
        model.file(), model.quote(feature.key), feature.name, found.at("q_heads"),
        found.at("kv_heads"), found.at("head_dim"));
  }
}

}  // namespace

Parameters parse_model_config(std::string_view text, const std::string& name) {
  const Json config = parse_json(text, name);
  const Section model(text_model(config), name);
  const auto q_heads = model.count(kHeadKeys);
  if (!q_heads) {
    throw Error("{} has no num_attention_heads. Name a language model's config.json, or use --set.",
                name);
  }
  Parameters found = {{"q_heads", *q_heads},
                      {"kv_heads", kv_heads_of(model, *q_heads)},
                      {"head_dim", head_dim_of(model, *q_heads)}};
  refuse_other_attention(model, found);
  return found;
}

void apply_model_config(const fs::path& path, const Target& target, Parameters& parameters) {
  std::error_code ignored;
  const fs::path file = fs::is_directory(path, ignored) ? path / "config.json" : path;
  const Parameters found = parse_model_config(read_file(file, kConfigLimitBytes), file.string());
  for (const auto& [name, value] : found) {
    if (const auto given = parameters.try_emplace(name, value).first->second; given != value) {
      throw Error("--set {}={} contradicts {}, which gives {}. Leave one of them out.", name, given,
                  file.string(), value);
    }
  }
  try {
    parse_target(target.files, found);
  } catch (const Error& error) {
    throw Error("{} does not fit {}: {}", file.string(), target.name, error.what());
  }
}

}  // namespace autokernel
