#include "generic_interface.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "autokernel/spec/target_shape.hpp"
#include "autokernel/support/json.hpp"
#include "drop_in.hpp"

namespace autokernel {
namespace {

/// The entries of each placeholder's list, and what stands between them.
class Lists {
 public:
  /// Names those that may stay empty.
  Lists(std::initializer_list<const char*> placeholders) {
    for (const char* placeholder : placeholders) values_[placeholder];
  }

  template <typename... Args>
  void add(const std::string& placeholder, std::string_view separator,
           fmt::format_string<Args...> format, Args&&... args) {
    std::string& text = values_[placeholder];
    if (!text.empty()) text += separator;
    text += fmt::format(format, std::forward<Args>(args)...);
  }

  const TemplateValues& values() const { return values_; }

 private:
  TemplateValues values_;
};

using Formulas = std::optional<std::vector<std::string>>;

/// In Python's syntax. Unset where the target gives no shape, or no strides.
struct TensorLayout {
  Formulas shape;
  Formulas strides;
};

Formulas formulas_of(const Target& target, const std::vector<Dimension>& dimensions) {
  if (dimensions.empty()) return std::nullopt;
  std::vector<std::string> formulas;
  for (const auto& [text, field, numerator, denominator] : dimensions) {
    std::string& formula =
        formulas.emplace_back(field ? target.size_fields[*field] : std::to_string(numerator));
    if (field && denominator != 1) formula += fmt::format(" // {}", denominator);
    if (field && numerator != 1) formula += fmt::format(" * {}", numerator);
  }
  return formulas;
}

/// A Python target's signature says more than target.json can, such as `tokens - 3`.
std::vector<TensorLayout> layouts_of(const Target& target) {
  std::vector<TensorLayout> layouts;
  if (target.is_python()) {
    const auto signature = nlohmann::json::parse(target.files.at("signature.json"));
    for (const auto& tensor : signature.at("tensors")) {
      layouts.push_back({tensor.at("shape").get<Formulas>(), tensor.at("strides").get<Formulas>()});
    }
    return layouts;
  }
  for (const TensorInfo& tensor : target.tensors) {
    layouts.push_back({formulas_of(target, tensor.shape), formulas_of(target, tensor.strides)});
  }
  return layouts;
}

/// Whether the operator is given the field, since no input's shape gives it. A drop-in gives all.
bool is_option(const Target& target, std::size_t field) {
  const auto gives_it = [field](const TensorInfo& tensor) {
    return tensor.is_read() &&
           std::ranges::count(tensor.shape, std::optional(field), &Dimension::field) != 0;
  };
  return target.is_python() || std::ranges::none_of(target.tensors, gives_it);
}

std::string layout_text(const TensorLayout& layout) {
  if (!layout.shape) return "flat";
  return fmt::format("[{}]", fmt::join(*layout.shape, ", ")) +
         (layout.strides ? fmt::format(" by strides [{}]", fmt::join(*layout.strides, ", ")) : "");
}

/// As C++ over `size`.
std::string element_count(const Target& target, const TensorInfo& tensor) {
  std::string text = "1.0";
  for (const Dimension& dimension : tensor.shape) {
    if (dimension.field) text += " * size." + target.size_fields[*dimension.field];
    if (dimension.denominator != 1) text += fmt::format(" / {}", dimension.denominator);
    if (dimension.numerator != 1) text += fmt::format(" * {}", dimension.numerator);
  }
  return text;
}

void add_tensor(Lists& lists, const Target& target, const TensorInfo& tensor,
                const std::string& shape) {
  const std::string& name = tensor.name;
  lists.add("tensor_rows", "\n", "| `{}` | {} | {} | `{}` |", name, role_name(tensor.role),
            tensor.dtype.name, shape);
  lists.add("c_tensors", "\n", "  {}void* {}; /* {} {} */", tensor.is_written() ? "" : "const ",
            name, tensor.dtype.name, shape);
  lists.add("c_bytes", "\n", "  size_t {};", name);
  lists.add("element_bytes", ", ", "{}", tensor.dtype.bytes);
  lists.add("element_counts", ", ", "{}", element_count(target, tensor));
  lists.add("python_tensors", "\n", "    {}: {} {}", name, tensor.dtype.name, shape);
  lists.add(tensor.is_output() ? "output_names" : "input_names", ", ", "{}", name);
  if (tensor.is_output()) return;
  lists.add("python_parameters", ", ", "{}: _torch.Tensor", name);
  lists.add("python_arguments", ", ", "{}", name);
}

void add_keyword(Lists& lists, const std::string& name, std::string_view type,
                 const std::string& fallback) {
  const bool is_first = lists.values().at("python_parameters").find('*') == std::string::npos;
  lists.add("python_parameters", is_first ? ", *, " : ", ", "{}: {} = {}", name, type, fallback);
  lists.add("python_arguments", ", ", "{0}={0}", name);
}

nlohmann::json scalar_default(const ScalarInfo& scalar) {
  if (scalar.dtype.is_float) return scalar.default_value;
  if (scalar.dtype.id == ak::Dtype::boolean) return scalar.default_value != 0;
  return static_cast<std::int64_t>(scalar.default_value);
}

void add_scalar(Lists& lists, const ScalarInfo& scalar) {
  const auto& [name, dtype, fallback, least, most] = scalar;
  lists.add("scalar_rows", "\n", "| `{}` | {} | {} | {} | {} |", name, dtype.name, fallback, least,
            most);
  lists.add("c_scalars", "\n", "  {} {}; /* From {} to {}. */", dtype.cuda_type, name, least, most);
  lists.add("checked_scalars", ",\n",
            "within(given.{0}, {1}, {2}, \"{0} must be from {1} to {2}, as was checked.\")", name,
            least, most);
  if (dtype.id == ak::Dtype::boolean) {
    add_keyword(lists, name, "bool", fallback != 0 ? "True" : "False");
  } else {
    add_keyword(lists, name, dtype.is_float ? "float" : "int", scalar_default(scalar).dump());
  }
}

void add_field(Lists& lists, const Target& target, std::size_t field) {
  const std::string& name = target.size_fields[field];
  const std::int64_t fallback = target.size_defaults[field];
  const auto [min, max, multiple_of] = target.size_limits[field];
  lists.add("field_rows", "\n", "| `{}` | {} | {} | {} | {} |", name, fallback, min, max,
            multiple_of);
  lists.add("c_fields", "\n", "  int64_t {}; /* From {} to {}{}. */", name, min, max,
            multiple_of > 1 ? fmt::format(", a multiple of {}", multiple_of) : "");
  lists.add("field_rules", "\n", "    {{\"{}\", {}, {}, {}, {}}},", name, fallback, min, max,
            multiple_of);
  if (is_option(target, field)) add_keyword(lists, name, "int", std::to_string(fallback));
}

std::string signature_json(const Target& target) {
  using Json = nlohmann::ordered_json;
  Json json = {{"options", Json::object()}, {"scalars", Json::array()}};
  for (std::size_t i = 0; i < target.size_fields.size(); ++i) {
    const auto [min, max, multiple_of] = target.size_limits[i];
    json["fields"][target.size_fields[i]] = {target.size_defaults[i], min, max, multiple_of};
    if (is_option(target, i)) json["options"][target.size_fields[i]] = target.size_defaults[i];
  }
  for (const ScalarInfo& scalar : target.scalars) {
    json["scalars"].push_back(
        {scalar.name, scalar.dtype.name, scalar_default(scalar), scalar.least, scalar.most});
  }
  const std::vector<TensorLayout> layouts = layouts_of(target);
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    const TensorInfo& tensor = target.tensors[i];
    json["tensors"].push_back({{"name", tensor.name},
                               {"type", tensor.dtype.name},
                               {"torch_type", tensor.dtype.torch_name},
                               {"role", role_name(tensor.role)},
                               {"shape", nlohmann::json(layouts.at(i).shape)},
                               {"strides", nlohmann::json(layouts.at(i).strides)}});
  }
  return json.dump(1) + '\n';
}

std::string speeds_json(const Bundle& bundle) {
  const Target& target = bundle.target;
  const SizeSet& sizes = target.sizes(bundle.rehearsal.has_value());
  auto speeds = nlohmann::json::array();
  for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
    for (const NamedSize& size : *list) {
      const SizeStanding* standing = bundle.standing ? bundle.standing->at(size.name) : nullptr;
      if (standing == nullptr) continue;
      Parameters fields;
      for (std::size_t i = 0; i < size.fields.size(); ++i)
        fields[target.size_fields[i]] = size.fields[i];
      speeds.push_back({{"size", fields},
                        {"ratio", standing->ratio()},
                        {"wins", standing->wins()},
                        {"peer_us", standing->peer_us}});
    }
  }
  return speeds.dump(1) + '\n';
}

std::string braced(const Sizes& sizes) {
  std::string text;
  for (const auto& size : sizes) text += fmt::format("\n      {{{}}},", fmt::join(size, ", "));
  return fmt::format("Coverage::Sizes{{{}}}", text);
}

/// The members of a Coverage of coverage.hpp.
std::string coverage_members(const Bundle& bundle) {
  if (!bundle.target.is_python()) return "";
  const SizeSet& sizes = bundle.target.sizes(bundle.rehearsal.has_value());
  Sizes timed;
  for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
    for (const NamedSize& size : *list) timed.insert(size.fields);
  }
  return fmt::format(".timed = {}, .checked = {}, .has_gaps = {}", braced(timed),
                     braced(only_checked_sizes(bundle)), bundle.has_gaps);
}

}  // namespace

TemplateValues generic_placeholders(const Bundle& bundle) {
  const Target& target = bundle.target;
  Lists lists{"output_names", "scalar_rows", "c_scalars", "checked_scalars", "plain", "is_python"};
  lists.add("coverage", "", "{}", coverage_members(bundle));
  const std::vector<TensorLayout> layouts = layouts_of(target);
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    add_tensor(lists, target, target.tensors[i], layout_text(layouts.at(i)));
  }
  for (const ScalarInfo& scalar : target.scalars) add_scalar(lists, scalar);
  for (std::size_t i = 0; i < target.size_fields.size(); ++i) add_field(lists, target, i);
  const auto outputs = std::ranges::count(target.tensors, true, &TensorInfo::is_output);
  const char* const several = outputs == 0 ? "None" : "tuple[_torch.Tensor, ...]";
  lists.add("python_result", "", "{}", outputs == 1 ? "_torch.Tensor" : several);
  lists.add(target.is_python() ? "is_python" : "plain", "", "yes");
  return lists.values();
}

SourceTree generic_support_files(const Bundle& bundle) {
  const Target& target = bundle.target;
  SourceTree files = {{bundle.name + "/signature.json", signature_json(target)},
                      {bundle.name + "/speeds.json", speeds_json(bundle)}};
  const SourceTree contract = contract_headers(target);
  for (const auto& [path, text] : target_headers(target)) {
    if (!contract.contains(path)) files["src/host/" + path] = text;
  }
  return files;
}

}  // namespace autokernel
