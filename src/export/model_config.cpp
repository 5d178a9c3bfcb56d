#include "autokernel/export/model_config.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <optional>
#include <regex>
#include <utility>
#include <vector>

#include "autokernel/spec/target_folder.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

using Json = nlohmann::json;
using Keys = std::initializer_list<const char*>;

constexpr std::size_t kConfigLimitBytes = 4 << 20;
constexpr int kDeepestNesting = 32;
constexpr const char* kSlidingLayer = "sliding_attention";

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
    return !value.empty() && value != false && value != 0;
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
    return fmt::format("{} = {}", shorten(single_line(key), 80),
                       shorten(single_line((*this)[key].dump()), 80));
  }

  const Json& json() const { return json_; }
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
  const std::string finite = replace_all(replace_all(text, "Infinity", "1e308"), "NaN", "null");
  try {
    return Json::parse(finite, limit_depth, true, true);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    throw Error("{} is not JSON: {}. Name the model's config.json.", file,
                shorten(single_line(what.substr(what.find(']') + 1)), 200));
  }
}

/// The model types whose attention is known, each with the values that transformers gives it where
/// its file is silent, and the keys that are known to leave attention as it is.
const Json& known_models() {
  static const Json known = Json::parse(embedded_file("src/export/templates/models.json"));
  return known;
}

bool is_listed(const char* list, const Json& value) {
  return std::ranges::count(known_models().at(list), value) != 0;
}

const Json* defaults_of(const Json& type) {
  const Json& types = known_models().at("model_types");
  return type.is_string() && types.contains(type) ? &types[type.get<std::string>()] : nullptr;
}

/// The file's object and, in a multimodal model, those down to its language model's.
std::vector<Json> nested_models(Json config) {
  std::vector<Json> levels;
  while (config.is_object()) {
    if (const Json* defaults = defaults_of(config.value("model_type", Json()))) {
      config.insert(defaults->begin(), defaults->end());
    }
    const Json& level = levels.emplace_back(std::exchange(config, Json()));
    for (const char* key : kTextModelKeys) {
      if (config.is_null() && level.contains(key) && level[key].is_object()) config = level[key];
    }
  }
  return levels;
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

bool is_full_layer(const Json& type) {
  return type == "full_attention" || type == "attention";
}

/// Layers with no softmax may stand between those with plain attention.
bool has_other_layers(const Json& types, Attention attention) {
  if (types.is_null()) return false;
  const auto is_plain = [attention](const Json& type) {
    return is_full_layer(type) || (attention == Attention::paged && type == kSlidingLayer);
  };
  const auto is_known = [&](const Json& type) {
    return is_plain(type) || is_listed("layers_without_softmax", type);
  };
  return !types.is_array() || std::ranges::none_of(types, is_plain) ||
         !std::ranges::all_of(types, is_known);
}

bool is_causal_architecture(const Json& name) {
  if (!name.is_string()) return false;
  const auto& text = name.get_ref<const std::string&>();
  return text.ends_with("ForCausalLM") || text.ends_with("LMHeadModel") ||
         text.ends_with("ForConditionalGeneration");
}

bool has_window(const Section& model, const char* key) {
  if (model["layer_types"].is_array()) return false;  // They say which layers use it.
  if (!model.is_on(key) || model["use_sliding_window"] == false) return false;
  const Json& longest = model["max_position_embeddings"];
  return !(model[key].is_number() && longest.is_number() && model[key] >= longest);
}

bool differs(const Json& value, double expected) {
  return !value.is_null() &&
         (!value.is_number() || std::abs(value.get<double>() / expected - 1) > 1e-6);
}

struct Feature {
  const char* key;
  const char* name;
  bool is_used;
  bool needs_only_paged = false;
};

/// Keys of which this much is known get a reason of their own.
std::vector<Feature> features_of(const Section& model, double head_dim) {
  const auto flag = [&model](const char* key, const char* name) {
    return Feature{key, name, model.is_on(key)};
  };
  constexpr const char* kScale = "a scale other than 1 / sqrt(head_dim)";
  return {
      flag("kv_lora_rank", "multi-head latent attention"),
      {"attn_logit_softcapping", "logit soft-capping", model.is_on("attn_logit_softcapping"), true},
      flag("is_encoder_decoder", "cross-attention"),
      flag("use_bidirectional_attention", "attention that is not causal"),
      {"is_causal", "attention that is not causal", model["is_causal"] == false},
      flag("add_cross_attention", "cross-attention"),
      flag("alibi", "ALiBi"),
      {"attn_config", "ALiBi", Section(model["attn_config"], model.file()).is_on("alibi")},
      {"model_type", "ALiBi", model["model_type"] == "bloom"},
      {"model_type", "state-space layers", model["model_type"] == "mamba2"},
      {"model_type", "attention sinks", model["model_type"] == "gpt_oss", true},
      {"layer_types", "chunked windows, or layers of another kind",
       has_other_layers(model["layer_types"], Attention::paged)},
      {"layer_types", "a sliding window in some layers",
       has_other_layers(model["layer_types"], Attention::dense), true},
      flag("attention_layers", "a sliding window in some layers"),
      {"sliding_window", "a sliding window", has_window(model, "sliding_window"), true},
      {"attention_chunk_size", "chunked windows", has_window(model, "attention_chunk_size")},
      {"v_head_dim", "values of another size than keys", differs(model["v_head_dim"], head_dim)},
      {"query_pre_attn_scalar", kScale, differs(model["query_pre_attn_scalar"], head_dim), true},
      {"attention_multiplier", kScale,
       differs(model["attention_multiplier"], 1 / std::sqrt(head_dim)), true},
      {"scale_attn_weights", kScale, model["scale_attn_weights"] == false, true},
      {"scale_attn_by_inverse_layer_idx", kScale, model.is_on("scale_attn_by_inverse_layer_idx"),
       true},
  };
}

/// A key that is set, may bear on attention by its name, and is not one that we read or know.
const char* unknown_key(const Section& model, const std::vector<Feature>& features) {
  static const std::regex bears_on_attention(
      "att|head|layer|block|window|chunk|local|spars|causal|direction|mask|sink|alibi|"
      "kv|qk|key|quer|scal|cap|bias|relative|position|prefix|encoder|decoder|hybrid|lora|mup",
      std::regex::icase);
  for (auto entry = model.json().begin(); entry != model.json().end(); ++entry) {
    const std::string& key = entry.key();
    const auto is_this = [&key](const char* other) { return key == other; };
    const auto has_this = [&](Keys keys) { return std::ranges::any_of(keys, is_this); };
    if (!model.is_on(key.c_str()) || is_listed("plain_keys", key) ||
        std::ranges::any_of(features, is_this, &Feature::key) ||
        std::ranges::any_of(std::array{kHeadKeys, kKvHeadKeys, kHeadDimKeys}, has_this)) {
      continue;
    }
    // A table that nobody knows may hold anything.
    if (entry->is_structured() || std::regex_search(key, bears_on_attention)) return key.c_str();
  }
  return nullptr;
}

void refuse_other_attention(const Section& model, const Parameters& found, Attention attention) {
  constexpr const char* kUnknown = "autokernel does not know what that does to attention";
  const auto refuse = [&](const char* key, const std::string& cause) {
    throw Error(
        "{} has {}: {}. For plain causal attention of the same shape, use --set q_heads={} --set "
        "kv_heads={} --set head_dim={}.",
        model.file(), model.quote(key), cause, found.at("q_heads"), found.at("kv_heads"),
        found.at("head_dim"));
  };
  const std::vector<Feature> features = features_of(model, found.at("head_dim"));
  for (const auto& [key, name, is_used, needs_only_paged] : features) {
    if (!is_used || (needs_only_paged && attention == Attention::paged)) continue;
    refuse(key, fmt::format("the model needs {}, which {}", name,
                            needs_only_paged ? "only --target paged-attn computes"
                                             : "the kernels do not compute"));
  }
  if (const char* key = unknown_key(model, features)) refuse(key, kUnknown);
  if (!std::ranges::all_of(model["architectures"], is_causal_architecture)) {
    refuse("architectures",
           "that is not causal language modelling, so attention may run both ways");
  }
  const Section inner(model["attn_config"], model.file());
  if (!inner.json().is_null() && (!inner.json().is_object() || unknown_key(inner, {}))) {
    refuse("attn_config", kUnknown);
  }
  const Json& type = model["model_type"];
  if ((!type.is_null() || model.is_on("architectures")) && defaults_of(type) == nullptr) {
    refuse("model_type",
           "autokernel does not know that such a model's attention is plain and causal");
  }
}

/// What paged-attn is to time: the model's window, in all layers or only some, and its other
/// features.
Parameters timed_features_of(const Section& model) {
  const Json& types = model["layer_types"];
  bool slides = has_window(model, "sliding_window");
  bool has_full_layers = false;
  if (types.is_array()) {
    slides = std::ranges::count(types, Json(kSlidingLayer)) != 0;
    has_full_layers = std::ranges::any_of(types, is_full_layer);
  } else if (model.is_on("use_sliding_window") && model.is_on("max_window_layers")) {
    // Qwen's first layers have none.
    has_full_layers = true;
    slides &= model.count({"max_window_layers"}) < model.count({"num_hidden_layers"});
  }
  if (slides && !model.is_on("sliding_window")) {
    throw Error("{} has sliding layers and no sliding_window. Mend it, or use --set.",
                model.file());
  }
  const Json& cap = model["attn_logit_softcapping"];
  if (!cap.is_null() && (!cap.is_number() || cap < 0 || cap > 1e6)) {
    throw Error("{} has {}, which is no cap. Mend it, or use --set.", model.file(),
                model.quote("attn_logit_softcapping"));
  }
  return {{"window", slides ? model.count({"sliding_window"}).value_or(0) : 0},
          {"full_layers", slides && has_full_layers},
          {"softcap", cap.is_null() ? 0 : static_cast<std::int64_t>(std::ceil(cap.get<double>()))},
          {"sinks", model["model_type"] == "gpt_oss"}};
}

struct ConfigFile {
  explicit ConfigFile(const fs::path& path) {
    std::error_code ignored;
    name = (fs::is_directory(path, ignored) ? path / "config.json" : path).string();
    text = read_text(name, kConfigLimitBytes);
  }

  std::string name;
  std::string text;
};

}  // namespace

ModelConfig parse_model_config(std::string_view text, const std::string& name,
                               Attention attention) {
  const std::vector<Json> levels = nested_models(parse_json(text, name));
  const Json nothing;
  const Section model(levels.empty() ? nothing : levels.back(), name);
  const auto q_heads = model.count(kHeadKeys);
  if (!q_heads) {
    throw Error("{} has no num_attention_heads. Name a language model's config.json, or use --set.",
                name);
  }
  ModelConfig config{.parameters = {{"q_heads", *q_heads},
                                    {"kv_heads", kv_heads_of(model, *q_heads)},
                                    {"head_dim", head_dim_of(model, *q_heads)}}};
  for (const Json& level : levels) {
    const Section section(level, name);
    refuse_other_attention(section, config.parameters, attention);
    for (const char* key : {"torch_dtype", "dtype"}) {
      if (section[key].is_string()) config.dtype = section[key];
    }
  }
  if (attention == Attention::paged) {
    config.parameters.merge(timed_features_of(model));
    config.parameters["fp16"] = config.dtype == "float16" ? 1 : 0;
  }
  return config;
}

std::string target_for_model(const fs::path& path) {
  const ConfigFile file(path);
  try {
    const ModelConfig config = parse_model_config(file.text, file.name, Attention::dense);
    load_target("gqa-attn", config.parameters);
    if (config.dtype != "float16") return "gqa-attn";
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): paged-attn takes it, or says why not.
  }
  return "paged-attn";
}

void apply_model_config(const fs::path& path, const Target& target, Parameters& parameters) {
  const ConfigFile file(path);
  const bool is_paged = target.parameters.contains("full_layers");
  auto [found, dtype] =
      parse_model_config(file.text, file.name, is_paged ? Attention::paged : Attention::dense);
  // A model may be loaded in another dtype than it was saved in.
  const bool is_dtype_chosen = is_paged && parameters.contains("fp16");
  if (is_dtype_chosen) found.erase("fp16");
  for (const auto& [name, value] : found) {
    if (const auto given = parameters.try_emplace(name, value).first->second; given != value) {
      throw Error("--set {}={} contradicts {}, which gives {}. Leave one of them out.", name, given,
                  file.name, value);
    }
  }
  try {
    parse_target(target.files, found);
  } catch (const Error& error) {
    throw Error("{} does not fit {}: {}", file.name, target.name, error.what());
  }
  if (dtype.empty() || dtype == "bfloat16" || is_dtype_chosen || (is_paged && dtype == "float16"))
    return;
  fmt::print(stderr,
             "{} is a {} model, and these kernels will take bfloat16. Load it with "
             "dtype=torch.bfloat16, which changes its rounding, or an export will not be used.\n",
             printable(file.name), shorten(single_line(dtype), 40));
}

}  // namespace autokernel
