#include "autokernel/export/bundle.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "autokernel/compile/plan_program.hpp"
#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/judge/build.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "drop_in.hpp"
#include "generic_interface.hpp"
#include "templates.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kLongestName = 40;

// The export's own folders and files, CMake's own targets, and what the package imports.
constexpr std::array<std::string_view, 19> kTakenNames = {
    "build",        "include", "kernel",  "src",  "autokernel", "all",    "clean",
    "help",         "install", "package", "test", "cuda",       "ctypes", "torch",
    "transformers", "target",  "json",    "math", "time"};

/// The items of a C array, several to a line.
template <typename Number>
std::string number_lines(const std::vector<Number>& numbers) {
  constexpr std::size_t kPerLine = sizeof(Number) == 1 ? 32 : 4;
  std::string text;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    text += fmt::format("{}{:#x},", i > 0 && i % kPerLine == 0 ? "\n" : "", numbers[i]);
  }
  return text;
}

std::string step_lines(const std::vector<ak::PlanStep>& steps) {
  std::vector<std::string> lines;
  lines.reserve(steps.size());
  for (const auto& [op, mode, to, from, guard, skip_if, result, a, b, c, d] : steps) {
    lines.push_back(fmt::format("{{PlanOp({}), {}, {{'{}', {}}}, {{'{}', {}}}, {}, {}, {}}},",
                                static_cast<int>(op), mode, to.kind, to.bits, from.kind, from.bits,
                                guard, skip_if, fmt::join(std::array{result, a, b, c, d}, ", ")));
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string call_bytes_lines(const CubinContents& contents) {
  std::string text;
  for (const auto& [name, kernel] : contents.kernels) {
    const std::vector<unsigned>& bytes = kernel.parameter_bytes;
    const bool takes_maps = bytes.size() == 2 && bytes[1] == sizeof(ak::TensorMaps);
    if (name == kPlanKernel || !(bytes.size() == 1 || takes_maps)) continue;
    text += fmt::format("  if (kernel == \"{}\") return {};\n", name, bytes[0]);
  }
  return text;
}

/// The members of an ak::Gpu.
std::string gpu_members(const Machine& machine) {
  return fmt::format("{}, {}, {}, {}, {}", machine.capability, machine.multiprocessors,
                     machine.shared_bytes_per_block, machine.shared_bytes_per_multiprocessor,
                     machine.l2_bytes);
}

TemplateValues placeholder_values(const Bundle& bundle) {
  std::string names;
  for (const TensorInfo& tensor : bundle.target.tensors) names += '"' + tensor.name + "\",";
  std::vector<std::uint64_t> cubin(bundle.cubin.size() / 8 + 1);
  std::memcpy(cubin.data(), bundle.cubin.data(), bundle.cubin.size());
  const std::string hash = hash_tree(bundle.kernel);
  return {
      {"summary", toml_escaped(bundle.target.summary)},
      {"hash", hash},
      {"short_hash", hash.substr(0, 12)},
      {"capability", std::to_string(bundle.capability)},
      {"cuda_version", bundle.cuda_version},
      {"device_type", bundle.rehearsal ? "cpu" : "cuda"},
      {"rehearsal_gpu", bundle.rehearsal ? gpu_members(*bundle.rehearsal) : ""},
      {"tensor_names", names},
      {"call_bytes", call_bytes_lines(bundle.contents)},
      {"plan_steps", step_lines(bundle.plan.steps)},
      {"plan_registers", number_lines(bundle.plan.registers)},
      {"plan_memory", number_lines(bundle.plan.memory)},
      {"cubin", number_lines(cubin)},
  };
}

/// A built-in target may have an adapter written for it, which fits as long as its contract does.
bool has_own_templates(const Target& target) {
  if (target.is_python() || std::ranges::count(builtin_target_names(), target.name) == 0)
    return false;
  if (templates_in(target.name).empty()) return false;
  const Target builtin = builtin_target(target.name);
  const auto contract_of = [&builtin](Target other) {
    other.parameters = builtin.parameters;
    other.ptx_headers = builtin.ptx_headers;
    return contract_headers(other);
  };
  // Parsed afresh, since a parameter may have chosen its tensors' types.
  return contract_of(parse_target(target.files, {})) == contract_of(builtin);
}

/// What lets a C++ compiler read CUDA source.
void add_host_headers(SourceTree& files) {
  files["src/host/autokernel/host_runtime.hpp"] =
      embedded_file("include/autokernel/kernel/host_runtime.hpp");
  for (const auto& [path, text] : embedded_tree("harness/compile/host_include"))
    files["src/host/" + path] = text;
}

/// The CPU device's own scheduler, in an export's flatter layout.
void add_cpu_scheduler(SourceTree& files) {
  const std::string folder = "harness/backend/cpu/";
  files["src/cpu_grid.hpp"] =
      replace_all(embedded_file(folder + "cpu_grid.hpp"), "autokernel/kernel/", "autokernel/");
  files["src/cpu_grid.cc"] = embedded_file(folder + "cpu_grid.cpp");
}

}  // namespace

std::string default_bundle_name(const Target& target) {
  std::string name = replace_all(target.name, "-", "_");
  if (!target.is_python()) return name;
  const std::string cut = ("fast_" + name).substr(0, kLongestName);
  return cut.substr(0, cut.find_last_not_of('_') + 1);
}

void require_exportable(const std::string& name) {
  const bool is_identifier =
      !name.empty() && name.size() <= kLongestName && name.front() >= 'a' && name.back() != '_' &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
  if (!is_identifier) {
    throw Error(
        "--name '{}' cannot name a C function and a Python package. Use up to {} lower-case "
        "letters, digits and inner underscores, starting with a letter, such as small_kernel.",
        single_line(name), kLongestName);
  }
  if (std::find(kTakenNames.begin(), kTakenNames.end(), name) != kTakenNames.end()) {
    throw Error(
        "the name {} means something else in the export's build. Choose another with --name.",
        name);
  }
}

void require_room_for_bundle(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder, ignored) &&
      !(fs::is_directory(folder, ignored) && fs::is_empty(folder, ignored))) {
    throw Error("{} is not an empty folder. Remove it, or name another with --out.",
                folder.string());
  }
  fs::path nearest = fs::absolute(folder);
  while (!fs::exists(nearest, ignored)) nearest = nearest.parent_path();
  if (!fs::is_directory(nearest, ignored) || access(nearest.c_str(), W_OK | X_OK) != 0) {
    throw Error("cannot create {}: {} is not a writable folder. Name another with --out.",
                folder.string(), nearest.string());
  }
}

Verdict compile_bundle(Bundle& bundle, const JudgeOptions& options) {
  const Machine machine = bundle.rehearsal.value_or(Machine{.capability = bundle.capability});
  const KernelBuild build = build_kernel(bundle.target, bundle.kernel, machine, options);
  if (build.verdict.outcome != Outcome::passed) return build.verdict;
  try {
    bundle.plan = read_plan_program(build.binaries.ptx);
  } catch (const Rejection& rejection) {
    return {.outcome = rejection.outcome(), .reason = rejection.what()};
  }
  bundle.cubin = build.binaries.runnable();
  bundle.contents = read_cubin(build.binaries.cubin);
  bundle.code_hash = build.verdict.code_hash;
  bundle.cuda_version = describe_cuda(toolkit_for(bundle.capability).version);
  return build.verdict;
}

SourceTree bundle_files(const Bundle& bundle) {
  const Target& target = bundle.target;
  const bool has_adapter = has_own_templates(target);
  const bool is_generic = !has_adapter || !templates_in(target.name).contains("src/api.cu");
  SourceTree files = card_files(bundle);
  TemplateValues values = placeholder_values(bundle);
  add_templates(files, bundle.rehearsal ? "cpu" : "gpu", "my_op", bundle.name, values);
  add_templates(files, "common", "my_op", bundle.name, values);
  if (is_generic) {
    values.merge(generic_placeholders(bundle));
    files.merge(generic_support_files(bundle));
    add_templates(files, "generic", "my_op", bundle.name, values);
  }
  if (target.is_python()) {
    values.merge(drop_in_placeholders(target));
    files.merge(drop_in_support_files(bundle));
    add_templates(files, "python", "my_drop_in", bundle.name, values);
  }
  if (has_adapter) {
    add_templates(files, target.name, default_bundle_name(target), bundle.name, values);
  }
  if (is_generic || !target.is_builtin) {
    for (const auto& [path, text] : target_folder_files(target)) files["target/" + path] = text;
  }
  if (is_generic || bundle.rehearsal) add_host_headers(files);
  if (bundle.rehearsal) add_cpu_scheduler(files);
  for (const std::string header : {"plan_machine.hpp", "plan_rules.hpp"}) {
    files["src/autokernel/" + header] = embedded_file("include/autokernel/kernel/" + header);
  }
  for (const auto& [path, text] : contract_headers(bundle.target)) files["src/" + path] = text;
  for (const auto& [path, text] : bundle.kernel) files["kernel/" + path] = text;
  return files;
}

}  // namespace autokernel
