// Writes what a target's JSON says as the CUDA headers that kernels and the target include.
#include <fmt/format.h>

#include <cctype>

#include "autokernel/spec/target.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// "kv_heads" becomes "kKvHeads".
std::string constant_name(const std::string& name) {
  std::string result = "k";
  bool starts_word = true;
  for (const char letter : name) {
    if (letter != '_') result += starts_word ? static_cast<char>(std::toupper(letter)) : letter;
    starts_word = letter == '_';
  }
  return result;
}

std::string as_header(const std::string& declarations) {
  return fmt::format("#pragma once\n\nnamespace ak {{\n\n{}\n}}  // namespace ak\n", declarations);
}

template <typename Item, typename Format>
std::string each(const std::vector<Item>& items, Format format) {
  std::string text;
  for (const Item& item : items) text += format(item);
  return text;
}

template <typename Item>
std::string enumeration(const char* name, const std::vector<Item>& items, std::string Item::*id) {
  return fmt::format("enum class {} : int {{\n{}}};\n", name,
                     each(items, [id](const Item& item) { return "  " + item.*id + ",\n"; }));
}

std::string tensor_pointers(const char* name, const Target& target, const char* input_qualifier) {
  return fmt::format(
      "struct {} {{\n{}}};\n", name, each(target.tensors, [&](const TensorInfo& tensor) {
        return fmt::format("  {}{}* {};\n", tensor.is_output() ? "" : input_qualifier,
                           tensor.dtype.cuda_type, tensor.name);
      }));
}

std::string parameter_constants(const Target& target) {
  std::string text;
  for (const auto& [name, value] : target.parameters) {
    text += fmt::format("constexpr int {} = {};\n", constant_name(name), value);
  }
  return text;
}

std::string size_struct(const Target& target) {
  std::string fields;
  for (std::size_t i = 0; i < target.size_fields.size(); ++i) {
    fields += fmt::format("  long long {} = {};\n", target.size_fields[i], target.size_defaults[i]);
  }
  return fmt::format("struct Size {{\n{}}};\n", fields);
}

std::string tolerance_function(const Target& target) {
  return fmt::format(
      "constexpr int kFamilies = {};\n__device__ inline float tolerance(Family family) {{\n{}"
      "  return 0;\n}}\n",
      target.families.size(), each(target.families, [](const InputFamily& family) {
        return fmt::format("  if (family == Family::{}) return {:e}f;\n", family.id,
                           family.tolerance);
      }));
}

SourceTree call_headers(const Target& target) {
  return {
      {"autokernel/kernel.cuh", embedded_file("include/autokernel/kernel/kernel.cuh")},
      {"autokernel/plan.hpp", embedded_file("include/autokernel/kernel/plan.hpp")},
      {"autokernel/problem.cuh", target.files.at("problem.cuh")},
      {"autokernel/parameters.cuh", as_header(parameter_constants(target))},
      {"autokernel/tensors.cuh",
       as_header(enumeration("Tensor", target.tensors, &TensorInfo::name) + "\n" +
                 tensor_pointers("Tensors", target, "const "))},
  };
}

const SourceTree& ptx_headers_of(const Target& target) {
  return target.ptx_headers.empty() ? shipped_ptx_headers() : target.ptx_headers;
}

/// Each declaration under a comment of three slashes, without its body.
std::string signatures_in(const std::string& header) {
  std::string listing;
  std::size_t body = 0;
  for (std::size_t start = 0; (start = header.find("\n///", body)) != std::string::npos;) {
    body = header.find(" {", start);
    listing += replace_all(header.substr(start, body - start), "__device__ inline ", "") + ';';
  }
  return fmt::format("namespace ptx {{{}\n}}\n", replace_all(listing, "__device__ ", ""));
}

}  // namespace

const SourceTree& shipped_ptx_headers() {
  static const SourceTree headers = embedded_tree("include/autokernel/kernel/ptx");
  return headers;
}

bool has_shipped_ptx_headers(const Target& target) {
  return ptx_headers_of(target) == shipped_ptx_headers();
}

SourceTree contract_headers(const Target& target) {
  SourceTree headers = call_headers(target);
  for (const auto& [name, text] : ptx_headers_of(target)) headers["autokernel/ptx/" + name] = text;
  return headers;
}

SourceTree headers_for_prompt(const Target& target, const Machine& machine) {
  SourceTree headers = call_headers(target);
  for (const auto& [name, text] : ptx_headers_of(target)) {
    const bool can_run = name == "sm80.cuh" || (name == "sm90.cuh" && machine.capability >= 90) ||
                         (name == "wgmma.cuh" && machine.capability == 90);
    if (can_run) headers["autokernel/ptx/" + name] = signatures_in(text);
  }
  return headers;
}

SourceTree target_headers(const Target& target) {
  SourceTree headers = call_headers(target);
  headers["autokernel/judge_layout.hpp"] =
      embedded_file("include/autokernel/core/judge_layout.hpp");
  headers["autokernel/scans.cuh"] = embedded_file("harness/oracle/cuda/scans.cuh");
  headers["autokernel/target.cuh"] = embedded_file("harness/oracle/cuda/target.cuh");
  headers["autokernel/tensor_rate.cuh"] = embedded_file("harness/oracle/cuda/tensor_rate.cuh");
  headers["autokernel/target_types.cuh"] = as_header(
      size_struct(target) + tensor_pointers("WritableTensors", target, "") +
      enumeration("HiddenSize", target.hidden_sizes, &HiddenSizeKind::id) +
      enumeration("Family", target.families, &InputFamily::id) + tolerance_function(target));
  return headers;
}

}  // namespace autokernel
