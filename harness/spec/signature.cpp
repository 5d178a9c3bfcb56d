#include "signature.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <cmath>

#include "autokernel/spec/target_names.hpp"
#include "autokernel/spec/target_shape.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kMostDimensions = 8;
constexpr std::size_t kMostAliases = 16;

std::optional<std::pair<double, double>> parse_scales(const JsonField& field) {
  const std::vector<JsonField> ends = field.elements(0, 2);
  if (ends.empty()) return std::nullopt;
  const double least = ends.front().number();
  const double most = ends.back().number();
  if (ends.size() == 2 && least >= 1e-30 && least <= 1 && most >= 1 && most <= 1e30) {
    return {{least, most}};
  }
  field.refuse(
      "must be a factor from 1e-30 to 1 and one from 1 to 1e30, such as [1e-6, 1e3]. With [], the "
      "harness leaves the tensor's values alone.");
}

/// Narrow formats get factors that leave ordinary values inside their range.
std::pair<double, double> usual_scales(ak::Dtype dtype) {
  if (dtype == ak::Dtype::e4m3) return {1.0 / 16, 16};
  if (dtype == ak::Dtype::f16 || dtype == ak::Dtype::e5m2) return {1.0 / 256, 256};
  return {1e-12, 1e6};
}

/// A tensor's type may be a parameter, and a factor meant for bf16 would fill fp16 with infinities.
/// So an end that takes ordinary values out of a narrow format's range gives way to the usual one.
std::pair<double, double> fit_scales(std::pair<double, double> scales, ak::Dtype dtype) {
  if (dtype != ak::Dtype::f16 && dtype != ak::Dtype::e5m2 && dtype != ak::Dtype::e4m3)
    return scales;
  const auto [least, most] =
      dtype == ak::Dtype::e4m3 ? std::pair{0x1p-6, 0x1p5} : std::pair{0x1p-14, 0x1p12};
  const auto usual = usual_scales(dtype);
  return {scales.first < least ? usual.first : scales.first,
          scales.second > most ? usual.second : scales.second};
}

DtypeInfo parse_dtype(const JsonField& field, const Target& target) {
  const std::string name = field.text();
  if (target.type_aliases.contains(name)) return target.type_aliases.at(name);
  if (const std::optional<DtypeInfo> dtype = dtype_named(name)) return *dtype;
  std::vector<std::string_view> names;
  names.reserve(kDtypes.size() + target.type_aliases.size());
  for (const DtypeInfo& dtype : kDtypes) names.push_back(dtype.name);
  for (const auto& [alias, dtype] : target.type_aliases) names.emplace_back(alias);
  field.refuse(fmt::format("is \"{}\", which is no type. Use one of: {}.", shorten(name, 60),
                           fmt::join(names, ", ")));
}

void parse_aliases(const JsonField& object, Target& target) {
  NameScope scope({"Call", "Family", "Gpu", "Plan", "Problem", "Scalars", "Size", "Tensor",
                   "Tensors", "Trial"});
  for (const JsonField& rule : object.members(0, kMostAliases)) {
    rule.allow_only({"parameter", "choices"});
    const std::string name = scope.identifier(rule, rule.key());
    if (std::isupper(name.front()) == 0) rule.refuse("must start with a capital, as Element does.");
    const JsonField parameter = rule.at("parameter", R"("fp16")");
    if (!target.parameters.contains(parameter.text())) {
      parameter.refuse(R"(names no parameter. Add it to "parameters".)");
    }
    const JsonField list = rule.at("choices", R"(["bf16", "f16"])");
    std::vector<DtypeInfo> choices;
    for (const JsonField& choice : list.elements(1, kDtypes.size())) {
      choices.push_back(parse_dtype(choice, target));
    }
    const std::int64_t value = target.parameters.at(parameter.text());
    if (value < 0 || value >= std::ssize(choices)) {
      list.refuse(
          fmt::format("has none for {}={}. The first is for 0, the second for 1, and so on.",
                      parameter.text(), value));
    }
    target.type_aliases.emplace(name, choices[value]);
  }
}

Role parse_role(const JsonField& entry) {
  const std::optional<JsonField> output = entry.find("output");
  const std::optional<JsonField> role = entry.find("role");
  if (!role) return output && output->flag() ? Role::output : Role::input;
  if (output) output->refuse(R"(says again what "role" does. Take it out.)");
  const auto* found = std::ranges::find(kRoleNames, role->text());
  if (found != kRoleNames.end()) return static_cast<Role>(found - kRoleNames.begin());
  role->refuse(fmt::format("is \"{}\". Use one of: {}.", shorten(role->text(), 60),
                           fmt::join(kRoleNames, ", ")));
}

void parse_layout(const JsonField& entry, const Target& target, TensorInfo& tensor) {
  if (const auto shape = entry.find("shape")) {
    for (const JsonField& dimension : shape->elements(1, kMostDimensions)) {
      tensor.shape.push_back(parse_dimension(dimension, target));
    }
  }
  const std::optional<JsonField> strides = entry.find("strides");
  if (!strides) return;
  for (const JsonField& stride : strides->elements(1, kMostDimensions)) {
    tensor.strides.push_back(parse_dimension(stride, target, tensor.is_written() ? 1 : 0));
  }
  if (tensor.strides.size() != tensor.shape.size()) {
    strides->refuse(R"(must have one stride for each dimension of "shape".)");
  }
}

TensorInfo parse_tensor(const JsonField& entry, const Target& target, NameScope& scope) {
  entry.allow_only({"name", "type", "role", "output", "shape", "strides", "scales", "infinite"});
  const JsonField name = entry.at("name", R"("x")");
  TensorInfo tensor{scope.identifier(name, name.text()),
                    parse_dtype(entry.at("type", R"("bf16")"), target), parse_role(entry)};
  parse_layout(entry, target, tensor);
  const std::optional<JsonField> scales = entry.find("scales");
  tensor.scales = scales ? parse_scales(*scales) : usual_scales(tensor.dtype.id);
  if (tensor.scales) tensor.scales = fit_scales(*tensor.scales, tensor.dtype.id);
  if (tensor.role == Role::index) {
    if (scales && tensor.scales) scales->refuse("cannot apply to an index. Take it out.");
    tensor.scales.reset();
  }
  if (const auto infinite = entry.find("infinite")) tensor.may_be_infinite = infinite->flag();
  return tensor;
}

double parse_scalar_value(const JsonField& field, ak::Dtype dtype) {
  // What a double holds exactly.
  constexpr std::int64_t kLargestWhole = 1LL << 53;
  using Int = std::numeric_limits<int>;
  if (dtype == ak::Dtype::boolean) return field.flag() ? 1 : 0;
  if (dtype == ak::Dtype::i32) return static_cast<double>(field.integer(Int::min(), Int::max()));
  if (dtype == ak::Dtype::i64) {
    return static_cast<double>(field.integer(-kLargestWhole, kLargestWhole));
  }
  if (std::abs(field.number()) <= std::numeric_limits<float>::max()) return field.number();
  field.refuse("is too large for f32. Use a smaller number.");
}

ScalarInfo parse_scalar(const JsonField& entry, const Target& target, NameScope& scope) {
  using enum ak::Dtype;
  entry.allow_only({"name", "type", "default", "range"});
  const JsonField name = entry.at("name", R"("eps")");
  const JsonField type = entry.at("type", R"("f32")");
  ScalarInfo scalar{scope.identifier(name, name.text()), parse_dtype(type, target)};
  const ak::Dtype dtype = scalar.dtype.id;
  if (dtype != f32 && dtype != i32 && dtype != i64 && dtype != boolean) {
    type.refuse("is no type for a scalar. Use f32, i32, i64 or bool.");
  }
  scalar.default_value = parse_scalar_value(entry.at("default", "1"), dtype);
  if (dtype == boolean && !entry.find("range")) {
    scalar.most = 1;
    return scalar;
  }
  const JsonField range = entry.at("range", "[0, 4]");
  const std::vector<JsonField> ends = range.elements(2, 2);
  scalar.least = parse_scalar_value(ends.front(), dtype);
  scalar.most = parse_scalar_value(ends.back(), dtype);
  if (scalar.default_value < scalar.least || scalar.default_value > scalar.most) {
    range.refuse("must be the least value and the greatest, with the default between them.");
  }
  return scalar;
}

}  // namespace

void parse_signature(const JsonField& json, Target& target) {
  if (const auto aliases = json.find("types")) parse_aliases(*aliases, target);
  // Each is a member of ak::Call and ak::Trial, and an argument beside the size's fields.
  std::set<std::string> taken = {"scratch", "counters", "args",     "size",     "problem",
                                 "seed",    "round",    "thorough", "findings", "report"};
  taken.insert(target.size_fields.begin(), target.size_fields.end());
  NameScope scope(taken);
  const JsonField list = json.at("tensors", R"([{"name": "x", "type": "bf16"}])");
  for (const JsonField& entry : list.elements(1, ak::kMaxTensors)) {
    target.tensors.push_back(parse_tensor(entry, target, scope));
  }
  if (std::ranges::none_of(target.tensors, &TensorInfo::is_written)) {
    list.refuse(R"(has no output. Give the tensor that kernels write "role": "output".)");
  }
  if (std::ranges::none_of(target.tensors, &TensorInfo::is_read)) {
    list.refuse(R"(has no input. Take "output" off the tensors that kernels read.)");
  }
  if (const auto scalars = json.find("scalars")) {
    for (const JsonField& entry : scalars->elements(0, ak::kMaxScalars)) {
      target.scalars.push_back(parse_scalar(entry, target, scope));
    }
  }
  if (std::ranges::count(target.tensors, Role::in_place, &TensorInfo::role) != 0) {
    scope.identifier(list, "before");
  }
}

}  // namespace autokernel
