// The tools `read` and `edit`. Every file is in memory, so no name can reach the disk.
#include <algorithm>

#include "autokernel/agent/prompt.hpp"
#include "autokernel/edit/edit.hpp"
#include "autokernel/store/figures.hpp"
#include "autokernel/support/text.hpp"
#include "tool_use.hpp"

namespace autokernel {
namespace {

SourceTree readable_files(const ToolUse& use) {
  SourceTree files = contract_headers(use.lab.target());
  files.insert(use.kernel.begin(), use.kernel.end());
  files.insert(use.extras.documents.begin(), use.extras.documents.end());
  files["playbook.md"] = playbook_for(use.machine());
  files["changes.diff"] = make_diff(use.start, use.kernel);
  if (use.extras.origin != use.lab.run().best().id)
    files["kept.diff"] = make_diff(use.lab.kernel_of(use.extras.origin), use.lab.best_kernel());
  return files;
}

std::size_t line_count(std::string_view text) {
  return std::ranges::count(text, '\n') + (text.empty() || text.ends_with('\n') ? 0 : 1);
}

std::string list_of_files(const SourceTree& files) {
  std::string list;
  for (const auto& [name, text] : files)
    list += fmt::format("{} ({})\n", name, describe_count(line_count(text), "line"));
  return list;
}

/// Text that is copied from a chat window may gain spaces before its line feeds.
std::string without_trailing_spaces(std::string_view text) {
  std::string result;
  for (const char byte : text) {
    if (byte == '\n') result.erase(result.find_last_not_of(" \t") + 1);
    result += byte;
  }
  return result;
}

std::string with_replacement(const ToolUse& use, const std::string& name) {
  const auto file = use.kernel.find(name);
  if (file == use.kernel.end()) {
    throw Error("The kernel has no {}. To make it, give `content`. Its files are:\n{}", name,
                list_of_files(use.kernel));
  }
  if (!use.arguments.has("new_text"))
    throw Error("`old_text` needs `new_text`, which is \"\" to delete it.");
  std::string old_text = normalize_text(use.arguments.get("old_text"));
  std::string new_text = normalize_text(use.arguments.get("new_text"));
  const std::string& text = file->second;
  if (text.find(old_text) == std::string::npos) {
    old_text = without_trailing_spaces(old_text);
    new_text = without_trailing_spaces(new_text);
  }
  std::size_t places = 0;
  for (std::size_t at = text.find(old_text); !old_text.empty() && at != std::string::npos;
       at = text.find(old_text, at + 1)) {
    ++places;
  }
  if (places == 0) {
    throw Error(
        "`old_text` is not in {}. `read` the place, and copy it exactly, with its white space and "
        "without the line numbers.",
        name);
  }
  if (places > 1 && !use.arguments.get<bool>("replace_all")) {
    throw Error("`old_text` is in {} {} times. Add the lines around it, or set `replace_all`.",
                name, places);
  }
  if (places * new_text.size() > kKernelLimitBytes)
    throw Error("That would take {} past {} KiB. Write less.", name, kKernelLimitBytes >> 10);
  return replace_all(text, old_text, new_text);
}

SourceTree restored_copy(const ToolUse& use) {
  SourceTree before = use.start;
  SourceTree now = use.kernel;
  before.erase(use.file());
  now.erase(use.file());
  if (use.arguments.get("file").empty() || before == now) return use.start;
  throw Error("`restore` would undo your edits to other files too. If you mean that, omit `file`.");
}

SourceTree edited_copy(const ToolUse& use) {
  const ToolArguments& arguments = use.arguments;
  const std::string content = arguments.get("content");
  const std::string diff = arguments.get("diff");
  const bool replaces = !arguments.get("old_text").empty();
  const bool restores = arguments.get<bool>("restore");
  if (std::ranges::count(std::array{replaces, restores, !content.empty(), !diff.empty()}, true) !=
      1)
    throw Error(
        "Give exactly one of `old_text` (with `new_text`), `content`, `diff` and `restore`.");
  if (!replaces && !arguments.get("new_text").empty())
    throw Error("`new_text` needs `old_text`. Nothing was changed.");
  if (restores) return restored_copy(use);
  if (!diff.empty()) {
    const bool has_no_header = trim(diff).starts_with("@@") && !arguments.get("file").empty();
    Proposal proposal = apply_reply(
        has_no_header ? fmt::format("--- a/{0}\n+++ b/{0}\n{1}", use.file(), diff) : diff,
        use.kernel);
    if (!proposal.kernel) throw Error("Nothing was changed: {}", proposal.error);
    return std::move(*proposal.kernel);
  }

  const std::string name = use.file();
  if (!is_kernel_file_name(name)) {
    throw Error(
        "{} cannot be a file of the kernel. Use a plain name without a folder, ending in .cu, "
        ".cuh, "
        ".h or .hpp. The headers in autokernel/ cannot be changed.",
        quoted_argument(name));
  }
  std::string text = replaces ? with_replacement(use, name) : normalize_text(content);
  if (!text.ends_with('\n')) text += '\n';
  SourceTree edited = use.kernel;
  edited[name] = std::move(text);
  try {
    check_edited_kernel(use.kernel, edited);
  } catch (const Error& refusal) {
    throw Error("Nothing was changed: {}", refusal.what());
  }
  return edited;
}

}  // namespace

std::string read_tool(const ToolUse& use) {
  const SourceTree files = readable_files(use);
  auto first = use.arguments.get<std::size_t>("first_line");
  auto last = use.arguments.get<std::size_t>("last_line");
  if (use.arguments.get("file").empty() && first == 0 && last == 0) return list_of_files(files);
  const auto file = files.find(use.file());
  if (file == files.end()) {
    throw Error("There is no file {}. These can be read:\n{}", quoted_argument(use.file()),
                list_of_files(files));
  }
  const auto& [name, text] = *file;
  const std::vector<std::string> lines = split_lines(printable(text));
  if (trim(text).empty()) return name + " is empty.";
  first = std::max<std::size_t>(first, 1);
  last = last == 0 ? lines.size() : std::min(last, lines.size());
  if (first > last) {
    throw Error("{} has {}. `first_line` must be one of them, and not after `last_line`.", name,
                describe_count(lines.size(), "line"));
  }
  std::string part = fmt::format("{}, from line {} of {}:\n", name, first, lines.size());
  for (std::size_t number = first; number <= last; ++number) {
    const std::string line = (is_source_file(name) ? fmt::format("{}\t", number) : "") +
                             shorten(lines[number - 1], kPartBytes / 2) + '\n';
    if (part.size() + line.size() > kPartBytes)
      return part + fmt::format("[There is more: `read` on with first_line {}.]", number);
    part += line;
  }
  return part;
}

std::string edit_tool(const ToolUse& use) {
  SourceTree edited = edited_copy(use);
  if (edited == use.kernel) return "The working copy was like that already.";
  use.kernel = std::move(edited);
  return "Done. The working copy:\n" + list_of_files(use.kernel);
}

}  // namespace autokernel
