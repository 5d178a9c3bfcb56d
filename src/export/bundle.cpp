#include "autokernel/export/bundle.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "autokernel/harness/build.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kLongestName = 40;

// The export's own folders and files, CMake's own targets, and what the package imports.
constexpr std::array<std::string_view, 15> kTakenNames = {
    "build",   "include", "kernel", "src",  "autokernel", "all",   "clean",       "help",
    "install", "package", "test",   "cuda", "ctypes",     "torch", "transformers"};

SourceTree templates_in(const std::string& folder) {
  return embedded_tree("src/export/templates/" + folder);
}

std::string upper_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

/// A target's templates are working source under its default name, so that tools can check them.
std::string renamed(const std::string& text, const Bundle& bundle) {
  const std::string original = default_bundle_name(bundle.target);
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
      {"@summary@", bundle.target.summary},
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

}  // namespace

std::string default_bundle_name(const Target& target) {
  return replace_all(target.name, "-", "_");
}

void require_exportable(const Target& target, const std::string& name) {
  if (templates_in(target.name).empty()) {
    throw Error("the target {0} cannot be exported: it has no src/export/templates/{0}.",
                target.name);
  }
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
    throw Error("--name {} means something else in the export's build. Choose another.", name);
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
  SourceTree files = card_files(bundle);
  const auto values = placeholder_values(bundle);
  for (auto [path, text] : templates_in("common")) {
    for (const auto& [placeholder, value] : values) text = replace_all(text, placeholder, value);
    files[path.substr(0, path.rfind(".in"))] = text;
  }
  for (const auto& [path, text] : templates_in(bundle.target.name)) {
    files[renamed(path, bundle)] = renamed(text, bundle);
  }
  for (const auto& [path, text] : contract_headers(bundle.target)) files["src/" + path] = text;
  for (const auto& [path, text] : bundle.kernel) files["kernel/" + path] = text;
  return files;
}

}  // namespace autokernel
