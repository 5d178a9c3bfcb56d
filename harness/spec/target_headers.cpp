// Writes what a target's JSON says as the CUDA headers that kernels and the target include.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <set>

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

std::string as_header(const std::string& declarations, const std::string& includes = "") {
  return fmt::format("#pragma once\n\n{}namespace ak {{\n\n{}\n}}  // namespace ak\n",
                     includes.empty() ? "" : includes + '\n', declarations);
}

/// Only those that the target needs, since each takes time to compile.
std::string type_includes(const Target& target) {
  std::set<std::string> lines;
  const auto add = [&](const DtypeInfo& dtype) {
    if (dtype.id == ak::Dtype::bf16) lines.insert("#include <cuda_bf16.h>\n");
    if (dtype.id == ak::Dtype::f16) lines.insert("#include <cuda_fp16.h>\n");
    if (dtype.is_float && dtype.bytes == 1) lines.insert("#include <cuda_fp8.h>\n");
  };
  for (const TensorInfo& tensor : target.tensors) add(tensor.dtype);
  for (const auto& [name, dtype] : target.type_aliases) add(dtype);
  return fmt::format("{}", fmt::join(lines, ""));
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

std::string tensor_pointers(const Target& target) {
  return fmt::format(
      "struct Tensors {{\n{}}};\n", each(target.tensors, [](const TensorInfo& tensor) {
        const bool is_plain = tensor.role == Role::input || tensor.is_output();
        return fmt::format("  {}{}* {};{}\n", tensor.is_written() ? "" : "const ",
                           tensor.dtype.cuda_type, tensor.name,
                           is_plain ? "" : fmt::format("  // {}", role_name(tensor.role)));
      }));
}

std::string scalar_members(const Target& target) {
  return fmt::format("struct Scalars {{{}{}}};\n", target.scalars.empty() ? "" : "\n",
                     each(target.scalars, [](const ScalarInfo& scalar) {
                       return fmt::format("  alignas(8) {} {};  // From {} to {}.\n",
                                          scalar.dtype.cuda_type, scalar.name, scalar.least,
                                          scalar.most);
                     }));
}

/// What a target's own code has of a call's arguments, and how it gets them.
std::string trial_arguments(const Target& target) {
  std::string members;
  std::string before;
  std::string steps;
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    const TensorInfo& tensor = target.tensors[i];
    const auto step = [&](const char* prefix, const char* addresses) {
      return fmt::format(
          "  to.{}{} = reinterpret_cast<{}*>(from.{}[{}] + copy * from.copy_stride_bytes[{}]);\n",
          prefix, tensor.name, tensor.dtype.cuda_type, addresses, i, i);
    };
    members += fmt::format("  {}* {};\n", tensor.dtype.cuda_type, tensor.name);
    steps += step("", "tensors");
    if (tensor.role != Role::in_place) continue;
    before += fmt::format("    const {}* {};\n", tensor.dtype.cuda_type, tensor.name);
    steps += step("before.", "before");
  }
  for (std::size_t i = 0; i < target.scalars.size(); ++i) {
    const ScalarInfo& scalar = target.scalars[i];
    members += fmt::format("  {} {};\n", scalar.dtype.cuda_type, scalar.name);
    steps += fmt::format("  to.{} = static_cast<{}>(from.scalars[{}]);\n", scalar.name,
                         scalar.dtype.cuda_type, i);
  }
  if (!before.empty()) members += fmt::format("  struct {{\n{}  }} before;\n", before);
  return fmt::format(
      "struct WritableTensors {{\n{}}};\n"
      "__device__ inline WritableTensors arguments_of(const TrialRequest& from, long long copy) "
      "{{\n"
      "  WritableTensors to;\n{}  return to;\n}}\n",
      members, steps);
}

std::string parameter_constants(const Target& target) {
  std::string text;
  for (const auto& [name, value] : target.parameters) {
    text += fmt::format("constexpr int {} = {};\n", constant_name(name), value);
  }
  for (const auto& [name, dtype] : target.type_aliases) {
    text += fmt::format("using {} = {};\n", name, dtype.cuda_type);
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
      {"autokernel/parameters.cuh",
       as_header(parameter_constants(target),
                 target.type_aliases.empty() ? "" : type_includes(target))},
      {"autokernel/tensors.cuh",
       as_header(enumeration("Tensor", target.tensors, &TensorInfo::name) + "\n" +
                     tensor_pointers(target) + "\n" + scalar_members(target),
                 target.type_aliases.empty() ? type_includes(target)
                                             : "#include <autokernel/parameters.cuh>\n")},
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
  headers["autokernel/elements.cuh"] = embedded_file("harness/oracle/cuda/elements.cuh");
  headers["autokernel/scans.cuh"] = embedded_file("harness/oracle/cuda/scans.cuh");
  headers["autokernel/target.cuh"] = embedded_file("harness/oracle/cuda/target.cuh");
  headers["autokernel/tensor_rate.cuh"] = embedded_file("harness/oracle/cuda/tensor_rate.cuh");
  headers["autokernel/target_types.cuh"] = as_header(
      size_struct(target) + trial_arguments(target) +
      enumeration("HiddenSize", target.hidden_sizes, &HiddenSizeKind::id) +
      enumeration("Family", target.families, &InputFamily::id) + tolerance_function(target));
  return headers;
}

}  // namespace autokernel
