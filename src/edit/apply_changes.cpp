#include "apply_changes.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "apply_hunk.hpp"
#include "autokernel/support/text.hpp"
#include "file_names.hpp"
#include "formats.hpp"
#include "line_text.hpp"
#include "mismatch.hpp"

namespace autokernel::edit {
namespace {

bool only_adds_lines(const FileChange& change) {
  return !change.hunks.empty() &&
         std::all_of(change.hunks.begin(), change.hunks.end(),
                     [](const Hunk& hunk) { return hunk.old_side().empty(); });
}

/// The kernel's files, part of the way through a reply.
class Draft {
 public:
  Draft(const SourceTree& kernel, const std::vector<FileChange>& changes)
      : kernel_(kernel), names_(kernel, changes) {
    for (const auto& [name, text] : kernel) write(name, split_lines(text));
  }

  void apply(const FileChange& change) {
    if (change.old_path.empty() && change.kind == FileChange::Kind::patch) {
      return patch_unnamed(change);
    }
    const std::string old_name =
        change.is_rename ? names_.resolve(change.old_path) : compared_name(change);
    const std::string new_name = change.is_rename ? names_.resolve(change.new_path) : old_name;
    switch (change.kind) {
      case FileChange::Kind::patch:
        return patch(old_name, new_name, change);
      case FileChange::Kind::create:
        return create(new_name, change);
      case FileChange::Kind::whole_file:
        return replace(new_name, change.content);
      case FileChange::Kind::remove:
        require_file(old_name);
        files_.erase(old_name);
    }
  }

  SourceTree result() const {
    SourceTree tree;
    for (const auto& [name, document] : files_) {
      const std::string text = document.text();
      const bool was_empty = kernel_.contains(name) && kernel_.at(name).empty();
      tree[name] = text.empty() && !was_empty ? "\n" : text;
    }
    return tree;
  }

 private:
  /// Of a file and its edited copy, the path that is the kernel's own.
  std::string compared_name(const FileChange& change) const {
    const auto is_kernels = [&](const std::string& path) {
      return files_.contains(path.substr(path.rfind('/') + 1));
    };
    const bool is_old = is_kernels(change.old_path) || !is_kernels(change.new_path);
    const std::string& path = is_old ? change.old_path : change.new_path;
    // People compare with best/ from wherever they are, and only the name is used.
    const std::size_t best = path.rfind("/best/");
    return names_.resolve(best == path.npos ? path : path.substr(best + 1));
  }

  void write(const std::string& name, LineSpan lines) {
    files_.insert_or_assign(name, Document(lines, work_));
  }

  void require_file(const std::string& name) const {
    if (files_.contains(name)) return;
    std::string names;
    for (const auto& [known, text] : kernel_) names += (names.empty() ? "" : ", ") + known;
    throw Refusal("the kernel has no file {}; it has {}. To add a file, send the whole of it.",
                  name, names);
  }

  void create(const std::string& name, const FileChange& change) {
    Lines content;
    for (const Hunk& hunk : change.hunks) {
      for (std::string& line : hunk.new_side()) content.push_back(std::move(line));
    }
    replace(name, content);
  }

  void replace(const std::string& name, LineSpan content) {
    if (kernel_.contains(name) && is_excerpt(content, kernel_.at(name))) {
      throw Refusal(
          "the text sent as {} looks like a part of that file, and would replace all of it. Send a "
          "diff, or the file from its first line to its last.",
          name);
    }
    if (hunks_seen_.contains(name) || !replaced_.insert(name).second) {
      throw Refusal(
          "{} is sent whole after another edit of it, which that would undo. Send one or the "
          "other.",
          name);
    }
    write(name, content);
  }

  void patch(const std::string& old_name, const std::string& new_name, const FileChange& change) {
    if (old_name != new_name && files_.contains(old_name)) {
      if (files_.contains(new_name)) {
        throw Refusal(
            "{} cannot be renamed to {}, which exists. Delete that file first, or put the "
            "same name in both headers.",
            old_name, new_name);
      }
      auto file = files_.extract(old_name);
      file.key() = new_name;
      files_.insert(std::move(file));
    }
    if (!files_.contains(new_name) && only_adds_lines(change)) return create(new_name, change);
    require_file(files_.contains(new_name) ? new_name : old_name);
    files_.at(new_name).begin_change();
    std::size_t previous_end = 0;
    for (const Hunk& hunk : change.hunks) previous_end = patch_hunk(new_name, hunk, previous_end);
  }

  void patch_unnamed(const FileChange& change) {
    for (auto& [name, document] : files_) document.begin_change();
    for (const Hunk& hunk : change.hunks) {
      if (hunk.has_change()) patch_hunk(likeliest_file(hunk), hunk, 0);
    }
  }

  std::size_t patch_hunk(const std::string& name, const Hunk& hunk, std::size_t previous_end) {
    const std::string where = fmt::format("{}, hunk {}", name, ++hunks_seen_[name]);
    Document& document = files_.at(name);
    try {
      if (const auto end = apply_hunk(document, hunk, previous_end)) return *end;
    } catch (const Refusal& refusal) {
      throw Refusal("{}: {}", where, refusal.what());
    }
    if (const Lines holders = files_holding(hunk); !holders.empty()) {
      throw Refusal("{}: its old lines are in {}. Name that file in the header.", where,
                    holders.front());
    }
    throw Refusal("{}: {}", where, describe_mismatch(document, hunk));
  }

  Lines files_holding(const Hunk& hunk) const {
    const Lines old_side = hunk.old_side();
    Lines names;
    for (const auto& [name, document] : files_) {
      if (old_side.empty() || !document.find(old_side).empty()) names.push_back(name);
    }
    return names;
  }

  Lines closest_files(const Hunk& hunk) const {
    const Lines old_side = hunk.old_side();
    Lines names;
    std::size_t best = 1;
    for (const auto& [name, document] : files_) {
      const std::size_t shared = closest_place(document, old_side).shared_bytes;
      if (shared > best) names.clear();
      best = std::max(best, shared);
      if (shared == best) names.push_back(name);
    }
    return names;
  }

  std::string likeliest_file(const Hunk& hunk) const {
    Lines names = files_holding(hunk);
    if (names.empty()) names = closest_files(hunk);
    if (names.size() > 1) {
      throw Refusal(
          "a hunk names no file and could be meant for {} or {}. Put `--- a/NAME` and `+++ b/NAME` "
          "above it.",
          names[0], names[1]);
    }
    if (names.empty()) names.emplace_back(kKernelEntryFile);
    require_file(names.front());
    return names.front();
  }

  const SourceTree& kernel_;
  FileNames names_;
  WorkLimit work_;
  std::map<std::string, Document> files_;
  std::map<std::string, int> hunks_seen_;
  std::set<std::string> replaced_;
};

}  // namespace

SourceTree apply_changes(const SourceTree& kernel, const std::vector<FileChange>& changes) {
  Draft draft(kernel, changes);
  for (const FileChange& change : changes) draft.apply(change);
  return draft.result();
}

}  // namespace autokernel::edit
