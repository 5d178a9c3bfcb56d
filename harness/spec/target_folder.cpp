#include "autokernel/spec/target_folder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <regex>

#include "autokernel/compile/confinement.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/spec/python_source.hpp"
#include "autokernel/spec/scored_shapes.hpp"
#include "autokernel/spec/target_names.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kTargetFileLimitBytes = 128 << 10;
constexpr std::size_t kTargetLimitFiles = 32;
constexpr const char* kPtxFolder = "autokernel/ptx/";

constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kRequiredTargetFiles = {{
    {"target.json", "the tensors, sizes and tolerances"},
    {"target.cu", "the inputs and the reference"},
    {"problem.cuh", "the ak::Problem that kernels are given"},
    {"note.md", "what the model is told about the operation"},
}};

bool is_builtin_name(const std::string& name) {
  return std::ranges::count(builtin_target_names(), name) != 0;
}

bool is_target_file(const fs::path& path) {
  const std::string name = path.filename();
  return name == "target.json" || name == "note.md" || name == kShapesFile ||
         is_kernel_file_name(name);
}

bool is_python_target_file(const fs::path& path) {
  // Nothing can import what a file manager leaves, such as "._op.py" or "op (1).py".
  static const std::regex kModule(R"(\w+\.py)");
  const std::string name = path.filename();
  std::error_code missing;
  return (std::regex_match(name, kModule) || name == kSignatureFile) &&
         fs::exists(path.parent_path() / kSignatureFile, missing);
}

std::string read_target_file(const fs::path& path) {
  // A link in a folder from elsewhere could put a file of this machine into a prompt.
  if (fs::is_symlink(path) || !fs::is_regular_file(path)) {
    throw Error("{} is not a plain file. Put a copy there.", path.string());
  }
  std::string text =
      read_text(path, is_python_target_file(path) ? kDefaultFileLimitBytes : kTargetFileLimitBytes);
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  if (!is_kernel_file_name(path.filename().string())) return text;
  try {
    check_directives({{path.string(), text}});
  } catch (const Rejection& rejection) {
    throw Error("{}", replace_all(rejection.what(), "the kernel's own", "the target's own"));
  }
  return text;
}

SourceTree read_source_files(const fs::path& folder, std::error_code& error) {
  SourceTree files;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (!is_target_file(entry.path()) && !is_python_target_file(entry.path())) continue;
    if (files.size() == kTargetLimitFiles) {
      throw Error("the target in {} is past the limit of {} files. Keep only its source there.",
                  folder.string(), kTargetLimitFiles);
    }
    files[entry.path().filename()] = read_target_file(entry.path());
  }
  return files;
}

SourceTree read_target_files(const fs::path& folder) {
  std::error_code error;
  SourceTree files = read_source_files(folder, error);
  if (error) {
    throw Error("cannot read the target folder {}: {}. Name a folder that holds target.json.",
                folder.string(), error.message());
  }
  for (const auto& [name, content] : kRequiredTargetFiles) {
    if (const auto file = files.find(std::string(name));
        file != files.end() && !trim(file->second).empty()) {
      continue;
    }
    throw Error(
        "{} is missing or empty. It holds {}; `autokernel targets new DIR` writes an example.",
        (folder / name).string(), content);
  }
  return files;
}

std::map<std::string, SourceTree> read_target_kernels(const fs::path& folder, bool needs_one) {
  std::error_code missing;
  std::map<std::string, SourceTree> kernels;
  for (const auto& entry : fs::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    if (entry.is_directory() && is_target_name(name)) kernels[name] = read_kernel_folder(entry);
  }
  if (needs_one && !kernels.contains("naive")) {
    throw Error("{} is missing. Write a plain, portable kernel there for runs to start from.",
                (folder / "naive" / kKernelEntryFile).string());
  }
  return kernels;
}

SourceTree with_ptx_headers(const Target& target) {
  SourceTree files = target.files;
  for (const auto& [name, text] : target.ptx_headers) files[kPtxFolder + name] = text;
  return files;
}

std::string target_name_for(const fs::path& folder) {
  return target_name_from((fs::absolute(folder) / "").lexically_normal().parent_path().filename());
}

}  // namespace

std::string target_name_from(const std::string& words) {
  std::string name;
  for (const unsigned char letter : words) {
    name += std::isalnum(letter) != 0 ? static_cast<char>(std::tolower(letter)) : ' ';
  }
  name = trim(single_line(name));
  if (name.find_first_not_of("0123456789 ") == std::string::npos) return "my-op";
  if (std::isdigit(name.front()) != 0) name = "op " + name;
  name = replace_all(trim(name.substr(0, kLongestTargetName)), " ", "-");
  return is_builtin_name(name) ? "my-" + name : name;
}

std::vector<std::string> builtin_target_names() {
  return embedded_subfolders("harness/targets");
}

Target builtin_target(const std::string& name, const Parameters& overrides) {
  if (!is_builtin_name(name)) {
    throw Error("there is no target '{}'. Use --target {}, a Python file, or a target's folder.",
                single_line(name), fmt::join(builtin_target_names(), ", --target "));
  }
  Target target = parse_target(embedded_tree("harness/targets/" + name), overrides, name);
  target.is_builtin = true;
  target.ptx_headers = shipped_ptx_headers();
  for (const std::string& kernel : embedded_subfolders("kernels/" + name)) {
    target.kernels[kernel] = embedded_tree(fmt::format("kernels/{}/{}", name, kernel));
  }
  return target;
}

std::optional<fs::path> target_folder_named(const std::string& name_or_path) {
  std::error_code ignored;
  fs::path path = name_or_path;
  if (is_builtin_name(name_or_path)) {
    if (!fs::exists(path / "target.json", ignored)) return std::nullopt;
    throw Error(
        "{0} is both a built-in target and a folder here. Write --target ./{0} for the folder, or "
        "rename it.",
        name_or_path);
  }
  if (!fs::exists(path, ignored) || names_python_source(name_or_path)) return std::nullopt;
  if (path.filename() != "target.json") return path;
  return path.has_parent_path() ? path.parent_path() : ".";
}

Target load_target(const std::string& name_or_path, const Parameters& overrides) {
  const std::optional<fs::path> folder = target_folder_named(name_or_path);
  if (!folder) return builtin_target(name_or_path, overrides);
  Target target = read_target_folder(*folder, overrides);
  if (target.ptx_headers.empty()) target.ptx_headers = shipped_ptx_headers();
  return target;
}

Target read_target_folder(const fs::path& folder, const Parameters& overrides) {
  Target target = parse_target(read_target_files(folder), overrides, folder);
  target.kernels = read_target_kernels(folder / "kernels", !target.is_python());
  std::error_code missing;
  target.ptx_headers = read_source_files(folder / kPtxFolder, missing);
  return target;
}

SourceTree target_folder_files(const Target& target) {
  SourceTree files = with_ptx_headers(target);
  if (!target.kernels.contains("naive")) return files;
  for (const auto& [name, text] : target.kernels.at("naive")) files["kernels/naive/" + name] = text;
  return files;
}

bool equals_a_builtin(const Target& target) {
  return operation_files(target) == embedded_tree("harness/targets/" + target.name);
}

std::string hash_target(const Target& target) {
  return hash_tree(with_ptx_headers(target));
}

Target scaffold_target(const fs::path& folder, Target model) {
  std::error_code ignored;
  if (fs::exists(folder, ignored) &&
      !(fs::is_directory(folder, ignored) && fs::is_empty(folder, ignored))) {
    throw Error("{} is not an empty folder. Name a new one.", folder.string());
  }
  model.ptx_headers.clear();  // A target of the user's follows the shipped ones.
  SourceTree files = target_folder_files(model);
  std::string& json = files.at("target.json");
  json = std::regex_replace(json, std::regex(fmt::format(R"("name"\s*:\s*"{}")", model.name)),
                            fmt::format(R"("name": "{}")", target_name_for(folder)),
                            std::regex_constants::format_first_only);
  for (const auto& [name, text] : files) write_file(folder / name, text);
  return read_target_folder(folder);
}

}  // namespace autokernel
