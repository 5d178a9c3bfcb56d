// Reads target.json.
#include "autokernel/spec/target.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "autokernel/core/judge_layout.hpp"
#include "autokernel/spec/json_field.hpp"
#include "autokernel/spec/scored_shapes.hpp"
#include "autokernel/spec/target_names.hpp"
#include "autokernel/spec/target_shape.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "signature.hpp"

namespace autokernel {
namespace {

/// Raised only when an older reader would misread a target.
constexpr int kTargetFormat = 1;
constexpr std::size_t kMostEntries = 64;
constexpr std::int64_t kLargestInt = std::numeric_limits<int>::max();
constexpr std::int64_t kLargestField = 1LL << 48;

template <typename Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

std::int64_t integer_or(const JsonField& object, const std::string& key, std::int64_t fallback,
                        std::int64_t least, std::int64_t most) {
  const std::optional<JsonField> field = object.find(key);
  return field ? field->integer(least, most) : fallback;
}

/// What to use instead of the parameter's chosen value; unset if its rule allows that.
std::optional<std::string> better_parameter(const JsonField& rule, const Parameters& chosen) {
  const std::int64_t value = chosen.at(rule.key());
  if (const auto list = rule.find("values")) {
    std::vector<std::int64_t> values;
    for (const JsonField& entry : list->elements(1, kMostEntries)) {
      values.push_back(entry.integer(-kLargestInt, kLargestInt));
    }
    if (std::ranges::count(values, value) == 0) return fmt::format("{}", fmt::join(values, " or "));
  }
  const std::int64_t least =
      integer_or(rule, "min", rule.find("values") ? -kLargestInt : 1, -kLargestInt, kLargestInt);
  const std::int64_t most = integer_or(rule, "max", kLargestInt, least, kLargestInt);
  if (value < least || value > most) return fmt::format("a value from {} to {}", least, most);

  const std::optional<JsonField> step = rule.find("multiple_of");
  if (!step) return std::nullopt;
  const std::string other = step->is_text() ? step->text() : "";
  if (!other.empty() && !chosen.contains(other)) {
    step->refuse("names no parameter. " + suggest_one_of(other, keys_of(chosen)));
  }
  const std::int64_t divisor = other.empty() ? step->integer(1, kLargestInt) : chosen.at(other);
  if (divisor <= 0 || value % divisor == 0) return std::nullopt;
  return fmt::format("a multiple of {}{}", other.empty() ? "" : other + '=', divisor);
}

/// The entry of `list` that stands where the rule's own "values" has `value`.
JsonField entry_beside(const JsonField& list, const JsonField& rule, std::int64_t value) {
  const std::vector<JsonField> values = rule.at("values", "[1, 2]").elements(1, kMostEntries);
  const auto at = std::ranges::find(values, static_cast<double>(value), &JsonField::number);
  return list.elements(values.size(), values.size()).at(at - values.begin());
}

/// Of a parameter that "follows" another: one of its "values" for each of the other's.
std::int64_t following_value(const JsonField& rule, const std::vector<JsonField>& leaders,
                             const Parameters& chosen) {
  rule.allow_only({"follows", "values"});
  const JsonField name = *rule.find("follows");
  const auto leader = std::ranges::find(leaders, name.text(), &JsonField::key);
  if (leader == leaders.end()) {
    name.refuse("names no parameter. " + suggest_one_of(name.text(), keys_of(chosen)));
  }
  return entry_beside(rule.at("values", "[1, 2]"), *leader, chosen.at(leader->key()))
      .integer(-kLargestInt, kLargestInt);
}

std::map<std::string, Parameters> parse_value_names(const JsonField& json) {
  std::map<std::string, Parameters> named;
  const std::optional<JsonField> object = json.find("parameters");
  for (const JsonField& rule :
       object ? object->members(0, kMostEntries) : std::vector<JsonField>()) {
    const std::optional<JsonField> names = rule.find("names");
    if (!names) continue;
    for (const JsonField& entry : rule.at("values", "[1, 2]").elements(1, kMostEntries)) {
      const std::int64_t value = entry.integer(-kLargestInt, kLargestInt);
      named[rule.key()][lower_case(entry_beside(*names, rule, value).text())] = value;
    }
  }
  return named;
}

Parameters choose_parameters(const JsonField& json, const Parameters& overrides, NameScope& scope) {
  const std::optional<JsonField> object = json.find("parameters");
  std::vector<JsonField> rules;
  std::vector<JsonField> followers;
  for (const JsonField& rule :
       object ? object->members(0, kMostEntries) : std::vector<JsonField>()) {
    (rule.find("follows") ? followers : rules).push_back(rule);
  }
  Parameters chosen;
  std::vector<std::string> names;
  for (const JsonField& rule : rules) {
    rule.allow_only({"default", "values", "names", "min", "max", "multiple_of"});
    names.push_back(scope.identifier(rule, rule.key()));
    chosen[rule.key()] = rule.at("default", "128").integer(-kLargestInt, kLargestInt);
  }
  for (const JsonField& rule : rules) {
    if (const auto better = better_parameter(rule, chosen)) {
      rule.refuse(fmt::format("has a default that breaks its own rule. Use {}.", *better));
    }
  }
  for (const auto& [name, value] : overrides) {
    if (std::ranges::count(followers, name, &JsonField::key) != 0) continue;
    if (!chosen.contains(name)) {
      throw Error("the target has no parameter '{}'. It has {}.", single_line(name),
                  names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
    }
    chosen[name] = value;
  }
  for (const JsonField& rule : rules) {
    if (const auto better = better_parameter(rule, chosen)) {
      throw Error("{}={} is not supported. Use {}.", rule.key(), chosen[rule.key()], *better);
    }
  }
  for (const JsonField& rule : followers) {
    const std::string name = scope.identifier(rule, rule.key());
    chosen[name] = following_value(rule, rules, chosen);
    // A run stores all of its parameters, and gives them back.
    if (overrides.contains(name) && overrides.at(name) != chosen[name]) {
      throw Error("{} follows from {}, which makes it {}. Leave it out.", name,
                  rule.find("follows")->text(), chosen[name]);
    }
  }
  return chosen;
}

std::vector<SizeLimit> parse_size_limits(const std::optional<JsonField>& rules,
                                         const Target& target) {
  if (rules) rules->allow_only(target.size_fields);
  std::vector<SizeLimit> limits(target.size_fields.size());
  for (std::size_t i = 0; i < limits.size(); ++i) {
    SizeLimit& limit = limits[i];
    limit.min = is_in_a_shape(target, i) ? 1 : 0;
    const std::optional<JsonField> rule = rules ? rules->find(target.size_fields[i]) : std::nullopt;
    if (!rule) continue;
    rule->allow_only({"min", "max", "multiple_of"});
    limit.min = integer_or(*rule, "min", limit.min, limit.min, kLargestField);
    limit.max = integer_or(*rule, "max", limit.max, limit.min, kLargestField);
    limit.multiple_of = integer_or(*rule, "multiple_of", 1, 1, kLargestInt);
  }
  for (const TensorInfo& tensor : target.tensors) {
    for (const auto* list : {&tensor.shape, &tensor.strides}) {
      for (const Dimension& dimension : *list) {
        if (!dimension.field) continue;
        std::int64_t& step = limits[*dimension.field].multiple_of;
        step = std::min(std::lcm(step, dimension.denominator), kLargestInt);
      }
    }
  }
  for (SizeLimit& limit : limits) {
    limit.min = (limit.min + limit.multiple_of - 1) / limit.multiple_of * limit.multiple_of;
  }
  return limits;
}

NamedSize parse_size(const JsonField& entry, const Target& target, NameScope& scope) {
  std::vector<std::string> keys = target.size_fields;
  const bool can_have_weight = std::ranges::count(keys, "weight") == 0;
  keys.emplace_back("name");
  if (can_have_weight) keys.emplace_back("weight");
  entry.allow_only(keys);
  NamedSize size{scope.label(entry.at("name", R"("small")"))};
  for (std::size_t i = 0; i < target.size_fields.size(); ++i) {
    size.fields.push_back(integer_or(entry, keys[i], target.size_defaults[i], 0, kLargestField));
  }
  if (const auto limit = broken_size_limit(target, size.fields)) {
    entry.refuse(fmt::format("is not allowed: {}. Change the size, or size_limits.", *limit));
  }
  if (const auto weight = entry.find("weight"); weight && can_have_weight) {
    size.weight = weight->number();
    if (!is_size_weight(size.weight)) weight->refuse(fmt::format("must be {}.", kSizeWeightRule));
  }
  return size;
}

SizeSet parse_size_set(const JsonField& json, const std::string& device, const Target& target) {
  const std::string example = R"([{"name": "small"}])";
  const JsonField object = json.at(device, R"({"scored": )" + example + '}');
  object.allow_only({"scored", "off_grid"});
  NameScope scope;
  SizeSet set;
  for (const JsonField& entry : object.at("scored", example).elements(1, kMostEntries)) {
    set.scored.push_back(parse_size(entry, target, scope));
  }
  if (const auto list = object.find("off_grid")) {
    for (const JsonField& entry : list->elements(0, kMostEntries)) {
      set.off_grid.push_back(parse_size(entry, target, scope));
    }
  }
  return set;
}

double parse_tolerance(const JsonField& field) {
  if (field.number() >= 0 && field.number() < 1) return field.number();
  field.refuse(
      fmt::format("is {}. Use a fraction from 0 to under 1: 0.01 means 1%.", field.number()));
}

std::optional<AccuracyBudget> parse_budget(const Target& target, const fs::path& folder) {
  if (!target.is_python()) return std::nullopt;
  const JsonField signature(target.files.at(kSignatureFile), (folder / kSignatureFile).string());
  const std::optional<JsonField> budget = signature.find("budget");
  if (!budget) return std::nullopt;
  return AccuracyBudget{budget->at("rtol", "0.01").number(), budget->at("atol", "0").number()};
}

std::vector<InputFamily> parse_families(const JsonField& json, bool is_python) {
  const JsonField list =
      json.at("families", R"([{"id": "normal", "name": "normal values", "tolerance": 0.01}])");
  NameScope scope;
  std::vector<InputFamily> families;
  for (const JsonField& entry : list.elements(1, ak::kMaxFamilies)) {
    entry.allow_only({"id", "name", "tolerance"});
    const JsonField id = entry.at("id", R"("normal")");
    families.push_back({scope.identifier(id, id.text()),
                        entry.at("name", R"("normal values")").text(),
                        is_python ? 1 : parse_tolerance(entry.at("tolerance", "0.01"))});
  }
  return families;
}

std::vector<HiddenSizeKind> parse_hidden_sizes(const JsonField& json) {
  const JsonField list = json.at("hidden_sizes", R"([{"id": "odd", "name": "an odd length"}])");
  NameScope scope;
  std::vector<HiddenSizeKind> kinds;
  for (const JsonField& entry : list.elements(1, kMostEntries)) {
    entry.allow_only({"id", "name"});
    const JsonField id = entry.at("id", R"("odd")");
    kinds.push_back(
        {scope.identifier(id, id.text()), entry.at("name", R"("an odd length")").text()});
  }
  return kinds;
}

std::string parse_target_name(const JsonField& field) {
  if (is_target_name(field.text())) return field.text();
  field.refuse(
      fmt::format("\"{}\" cannot name a folder and a library. Use up to {} lower-case letters, "
                  "digits and inner hyphens, starting with a letter.",
                  shorten(field.text(), 60), kLongestTargetName));
}

}  // namespace

Target parse_target(const SourceTree& files, const Parameters& overrides, const fs::path& folder) {
  const JsonField json(files.at("target.json"), (folder / "target.json").string());
  // First, since a later format may have other keys.
  if (const auto format = json.find("format");
      format && format->integer(1, kLargestInt) > kTargetFormat) {
    format->refuse(fmt::format(
        "is past {}, the last that this autokernel reads. Update autokernel.", kTargetFormat));
  }
  json.allow_only({"format", "name", "summary", "parameters", "types", "tensors", "scalars",
                   "size_fields", "size_limits", "gpu", "cpu", "families", "hidden_sizes"});
  json.at("format", std::to_string(kTargetFormat));

  NameScope shape_words({"name"});
  Target target{.name = parse_target_name(json.at("name", R"("my-op")")),
                .summary = json.at("summary", R"("What it computes, in a line")").text(),
                .files = files,
                .parameters = choose_parameters(json, overrides, shape_words)};
  for (const JsonField& field :
       json.at("size_fields", R"({"rows": 1})").members(1, ak::kMaxSizeFields)) {
    target.size_fields.push_back(shape_words.identifier(field, field.key()));
    target.size_defaults.push_back(field.integer(0, kLargestField));
  }
  parse_signature(json, target);
  target.size_limits = parse_size_limits(json.find("size_limits"), target);
  target.gpu_sizes = parse_size_set(json, "gpu", target);
  target.cpu_sizes = parse_size_set(json, "cpu", target);
  target.families = parse_families(json, target.is_python());
  target.budget = parse_budget(target, folder);
  target.value_names = parse_value_names(json);
  target.hidden_sizes = parse_hidden_sizes(json);
  read_shapes_file(target, folder);
  return target;
}

}  // namespace autokernel
