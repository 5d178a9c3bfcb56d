#include "file_names.hpp"

#include <algorithm>

#include "autokernel/support/text.hpp"
#include "line_text.hpp"

namespace autokernel::edit {
namespace {

constexpr std::string_view kNameDecoration = " \t#*`'\":[]<>=";

bool leaves_folder(std::string_view path) {
  return path.starts_with('/') || contains_any(path, {"\\", ":", "//", "~"}) ||
         contains_any('/' + std::string(path) + '/', {"/../"});
}

/// Wider than is_kernel_file_name, so that an attempt on another file is refused and not missed,
/// but narrow enough to pass over `threadIdx.x` and `mma.sync`.
bool looks_like_path(std::string_view word) {
  if (word.size() > kPathLimitBytes || word.find_first_of(" \t<>\"(;") != word.npos) return false;
  if (word.size() > 3 && !word.starts_with("//") && starts_with_any(word, {"/", "../", "~/"})) {
    return word[1] != '*';
  }
  const Words extensions = {".cu", ".cuh", ".h",  ".hpp",  ".c",   ".cc",   ".cpp",
                            ".py", ".sh",  ".md", ".json", ".txt", ".cmake"};
  return std::ranges::any_of(extensions, [&](std::string_view extension) {
    return word.size() > extension.size() && word.ends_with(extension);
  });
}

struct PathParts {
  std::string_view folder;
  std::string_view name;
};

PathParts split_path(std::string_view path) {
  // Git marks the sides with a/ and b/, or with other single letters if so configured.
  if (path.size() > 2 && path[1] == '/') path.remove_prefix(2);
  consume(path, "./");
  const std::size_t slash = path.rfind('/');
  if (slash == path.npos) return {{}, path};
  return {path.substr(0, slash), path.substr(slash + 1)};
}

}  // namespace

std::string path_on_line(std::string_view line) {
  line = trim(line, kNameDecoration);
  if (const std::size_t remark = line.rfind(" ("); remark != line.npos && line.ends_with(')')) {
    line = trim(line.substr(0, remark), kNameDecoration);
  }
  for (const std::string_view label : {"filename", "file", "new file", "path", "updated"}) {
    if (line.size() > label.size() && lower_case(line.substr(0, label.size())) == label &&
        kNameDecoration.find(line[label.size()]) != line.npos) {
      line = trim(line.substr(label.size()), kNameDecoration);
    }
  }
  return std::string(looks_like_path(line) ? line : "");
}

FileNames::FileNames(const SourceTree& kernel, const std::vector<FileChange>& changes) {
  for (const FileChange& change : changes) {
    for (const PathParts& parts : {split_path(change.old_path), split_path(change.new_path)}) {
      if (kernel.contains(std::string(parts.name))) kernel_folders_.emplace(parts.folder);
    }
  }
}

std::string FileNames::resolve(std::string_view path) const {
  const PathParts parts = split_path(path);
  const bool is_in_kernel = parts.folder.empty() || parts.folder == "best" ||
                            parts.folder.ends_with("/best") ||
                            kernel_folders_.contains(parts.folder);
  if (leaves_folder(path) || !is_in_kernel) {
    throw Refusal(
        "{} is outside the kernel's folder, which is flat and is all that an edit may change. Give "
        "the file's name alone, such as {}.",
        quote(path), kKernelEntryFile);
  }
  if (!is_kernel_file_name(parts.name)) {
    throw Refusal(
        "{} cannot be a kernel's file. Use a name of letters, digits, '_', '-' and '.' that ends "
        "in .cu, .cuh, .h or .hpp.",
        quote(path));
  }
  return std::string(parts.name);
}

}  // namespace autokernel::edit
