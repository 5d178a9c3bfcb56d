// What llama.cpp reads to generate one token, worked out from the names that it gives tensors.
#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "autokernel/plan/gguf.hpp"
#include "autokernel/spec/target_shape.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// The types that ggml-matvec takes.
constexpr std::array<std::uint32_t, 5> kMatvecTypes = {2, 8, 12, 13, 14};
enum GateActivation { kNoGate, kSiluGate, kGeluGate };

/// Tables of which a token reads one row.
constexpr auto kLookups = std::to_array<std::string_view>(
    {"token_embd", "position_embd", "token_types", "per_layer_token_embd", "value_embd",
     "attn_rel_b", "attn_compressor_ape", "indexer_compressor_ape", "ffn_gate_tid2eid",
     "ffn_exp_embd"});
/// An encoder's tensors, for text, pictures or sound, which play no part in generating.
constexpr std::array<std::string_view, 4> kEncoderPrefixes = {"enc.", "v.", "a.", "mm."};

/// "blk.3.ffn_up.weight" is {"blk.3.", "ffn_up", ".weight"}.
struct TensorName {
  explicit TensorName(const std::string& name) {
    const std::size_t last = std::min(name.rfind('.'), name.size());
    const std::size_t first = last == 0 ? 0 : name.rfind('.', last - 1) + 1;
    block = name.substr(0, first);
    role = name.substr(first, last - first);
    suffix = name.substr(last);
  }

  std::string block;
  std::string role;
  std::string suffix;
};

struct Reads {
  double calls = 0;
  double bytes = 0;
};

class TokenReads {
 public:
  explicit TokenReads(const GgufHeader& header) : header_(header) {
    for (const GgufTensor& tensor : header.tensors) by_name_[tensor.name] = &tensor;
    for (const GgufTensor& tensor : header.tensors) add(tensor);
  }

  /// By type, then by size.
  std::map<std::uint32_t, std::map<Parameters, Reads>> products;
  /// Bytes, by what they are and why they are left.
  std::map<std::pair<std::string, std::string>, double> untouched;
  double total_bytes = 0;

 private:
  const GgufTensor* find(const std::string& name) const {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

  const std::string& architecture() const { return header_.texts.at("general.architecture"); }

  std::int64_t setting(const std::string& key) const {
    const auto found = header_.integers.find(architecture() + '.' + key);
    return found == header_.integers.end() ? 0 : std::max<std::int64_t>(found->second, 0);
  }

  /// The last blocks of some models only draft further tokens.
  bool is_draft_block(const std::string& name) const {
    constexpr std::string_view kBlock = "blk.";
    const std::int64_t drafts = setting("nextn_predict_layers");
    if (drafts == 0 || !name.starts_with(kBlock)) return false;
    std::int64_t index = 0;
    std::from_chars(name.data() + kBlock.size(), name.data() + name.size(), index);
    return index >= setting("block_count") - drafts;
  }

  bool is_read_whole(const GgufTensor& tensor, const TensorName& name) const {
    const auto is_prefix = [&](std::string_view prefix) { return tensor.name.starts_with(prefix); };
    if (std::ranges::any_of(kEncoderPrefixes, is_prefix) || is_draft_block(tensor.name)) {
      return false;
    }
    // With tied embeddings, the table is the output's matrix too.
    if (name.role == "token_embd") return find("output.weight") == nullptr;
    return tensor.bytes > 0 && std::ranges::count(kLookups, name.role) == 0;
  }

  /// The other half of a gate and up that llama.cpp multiplies in one call.
  const GgufTensor* fused_with(const GgufTensor& tensor, const TensorName& name,
                               const std::string& own, const std::string& other) const {
    if (name.role != own && name.role != own + "_shexp") return nullptr;
    const GgufTensor* half = find(name.block + replace_all(name.role, own, other) + name.suffix);
    return half != nullptr && half->type == tensor.type && half->shape == tensor.shape ? half
                                                                                       : nullptr;
  }

  bool has_bias(const TensorName& name) const {
    return find(name.block + name.role + ".bias") != nullptr;
  }

  /// A residual is added in the same call, unless a norm comes between.
  bool adds_residual(const TensorName& name) const {
    return (name.role == "attn_output" || name.role == "ffn_down") &&
           find(name.block + "post_ffw_norm.weight") == nullptr;
  }

  Parameters size_of(const GgufTensor& tensor, const TensorName& name) const {
    const GgufTensor* gate = fused_with(tensor, name, "ffn_up", "ffn_gate");
    const bool is_gelu = architecture().starts_with("gemma") || architecture() == "grok";
    const GateActivation activation = is_gelu ? kGeluGate : kSiluGate;
    int biases = has_bias(name) || adds_residual(name) ? 1 : 0;
    if (gate != nullptr) biases = has_bias(name) && has_bias(TensorName(gate->name)) ? 2 : 0;
    return {{"rows", tensor.shape[1]},
            {"columns", tensor.shape[0]},
            {"vectors", 1},
            {"activation", gate == nullptr ? kNoGate : activation},
            {"biases", biases}};
  }

  void leave(const std::string& what, const std::string& why, double bytes) {
    untouched[{what, why}] += bytes;
    total_bytes += bytes;
  }

  void add_matrix(const GgufTensor& tensor, const TensorName& name) {
    if (fused_with(tensor, name, "ffn_gate", "ffn_up") != nullptr) return;
    Parameters size = size_of(tensor, name);
    const double bytes =
        static_cast<double>(tensor.bytes) * (size["activation"] == kNoGate ? 1 : 2);
    const std::string what = ggml_type_name(tensor.type) + " matrices";
    if (std::ranges::count(kMatvecTypes, tensor.type) == 0) {
      return leave(what, "there is no kernel for this type", bytes);
    }
    std::vector<std::int64_t> fields;
    fields.reserve(size.size());
    for (const std::string& field : matvec_.size_fields) fields.push_back(size.at(field));
    if (const auto limit = broken_size_limit(matvec_, fields)) return leave(what, *limit, bytes);
    Reads& reads = products[tensor.type][size];
    reads.calls += 1;
    reads.bytes += bytes;
    total_bytes += bytes;
  }

  void add(const GgufTensor& tensor) {
    const TensorName name(tensor.name);
    if (!is_read_whole(tensor, name)) return;
    const auto bytes = static_cast<double>(tensor.bytes);
    const std::string type = ggml_type_name(tensor.type);
    if (name.role.ends_with("exps")) {
      const auto stored = static_cast<double>(tensor.shape.back());
      const auto used = static_cast<double>(setting("expert_used_count"));
      leave(type + " experts", "the kernel does not pick among experts",
            used == 0 ? bytes : bytes * std::min(used / stored, 1.0));
    } else if (tensor.shape.size() == 1) {
      leave("norms and biases", "they are no products", bytes);
    } else if (tensor.shape.size() > 2) {
      leave(type + " stacks of matrices", "the kernel takes one matrix", bytes);
    } else {
      add_matrix(tensor, name);
    }
  }

  const GgufHeader& header_;
  const Target matvec_ = load_target(kGgmlTarget);
  std::map<std::string_view, const GgufTensor*> by_name_;
};

std::string text_or(const GgufHeader& header, const std::string& key, const std::string& absent) {
  const auto found = header.texts.find(key);
  return found == header.texts.end() || found->second.empty() ? absent : found->second;
}

void require_language_model(const GgufHeader& header, const fs::path& source) {
  const std::string architecture = text_or(header, "general.architecture", "");
  const char* instead = nullptr;
  if (architecture.empty()) instead = "names no architecture";
  if (architecture == "clip") instead = "is a projector for pictures or sound";
  if (text_or(header, "general.type", "") == "adapter") instead = "is a LoRA adapter";
  if (instead != nullptr) {
    throw Error("{} {}. Name the language model's own file.", source.string(), instead);
  }
  const auto causal = header.integers.find(architecture + ".attention.causal");
  if (causal == header.integers.end() || causal->second != 0) return;
  throw Error(
      "{} takes all of its tokens at once, as embedding and diffusion models do. The kernels speed "
      "up only models that generate a token at a time.",
      source.string());
}

/// Shapes past the plan's limit go to `untouched`.
PlanTarget target_of_type(std::uint32_t type, TokenReads& reads) {
  const std::string type_name = ggml_type_name(type);
  PlanTarget target{.name = lower_case(type_name),
                    .target = kGgmlTarget,
                    .parameters = {{"type", type}},
                    .calls = 0};
  for (const auto& [size, read] : reads.products.at(type)) {
    target.shapes.push_back({size, read.calls, read.bytes / reads.total_bytes});
  }
  std::ranges::stable_sort(target.shapes, std::greater(), &PlanShape::share);
  for (; target.shapes.size() > kMostPlanShapes; target.shapes.pop_back()) {
    reads.untouched[{type_name + " matrices", "the plan has no room for more shapes"}] +=
        target.shapes.back().share * reads.total_bytes;
  }
  for (const PlanShape& shape : target.shapes) {
    target.calls += shape.calls;
    target.share = std::min(target.share + shape.share, 1.0);
  }
  return target;
}

}  // namespace

ModelPlan plan_of_gguf(const GgufHeader& header, const fs::path& source) {
  require_language_model(header, source);
  TokenReads reads(header);
  if (reads.total_bytes == 0) {
    throw Error("{} holds no weights. Name the language model's own file.", source.string());
  }
  const std::string architecture = text_or(header, "general.architecture", "");
  ModelPlan plan{.model = {ModelKind::gguf, source.string(),
                           fmt::format("{} ({})", text_or(header, "general.name", source.stem()),
                                       architecture)},
                 .basis = ShareBasis::bytes,
                 .step_bytes = reads.total_bytes};
  for (const auto& [type, sizes] : reads.products) {
    plan.targets.push_back(target_of_type(type, reads));
  }
  for (const auto& [part, bytes] : reads.untouched) {
    plan.untouched.push_back({part.first, bytes / reads.total_bytes, part.second});
  }
  std::ranges::stable_sort(plan.targets, std::greater(), &PlanTarget::share);
  std::ranges::stable_sort(plan.untouched, std::greater(), &UntouchedPart::share);
  if (plan.untouched.size() > kMostUntouchedParts) plan.untouched.resize(kMostUntouchedParts);
  return plan;
}

}  // namespace autokernel
