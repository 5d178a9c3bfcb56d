#include "autokernel/edit/edit.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "apply_changes.hpp"
#include "autokernel/edit/line_diff.hpp"
#include "autokernel/support/text.hpp"
#include "formats.hpp"
#include "line_text.hpp"
#include "reply.hpp"

namespace autokernel::edit {
namespace {

// Bounds memory: an empty line is one byte of a reply, and a hundred once it is read.
constexpr std::ptrdiff_t kReplyLimitLines = 200'000;
// Bounds time: each is compared with the whole kernel.
constexpr std::size_t kIllustrationLimit = 100;

std::string checked_reply_text(std::string_view reply) {
  if (reply.size() <= kReplyLimitBytes) {
    std::string text = normalize_text(reply);
    if (std::ranges::count(text, '\n') <= kReplyLimitLines) return text;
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

struct Edit {
  std::vector<FileChange> changes;
  std::vector<const Block*> illustrations;
};

/// False for a block that only illustrates.
bool read_block(const Block& block, Edit& edit) {
  if (holds_patches(block)) {
    for (FileChange& change : read_patches(block)) edit.changes.push_back(std::move(change));
  } else if (std::optional<FileChange> file = read_whole_file(block)) {
    edit.changes.push_back(std::move(*file));
  } else {
    std::ranges::for_each(block.lines, refuse_stray_edit);
    edit.illustrations.push_back(&block);
    return false;
  }
  return true;
}

Edit read_edit(const Reply& reply, const SourceTree& kernel) {
  Edit edit;
  std::set<std::string> seen;
  std::set<std::string> edits;
  std::set<std::string> last_proposal;
  bool starts_anew = false;
  for (const Block& block : reply.blocks) {
    starts_anew |= block.starts_anew;
    const std::string text = block.path + '\n' + join_lines(block.lines);
    // An edit that is repeated as a summary is meant once.
    if (seen.insert(text).second && read_block(block, edit)) edits.insert(text);
    if (!edits.contains(text)) continue;
    if (std::exchange(starts_anew, false)) last_proposal.clear();
    last_proposal.insert(text);
  }
  // Thinking that has no marks shows as a proposal before the last.
  if (last_proposal != edits) {
    throw Refusal(
        "the reply has two hypotheses or two answers, each with an edit, so one may be a draft. "
        "Send one hypothesis and its edit.");
  }
  std::ranges::for_each(reply.prose, refuse_stray_edit);
  if (edit.changes.empty() && reply.blocks.size() == 1) {
    const Block& block = reply.blocks.front();
    if (auto file = read_whole_file({block.lines, recognize_whole_file(block, kernel)}))
      return {.changes = {std::move(*file)}};
  }
  return edit;
}

/// A version of a whole file that is neither the old nor the new one was meant as an edit too.
void check_illustration(const Block& block, const SourceTree& before, const SourceTree& after) {
  const std::string name = recognize_whole_file(block, before);
  const auto is_quoted_from = [&](const SourceTree& kernel) {
    return kernel.contains(name) && kernel.at(name).starts_with(trim(join_lines(block.lines)));
  };
  if (name.empty() || is_quoted_from(before) || is_quoted_from(after)) return;
  throw Refusal(
      "a block without a file's name looks like a new version of {0}. Put {0} alone on the line "
      "above it, or leave it out.",
      name);
}

/// "Find this block, replace it with that one" is an edit in words, unless another has made it.
void check_illustrated_change(const Block& from, const Block& to, const SourceTree& after) {
  const auto is_there = [&](const Block& block) {
    const std::string text = join_lines(block.lines);
    return std::ranges::any_of(
        after, [&](const auto& file) { return contains_any(file.second, {trim(text)}); });
  };
  if (!contains_any(to.lead_in, {"replace", "with:", "to:", "after:", "becomes"})) return;
  if (&to != &from + 1 || !is_there(from) || is_there(to)) return;
  throw Refusal("the change of {} is only described, so nothing was applied. Put it in the diff.",
                quote(join_lines(from.lines)));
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
      if (resembles_block_marker(line)) {
        throw Refusal("{}: {} is a marker of an edit, not code. Send one unified diff.", name,
                      quote(line));
      }
      // It could hide code from whoever reads the kernel.
      if (printable(line) != line) {
        throw Refusal("{}: {} holds a NUL byte or another control character. Send plain text.",
                      name, quote(line));
      }
    }
  }
}

SourceTree edited_kernel(const SourceTree& kernel, const Edit& edit) {
  SourceTree result = apply_changes(kernel, edit.changes);
  check_kernel_limits(result);
  const std::vector<const Block*>& shown = edit.illustrations;
  if (shown.size() > kIllustrationLimit) {
    throw Refusal("the reply has over {} blocks that are no edits. Send fewer.",
                  kIllustrationLimit);
  }
  for (std::size_t i = 0; i < shown.size(); ++i) {
    check_illustration(*shown[i], kernel, result);
    if (i > 0) check_illustrated_change(*shown[i - 1], *shown[i], result);
  }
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

void check_edited_kernel(const SourceTree& before, const SourceTree& after) {
  edit::check_kernel_limits(after);
  edit::check_new_lines(before, after);
}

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
    const edit::Edit found = edit::read_edit(parts, kernel);
    if (found.changes.empty()) {
      proposal.has_edit = false;
      throw edit::Refusal(
          "the reply holds no edit. Send a unified diff in a ```diff block, or a "
          "file's name alone on a line with the whole file in a block below it.");
    }
    proposal.kernel = edit::edited_kernel(kernel, found);
  } catch (const edit::Refusal& refusal) {
    proposal.error = refusal.what();
  }
  return proposal;
}

}  // namespace autokernel
