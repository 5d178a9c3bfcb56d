#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "autokernel/edit/change.hpp"

namespace autokernel::edit {

/// Bounds the work for one reply, which would otherwise grow as hunks times lines.
class WorkLimit {
 public:
  /// Throws Refusal once the limit is passed.
  void spend(std::size_t lines);

 private:
  std::size_t spent_ = 0;
};

/// Each level also overlooks what those before it do.
enum class Overlook { trailing_space, spacing, blank_lines, comment_lines };

struct SourceLine {
  explicit SourceLine(std::string line);

  bool is_skipped(Overlook level) const;
  std::size_t key(Overlook level) const;

  std::string text;
  std::size_t exact_hash = 0;
  std::size_t loose_hash = 0;
  bool is_blank = false;
  bool is_comment = false;
  // Counted from 1; 0 for a line that was added since.
  std::size_t number_before_reply = 0;
  std::size_t number_before_change = 0;
};

struct Match {
  std::size_t first = 0;
  std::size_t last = 0;
  Overlook level = Overlook::trailing_space;
};

/// A file while a reply is applied to it.
class Document {
 public:
  Document(LineSpan lines, WorkLimit& work);

  const std::vector<SourceLine>& lines() const { return lines_; }
  std::string text() const;
  void spend(std::size_t lines) const { work_->spend(lines); }

  /// Numbers the lines afresh, as the next diff of a series does.
  void begin_change();

  /// Every place that holds `wanted`, at the strictest level that finds any.
  std::vector<Match> find(LineSpan wanted) const;

  /// Applies a hunk whose old side is at `match`, keeping the file's own text for the context.
  /// Returns the index of the line after it.
  std::size_t rewrite(const Match& match, const Hunk& hunk);

  /// Returns the index of the line after the new ones.
  std::size_t insert(std::size_t index, LineSpan lines);

 private:
  std::vector<Match> find_at_level(const std::vector<SourceLine>& wanted, Overlook level) const;
  std::size_t splice(std::size_t first, std::size_t end, std::vector<SourceLine> lines);

  std::vector<SourceLine> lines_;
  WorkLimit* work_;
};

}  // namespace autokernel::edit
