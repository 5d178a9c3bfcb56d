#include <cctype>
#include <charconv>
#include <utility>

#include "autokernel/support/text.hpp"
#include "file_names.hpp"
#include "formats.hpp"
#include "line_text.hpp"

// Unified diffs and OpenAI patches differ only in their headers, so one reader takes both. The
// counts in "@@" lines are too often wrong to say where a hunk ends.
namespace autokernel::edit {
namespace {

using ChangeKind = FileChange::Kind;

constexpr std::string_view kAbsentFile = "/dev/null";

std::string header_path(std::string_view text) {
  // `diff -N` dates an absent file at the epoch.
  if (contains_any(text, {"\t1970-01-01", "\t1969-12-31"})) return std::string(kAbsentFile);
  text = trim(text, " \t");
  text = text.substr(0, text.find('\t'));
  const std::string path = path_on_line(text);
  return path.empty() ? shorten(trim(text, " `\"'"), kPathLimitBytes) : path;
}

/// Removing "-- i;" and adding "++ i;" looks much like a pair of file headers.
bool starts_header_pair(LineSpan rest) {
  if (rest.size() < 2 || !rest[0].starts_with("--- ") || !rest[1].starts_with("+++ ")) return false;
  if (contains_any(rest[0], {";"}) || contains_any(rest[1], {";"})) return false;
  return (rest.size() > 2 && rest[2].starts_with("@@")) ||
         !path_on_line(header_path(rest[1].substr(4))).empty();
}

bool starts_signature(LineSpan rest) {
  return rest.size() > 1 && trim(rest[0]) == "--" && !rest[1].empty() && is_digit(rest[1].front());
}

bool is_sentence(std::string_view line) {
  return line.size() > 1 && std::isupper(static_cast<unsigned char>(line[0])) != 0 &&
         line.find_first_of(";{}") == line.npos && !line.ends_with(',') && !line.ends_with('(');
}

Hunk read_hunk_header(std::string_view line) {
  Hunk hunk;
  line = trim(line.substr(2));
  const std::size_t close = line.find("@@");
  const bool has_range = line.size() > 1 && line[0] == '-' && is_digit(line[1]);
  if (has_range) {
    std::size_t number = 0;
    std::from_chars(line.data() + 1, line.data() + line.size(), number);
    hunk.line_number = number;
  }
  if (close != line.npos) {
    const std::string_view after = trim(line.substr(close + 2));
    hunk.anchor = after.empty() && !has_range ? trim(line.substr(0, close), " .") : after;
  } else if (!has_range) {
    hunk.anchor = line;
  }
  return hunk;
}

class PatchReader {
 public:
  explicit PatchReader(const Block& block)
      : rest_(block.lines), is_fenced_(block.is_fenced), path_(block.path) {
    is_in_body_ = !rest_.empty() && !rest_.front().starts_with("From ");
  }

  std::vector<FileChange> read() && {
    while (!rest_.empty()) {
      if (is_search_marker(rest_.front())) {
        read_search_replace();
        continue;
      }
      const std::string& line = rest_.front();
      if (!read_openai_header(line) && !read_git_header(line) && !read_file_header(line)) {
        read_body_line(line);
      }
      rest_ = rest_.subspan(1);
    }
    end_file();
    return std::move(changes_);
  }

 private:
  void read_search_replace() {
    begin_file(ChangeKind::patch, path_, path_);
    hunk_ = read_search_block(rest_);
    end_file();
  }

  bool read_openai_header(std::string_view line) {
    if (!consume(line, "*** ")) return false;
    if (consume(line, "Update File:")) {
      begin_file(ChangeKind::patch, header_path(line), header_path(line));
    } else if (consume(line, "Add File:")) {
      begin_file(ChangeKind::create, header_path(line), header_path(line));
    } else if (consume(line, "Delete File:")) {
      begin_file(ChangeKind::remove, header_path(line), header_path(line));
    } else if (consume(line, "Move to:")) {
      file().new_path = header_path(line);
      file().is_rename = true;
    } else if (line.starts_with("End of File")) {
      hunk_.is_at_end = true;
    } else if (starts_with_any(line, {"Begin Patch", "End Patch"})) {
      end_file();
      is_in_openai_patch_ = line.starts_with("Begin");
    } else if (is_in_openai_patch_) {
      throw Refusal(
          "{} is no header of a patch. Use Update File, Add File, Delete File or Move to.",
          quote(rest_.front()));
    } else {
      return false;
    }
    if (rest_.size() == 1) require_end_of_patch();
    return true;
  }

  /// A closed fence already shows that the reply is complete.
  void require_end_of_patch() const {
    if (is_in_openai_patch_ && !is_fenced_) {
      throw Refusal("the patch has no `*** End Patch`, so it was cut off. Send a smaller edit.");
    }
  }

  bool read_git_header(std::string_view line) {
    if (consume(line, "diff --git ")) {
      const std::size_t space = line.rfind(' ');
      begin_file(ChangeKind::patch, header_path(line.substr(0, space)),
                 header_path(line.substr(space + 1)));
      is_in_git_header_ = true;
      return true;
    }
    if (starts_with_any(line, {"Binary files ", "GIT binary patch", "new file mode 120000",
                               "new mode 120000", "copy from "})) {
      throw Refusal("{}: links, copies and binary files cannot be applied. Send the file's text.",
                    quote(line));
    }
    if (!is_in_git_header_) return false;
    if (line.starts_with("new file")) file().kind = ChangeKind::create;
    if (line.starts_with("deleted file")) file().kind = ChangeKind::remove;
    if (line.starts_with("rename ")) file().is_rename = true;
    return starts_with_any(
        line, {"new ", "old ", "deleted ", "index ", "rename ", "similarity ", "dissimilarity "});
  }

  bool read_file_header(std::string_view line) {
    if (starts_header_pair(rest_)) {
      const std::string old_path = header_path(line.substr(4));
      rest_ = rest_.subspan(1);
      begin_unified_file(old_path, header_path(rest_.front().substr(4)));
      return true;
    }
    // A name alone, or half of a header pair.
    const bool is_half = consume(line, "--- ") || consume(line, "+++ ");
    if (!is_half && is_in_hunk() && starts_with_any(line, {" ", "-", "+"})) {
      return false;
    }
    const std::string path = path_on_line(line);
    if (path.empty() || starts_with_any(line, {"-", "+"})) return false;
    // The name may turn out to head a whole file, so the change begins only with a hunk.
    end_file();
    path_ = path;
    is_in_body_ = true;
    return true;
  }

  void begin_unified_file(const std::string& old_path, const std::string& new_path) {
    // `diff -u kernel.cu new.cu` and `git diff --no-index` name two files, and rename nothing.
    const bool is_rename = is_in_git_header_
                               ? file().is_rename
                               : old_path.starts_with("a/") && new_path.starts_with("b/") &&
                                     !old_path.ends_with(kKernelEntryFile);
    if (is_in_git_header_) file_.reset();
    if (old_path == kAbsentFile) {
      begin_file(ChangeKind::create, new_path, new_path);
    } else if (new_path == kAbsentFile) {
      begin_file(ChangeKind::remove, old_path, old_path);
    } else {
      begin_file(ChangeKind::patch, old_path, new_path);
      file().is_rename = is_rename;
    }
  }

  void read_body_line(const std::string& line) {
    if (rest_.size() == 1) require_end_of_patch();
    is_in_git_header_ = false;
    if (line.starts_with("@@")) {
      end_hunk();
      hunk_ = read_hunk_header(line);
      is_in_body_ = true;
    } else if (ends_body(line)) {
      end_hunk();
      is_in_body_ = false;
    }
    if (!is_in_body_) {
      refuse_stray_edit(line);
    } else if (!starts_with_any(line, {"@@", "\\ "})) {
      const bool is_marked = starts_with_any(line, {" ", "-", "+"});
      hunk_.lines.push_back(is_marked ? HunkLine{static_cast<Mark>(line.front()), line.substr(1)}
                                      : HunkLine{Mark::kept, line});
      if (hunk_.lines.back().mark == Mark::kept) refuse_stray_edit(line);
      // Unmarked lines are context that lost its space, but at the end they may be mere spacing.
      if (is_marked || (is_fenced_ && !line.empty())) hunk_length_ = hunk_.lines.size();
    }
  }

  bool ends_body(const std::string& line) const {
    const bool follows_gap = is_in_hunk() && hunk_.lines.back().text.empty();
    return starts_signature(rest_) ||
           starts_with_any(line, {"diff -", "Only in ", "Index: ", "Subject: "}) ||
           (!is_fenced_ && follows_gap && is_sentence(line));
  }

  bool is_in_hunk() const { return !hunk_.lines.empty(); }

  FileChange& file() {
    if (!file_) file_ = FileChange{.old_path = path_, .new_path = path_};
    return *file_;
  }

  void begin_file(ChangeKind kind, const std::string& old_path, const std::string& new_path) {
    end_file();
    file_ = FileChange{kind, old_path, new_path};
    path_ = new_path;
    is_in_body_ = true;
  }

  void end_hunk() {
    if (!hunk_.is_search_block) hunk_.lines.resize(hunk_length_);
    hunk_.follows_previous = is_in_openai_patch_;
    if (is_in_hunk()) file().hunks.push_back(std::move(hunk_));
    hunk_ = {};
    hunk_length_ = 0;
  }

  void end_file() {
    end_hunk();
    if (file_) changes_.push_back(std::move(*file_));
    file_.reset();
    is_in_body_ = false;
    is_in_git_header_ = false;
  }

  LineSpan rest_;
  bool is_fenced_;
  std::string path_;  ///< The file named last, which hunks without a header belong to.
  std::vector<FileChange> changes_;
  std::optional<FileChange> file_;
  Hunk hunk_;
  std::size_t hunk_length_ = 0;  ///< How many of its lines surely belong to the hunk.
  bool is_in_body_ = false;
  bool is_in_git_header_ = false;
  bool is_in_openai_patch_ = false;
};

}  // namespace

bool starts_edit(LineSpan rest) {
  return starts_with_any(rest.front(), {"diff --git ", "@@", "*** Begin Patch",
                                        "*** Update File:", "*** Add File:", "*** Delete File:"}) ||
         starts_header_pair(rest) || is_search_marker(rest.front());
}

void refuse_stray_edit(std::string_view line) {
  if (line.starts_with("Only in ") && is_kernel_file_name(line.substr(line.rfind(' ') + 1))) {
    throw Refusal("{}: the diff lacks that file. Make it with `diff -ruN`.", quote(line));
  }
  const std::string_view unquoted = trim(line, " \t>");
  const std::string_view code = trim(line.substr(0, line.find("//")));
  // "- text" is a bullet, and "--i;" a statement.
  const bool is_marked = starts_with_any(line, {"+", "-"}) &&
                         !starts_with_any(line, {"++", "--"}) &&
                         (!line.starts_with("- ") || line.starts_with("-  "));
  const bool is_code = is_marked && (code.find_last_of(";{}") == code.size() - 1 ||
                                     trim(code.substr(1)).starts_with('#'));
  // A tool call that was written out as text, or a hunk of plain `diff`, such as "21,22c21".
  const std::string_view command = trim(unquoted, "0123456789,");
  const bool is_other_format =
      contains_any(line, {"<search>", "<old_str", "\"old_str", "\"oldText\"", "<old>"}) ||
      (command.size() == 1 && contains_any("acd", {command}) && is_digit(unquoted.front()) &&
       is_digit(unquoted.back()));
  if (is_code || is_other_format || resembles_block_marker(line) ||
      starts_with_any(unquoted, {"@@ -", "+++ b/", "*** Update File:", "<<<<<<<"})) {
    throw Refusal(
        "{} looks like part of an edit, but stands outside any that can be read, so nothing was "
        "applied. Send all changes as one unified diff, in a ```diff block.",
        quote(line));
  }
}

std::vector<FileChange> read_patches(const Block& block) {
  return PatchReader(block).read();
}

}  // namespace autokernel::edit
