#include "autokernel/harness/target.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

// The order of size fields is their layout on the device.
using OrderedJson = nlohmann::ordered_json;

std::vector<std::string> keys_of(const OrderedJson& object) {
  std::vector<std::string> keys;
  for (const auto& item : object.items()) keys.push_back(item.key());
  return keys;
}

void check_parameter(const std::string& name, const OrderedJson& rule, const Parameters& chosen) {
  const std::int64_t value = chosen.at(name);
  if (rule.contains("values")) {
    const auto values = rule["values"].get<std::vector<std::int64_t>>();
    if (std::find(values.begin(), values.end(), value) == values.end()) {
      throw Error("{}={} is not supported. Use {}.", name, value, fmt::join(values, " or "));
    }
  } else if (const auto most = rule.at("max").get<std::int64_t>(); value < 1 || value > most) {
    throw Error("{}={} is not supported. Use a value from 1 to {}.", name, value, most);
  }
  const std::string divisor = rule.value("multiple_of", "");
  if (!divisor.empty() && chosen.at(divisor) > 0 && value % chosen.at(divisor) != 0) {
    throw Error("{}={} is not supported. Use a multiple of {}={}.", name, value, divisor,
                chosen.at(divisor));
  }
}

Parameters choose_parameters(const OrderedJson& rules, const Parameters& overrides) {
  Parameters chosen;
  for (const auto& item : rules.items()) chosen[item.key()] = item.value().at("default");
  for (const auto& [name, value] : overrides) {
    if (!chosen.contains(name)) {
      throw Error("the target has no parameter '{}'. It has {}.", single_line(name),
                  fmt::join(keys_of(rules), ", "));
    }
    chosen[name] = value;
  }
  for (const auto& item : rules.items()) check_parameter(item.key(), item.value(), chosen);
  return chosen;
}

std::vector<NamedSize> parse_sizes(const OrderedJson& list, const OrderedJson& defaults) {
  std::vector<NamedSize> sizes;
  for (const OrderedJson& entry : list) {
    NamedSize size{.name = entry.at("name")};
    for (const auto& field : defaults.items()) {
      size.fields.push_back(entry.value(field.key(), field.value().get<std::int64_t>()));
    }
    sizes.push_back(std::move(size));
  }
  return sizes;
}

SizeSet parse_size_set(const OrderedJson& set, const OrderedJson& defaults) {
  return {parse_sizes(set.at("scored"), defaults), parse_sizes(set.at("off_grid"), defaults)};
}

}  // namespace

std::vector<std::string> builtin_target_names() {
  return embedded_subfolders("harness/targets");
}

Target load_target(const std::string& name, const Parameters& overrides) {
  const std::vector<std::string> names = builtin_target_names();
  if (std::find(names.begin(), names.end(), name) == names.end()) {
    throw Error("there is no target '{}'. Use --target {}.", single_line(name),
                fmt::join(names, " or "));
  }
  return parse_target(embedded_tree("harness/targets/" + name), overrides);
}

Target parse_target(const SourceTree& files, const Parameters& overrides) {
  const OrderedJson json = OrderedJson::parse(files.at("target.json"));
  const OrderedJson& defaults = json.at("size_fields");
  Target target{.name = json.at("name"),
                .summary = json.at("summary"),
                .files = files,
                .parameters = choose_parameters(json.at("parameters"), overrides),
                .size_fields = keys_of(defaults),
                .gpu_sizes = parse_size_set(json.at("gpu"), defaults),
                .cpu_sizes = parse_size_set(json.at("cpu"), defaults)};
  for (const OrderedJson& value : defaults) target.size_defaults.push_back(value);
  for (const OrderedJson& tensor : json.at("tensors")) {
    target.tensors.push_back({tensor.at("name"), tensor.at("type"), tensor.value("output", false)});
  }
  for (const OrderedJson& family : json.at("families")) {
    target.families.push_back({family.at("id"), family.at("name"), family.at("tolerance")});
  }
  for (const OrderedJson& kind : json.at("hidden_sizes")) {
    target.hidden_sizes.push_back({kind.at("id"), kind.at("name")});
  }
  return target;
}

}  // namespace autokernel
