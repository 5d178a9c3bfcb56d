#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "autokernel/support/error.hpp"

// What every edit format is read into.
namespace autokernel::edit {

using Lines = std::vector<std::string>;
using LineSpan = std::span<const std::string>;

/// Why a reply cannot be applied, worded for its author. Never leaves apply_reply.
class Refusal : public Error {
 public:
  using Error::Error;
};

enum class Mark : char { kept = ' ', removed = '-', added = '+' };

struct HunkLine {
  Mark mark = Mark::kept;
  std::string text;
};

struct Hunk {
  std::vector<HunkLine> lines;
  std::optional<std::size_t> line_number;  ///< Where the author believes it starts, from 1.
  std::string anchor;                      ///< A source line above it, quoted after "@@".
  bool follows_previous = false;           ///< The format promises file order.
  bool is_at_end = false;
  bool is_search_block = false;  ///< These may quote part of a line.

  Lines old_side() const { return lines_except(Mark::added); }
  Lines new_side() const { return lines_except(Mark::removed); }
  bool has_change() const {
    return std::ranges::count(lines, Mark::kept, &HunkLine::mark) < std::ssize(lines);
  }

 private:
  Lines lines_except(Mark mark) const {
    Lines result;
    for (const HunkLine& line : lines) {
      if (line.mark != mark) result.push_back(line.text);
    }
    return result;
  }
};

/// Paths are as the reply wrote them, not yet checked. Both are empty if it named no file.
struct FileChange {
  enum class Kind { patch, create, whole_file, remove };
  Kind kind = Kind::patch;
  std::string old_path;
  std::string new_path;
  std::vector<Hunk> hunks;
  Lines content;           ///< For whole_file.
  bool is_rename = false;  ///< Otherwise two paths are two copies of one file.
};

}  // namespace autokernel::edit
