#include "autokernel/export/bundle.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "autokernel/harness/build.hpp"
#include "autokernel/harness/target_folder.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "generic_interface.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kLongestName = 40;

// The export's own folders and files, CMake's own targets, and what the package imports.
constexpr std::array<std::string_view, 19> kTakenNames = {
    "build",        "include", "kernel",  "src",  "autokernel", "all",    "clean",
    "help",         "install", "package", "test", "cuda",       "ctypes", "torch",
    "transformers", "target",  "json",    "math", "time"};

// The C interface's functions and types, after the export's name.
constexpr std::array<std::string_view, 12> kInterfaceSuffixes = {
    "_forward", "_describe", "_scratch_bytes", "_last_error", "_tensor_bytes", "_default_size",
    "_status",  "_info",     "_problem",       "_size",       "_tensors",      "_bytes"};

SourceTree templates_in(const std::string& folder) {
  return embedded_tree("src/export/templates/" + folder);
}

std::string upper_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

/// Templates are working source under a name of their own, so that tools can check them.
std::string renamed(const std::string& text, const std::string& original, const Bundle& bundle) {
  return replace_all(replace_all(text, original, bundle.name), upper_case(original),
                     upper_case(bundle.name));
}

std::map<std::string, std::string> placeholder_values(const Bundle& bundle) {
  std::vector<std::string> declarations;
  std::vector<std::string> entries;
  for (const std::string& name : bundle.entry_points) {
    declarations.push_back(fmt::format("void {}();", name));
    entries.push_back(fmt::format("    {{\"{0}\", ::{0}}},", name));
  }
  std::vector<std::string> addresses;
  addresses.reserve(bundle.target.tensors.size());
  for (const TensorInfo& tensor : bundle.target.tensors) {
    addresses.push_back("tensors." + tensor.name);
  }
  const std::string hash = hash_tree(bundle.kernel);
  return {
      {"@name@", bundle.name},
      // For a TOML string.
      {"@summary@", replace_all(replace_all(bundle.target.summary, "\\", "\\\\"), "\"", "\\\"")},
      {"@hash@", hash},
      {"@short_hash@", hash.substr(0, 12)},
      {"@capability@", std::to_string(bundle.capability)},
      // As the harness compiles: the "a" targets have the instructions of one generation only.
      {"@architecture@",
       fmt::format("{}{}", bundle.capability, bundle.capability >= 90 ? "a" : "")},
      {"@kernel_declarations@", fmt::format("{}", fmt::join(declarations, "\n"))},
      {"@kernel_entries@", fmt::format("{}", fmt::join(entries, "\n"))},
      {"@tensor_addresses@", fmt::format("{}", fmt::join(addresses, ", "))},
  };
}

/// A built-in target may have an interface written for it, which fits as long as its contract does.
bool has_own_templates(const Target& target) {
  if (std::ranges::count(builtin_target_names(), target.name) == 0) return false;
  if (templates_in(target.name).empty()) return false;
  const Target builtin = builtin_target(target.name);
  const auto contract_of = [&builtin](Target other) {
    other.parameters = builtin.parameters;
    return contract_headers(other);
  };
  return contract_of(target) == contract_of(builtin);
}

/// Drops ".in" from the names. A file that is there already is continued.
void add_filled(SourceTree& files, const SourceTree& templates,
                const std::map<std::string, std::string>& values) {
  for (auto [path, text] : templates) {
    for (const auto& [placeholder, value] : values) text = replace_all(text, placeholder, value);
    files[path.ends_with(".in") ? path.substr(0, path.rfind('.')) : path] += text;
  }
}

void refuse_name_clash(const Bundle& bundle) {
  for (const std::string_view suffix : kInterfaceSuffixes) {
    const std::string name = bundle.name + std::string(suffix);
    if (std::ranges::count(bundle.entry_points, name) == 0) continue;
    throw Error("the kernel's function {} has the name of one in the export. Pass --name {}_op.",
                name, bundle.name);
  }
}

}  // namespace

std::string default_bundle_name(const Target& target) {
  return replace_all(target.name, "-", "_");
}

void require_exportable(const Target& target, const std::string& name) {
  const bool is_identifier =
      !name.empty() && name.size() <= kLongestName && name.front() >= 'a' && name.back() != '_' &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
  if (!is_identifier) {
    throw Error(
        "--name '{}' cannot name a C function and a Python package. Use up to {} lower-case "
        "letters, digits and inner underscores, starting with a letter, such as {}_small.",
        single_line(name), kLongestName, default_bundle_name(target));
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

Verdict find_entry_points(Bundle& bundle, const JudgeOptions& options) {
  const KernelBuild build =
      build_kernel(bundle.target, bundle.kernel, {.capability = bundle.capability}, options);
  if (build.verdict.outcome != Outcome::passed) return build.verdict;
  for (const auto& [name, kernel] : read_cubin(build.binaries.cubin).kernels) {
    // A plan can launch only what is extern "C".
    if (name != kPlanKernel && !name.starts_with("_Z")) bundle.entry_points.push_back(name);
  }
  if (!bundle.entry_points.empty()) return build.verdict;
  return {.outcome = Outcome::violation,
          .reason = "It has no extern \"C\" __global__ function for its plan to launch."};
}

SourceTree bundle_files(const Bundle& bundle) {
  refuse_name_clash(bundle);
  const Target& target = bundle.target;
  const bool is_generic = !has_own_templates(target);
  SourceTree files = card_files(bundle);
  auto values = placeholder_values(bundle);
  add_filled(files, templates_in("common"), values);
  if (is_generic) {
    values.merge(generic_placeholders(target));
    files.merge(generic_support_files(target, bundle.name));
  }
  if (is_generic || !target.is_builtin) {
    for (const auto& [path, text] : target_folder_files(target)) files["target/" + path] = text;
  }
  const std::string original = is_generic ? "my_op" : default_bundle_name(target);
  for (const auto& [path, text] : templates_in(is_generic ? "generic" : target.name)) {
    add_filled(files, {{renamed(path, original, bundle), renamed(text, original, bundle)}}, values);
  }
  for (const auto& [path, text] : contract_headers(bundle.target)) files["src/" + path] = text;
  for (const auto& [path, text] : bundle.kernel) files["kernel/" + path] = text;
  return files;
}

}  // namespace autokernel
