#include "autokernel/edit/edit.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "autokernel/edit/apply_changes.hpp"
#include "autokernel/edit/formats.hpp"
#include "autokernel/edit/line_diff.hpp"
#include "autokernel/edit/line_text.hpp"
#include "autokernel/edit/reply.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel::edit {
namespace {

// Bounds memory: an empty line is one byte of a reply, and a hundred once it is read.
constexpr std::ptrdiff_t kReplyLimitLines = 200'000;

std::string checked_reply_text(std::string_view reply) {
  if (reply.size() <= kReplyLimitBytes) {
    std::string text = normalize_text(reply);
    if (std::count(text.begin(), text.end(), '\n') <= kReplyLimitLines) return text;
  }
  throw Refusal("the reply is past the limit of {} KiB or {} lines. Send a smaller edit.",
                kReplyLimitBytes >> 10, kReplyLimitLines);
}

bool holds_patches(const Block& block) {
  for (LineSpan rest = block.lines; !rest.empty(); rest = rest.subspan(1)) {
    if (starts_edit(rest)) return true;
    if (block.is_labelled_diff && starts_with_any(rest.front(), {"+", "-"})) return true;
  }
  return false;
}

std::string_view base_name(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

/// Part of a file that the reply also patches is shown only to explain the patch.
void drop_illustrations(std::vector<FileChange>& changes, const SourceTree& kernel) {
  std::set<std::string> patched;
  for (const FileChange& change : changes) {
    if (!change.hunks.empty()) patched.emplace(base_name(change.new_path));
  }
  std::erase_if(changes, [&](const FileChange& change) {
    const auto file = kernel.find(change.new_path);
    if (change.kind != FileChange::Kind::whole_file || file == kernel.end()) return false;
    return patched.contains(file->first) &&
           (is_excerpt(change.content, file->second) ||
            2 * join_lines(change.content).size() < file->second.size());
  });
}

std::vector<FileChange> read_changes(const std::vector<Block>& blocks, const SourceTree& kernel) {
  std::vector<FileChange> changes;
  std::set<std::string> seen;
  for (const Block& block : blocks) {
    // An edit that is repeated as a summary is meant once.
    if (!seen.insert(block.path + '\n' + join_lines(block.lines)).second) continue;
    if (holds_patches(block)) {
      for (FileChange& change : read_patches(block)) changes.push_back(std::move(change));
    } else if (std::optional<FileChange> file = read_whole_file(block)) {
      changes.push_back(std::move(*file));
    }
  }
  if (changes.empty() && blocks.size() == 1) {
    const std::string name = recognize_whole_file(blocks.front(), kernel);
    if (auto file = read_whole_file({blocks.front().lines, name}))
      changes.push_back(std::move(*file));
  }
  drop_illustrations(changes, kernel);
  return changes;
}

void check_kernel_limits(const SourceTree& kernel) {
  if (!kernel.contains(std::string(kKernelEntryFile))) {
    throw Refusal("the edit leaves no {0}. Keep {0}: it is the file that is compiled.",
                  kKernelEntryFile);
  }
  std::size_t bytes = 0;
  for (const auto& [name, text] : kernel) bytes += text.size();
  if (bytes > kKernelLimitBytes || kernel.size() > kKernelLimitFiles) {
    throw Refusal(
        "the edit makes {} files and {} bytes, past the limit of {} files and {} KiB. Make "
        "the kernel smaller.",
        kernel.size(), bytes, kKernelLimitFiles, kKernelLimitBytes >> 10);
  }
}

void check_new_lines(const SourceTree& before, const SourceTree& after) {
  std::unordered_set<std::string_view> old_lines;
  for (const auto& [name, text] : before) {
    for (const std::string_view line : terminated_lines(text)) old_lines.insert(trim(line));
  }
  for (const auto& [name, text] : after) {
    for (const std::string_view line : terminated_lines(text)) {
      if (old_lines.contains(trim(line))) continue;
      if (is_placeholder(line)) {
        throw Refusal(
            "{}: {} stands in for code. Write that code out, or send a diff that leaves it "
            "alone.",
            name, quote(line));
      }
      if (line.find('\0') != line.npos) {
        throw Refusal("{}: {} holds a NUL byte. Send plain text.", name, quote(line));
      }
    }
  }
}

SourceTree edited_kernel(const SourceTree& kernel, const std::vector<FileChange>& changes) {
  SourceTree result = apply_changes(kernel, changes);
  check_kernel_limits(result);
  check_new_lines(kernel, result);
  if (result == apply_changes(kernel, {})) {
    throw Refusal(
        "the edit changes nothing. Mark removed lines with `-` and added lines with `+`, "
        "and make them differ.");
  }
  return result;
}

}  // namespace
}  // namespace autokernel::edit

namespace autokernel {

Proposal apply_reply(std::string_view reply, const SourceTree& kernel) {
  Proposal proposal{.has_edit = true};
  try {
    const edit::Reply parts = edit::split_reply(edit::checked_reply_text(reply));
    proposal.hypothesis = parts.hypothesis;
    proposal.note = parts.note;
    if (parts.is_cut_off) {
      throw edit::Refusal(
          "the reply is cut off inside a code block or its thinking. Send a smaller "
          "edit, and close its fence.");
    }
    const std::vector<edit::FileChange> changes = edit::read_changes(parts.blocks, kernel);
    if (changes.empty()) {
      proposal.has_edit = false;
      throw edit::Refusal(
          "the reply holds no edit. Send a unified diff in a ```diff block, or a "
          "file's name alone on a line with the whole file in a block below it.");
    }
    proposal.kernel = edit::edited_kernel(kernel, changes);
  } catch (const edit::Refusal& refusal) {
    proposal.error = refusal.what();
  }
  return proposal;
}

}  // namespace autokernel
