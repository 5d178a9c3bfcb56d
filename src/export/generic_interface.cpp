#include "generic_interface.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "autokernel/spec/target_shape.hpp"

namespace autokernel {
namespace {

/// The entries of each placeholder's list, and what stands between them.
class Lists {
 public:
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

/// Whether a caller in Python gives the field, since no input's shape does.
bool is_option(const Target& target, std::size_t field) {
  return std::ranges::none_of(target.tensors, [field](const TensorInfo& tensor) {
    return !tensor.is_output() &&
           std::ranges::count(tensor.shape, std::optional(field), &Dimension::field) != 0;
  });
}

std::string shape_text(const TensorInfo& tensor) {
  std::string text;
  for (const Dimension& dimension : tensor.shape) {
    text += (text.empty() ? "[" : ", ") + dimension.text;
  }
  return text.empty() ? "flat" : text + ']';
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

void add_tensor(Lists& lists, const Target& target, const TensorInfo& tensor) {
  const std::string& name = tensor.name;
  const std::string shape = shape_text(tensor);
  lists.add("tensor_rows", "\n", "| `{}` | {} | {} | `{}` |", name,
            tensor.is_output() ? "output" : "input", tensor.dtype.name, shape);
  lists.add("c_tensors", "\n", "  {}void* {}; /* {} {} */", tensor.is_output() ? "" : "const ",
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
  if (!is_option(target, field)) return;
  const bool is_first = lists.values().at("python_parameters").find('*') == std::string::npos;
  lists.add("python_parameters", is_first ? ", *, " : ", ", "{}: int = {}", name, fallback);
  lists.add("python_arguments", ", ", "{0}={0}", name);
}

std::string signature_json(const Target& target) {
  using Json = nlohmann::ordered_json;
  Json json = {{"fields", target.size_fields}, {"options", Json::object()}};
  for (std::size_t i = 0; i < target.size_fields.size(); ++i) {
    if (is_option(target, i)) json["options"][target.size_fields[i]] = target.size_defaults[i];
  }
  for (const TensorInfo& tensor : target.tensors) {
    Json shape;
    for (const auto& [text, field, numerator, denominator] : tensor.shape) {
      shape.push_back(
          {text, field ? Json(target.size_fields[*field]) : Json(), numerator, denominator});
    }
    json["tensors"].push_back({{"name", tensor.name},
                               {"type", tensor.dtype.name},
                               {"torch_type", tensor.dtype.name == "bf16"  ? "bfloat16"
                                              : tensor.dtype.name == "f32" ? "float32"
                                                                           : "uint8"},
                               {"output", tensor.is_output()},
                               {"in_place", false},
                               {"shape", shape}});
  }
  return json.dump(1) + '\n';
}

}  // namespace

TemplateValues generic_placeholders(const Target& target) {
  Lists lists;
  for (const TensorInfo& tensor : target.tensors) add_tensor(lists, target, tensor);
  for (std::size_t i = 0; i < target.size_fields.size(); ++i) add_field(lists, target, i);
  const bool has_one_output = std::ranges::count(target.tensors, true, &TensorInfo::is_output) == 1;
  lists.add("python_result", "", "{}",
            has_one_output ? "_torch.Tensor" : "tuple[_torch.Tensor, ...]");
  return lists.values();
}

SourceTree generic_support_files(const Target& target, const std::string& package) {
  SourceTree files = {{package + "/signature.json", signature_json(target)}};
  const SourceTree contract = contract_headers(target);
  for (const auto& [path, text] : target_headers(target)) {
    if (!contract.contains(path)) files["src/host/" + path] = text;
  }
  return files;
}

}  // namespace autokernel
