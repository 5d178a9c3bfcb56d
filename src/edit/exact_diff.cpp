#include <charconv>

#include "autokernel/edit/edit.hpp"
#include "autokernel/edit/line_diff.hpp"
#include "line_text.hpp"

namespace autokernel {
namespace {

using edit::consume;

/// Follows the diff's counts and line numbers, which the tolerant reader ignores.
class ExactDiff {
 public:
  ExactDiff(SourceTree tree, std::string_view diff)
      : tree_(std::move(tree)), lines_(edit::terminated_lines(diff)) {}

  SourceTree apply() && {
    while (next_ < lines_.size()) {
      if (peek().starts_with("diff --git ")) {
        apply_empty_file();
      } else {
        apply_file();
      }
    }
    return std::move(tree_);
  }

 private:
  struct Range {
    std::size_t lines_above = 0;
    std::size_t size = 0;
  };

  void require(bool condition, std::string_view problem) const {
    if (condition) return;
    throw Error("the diff does not apply at its line {}: {}. Restore the diff as it was recorded.",
                next_, problem);
  }

  std::string_view peek() const { return next_ < lines_.size() ? lines_[next_] : ""; }

  std::string_view take() {
    const std::string_view line = peek();
    ++next_;
    require(line.ends_with('\n'), "it is cut off");
    return line;
  }

  /// The rest of a header line, without its line feed.
  std::string_view take_header(std::string_view prefix) {
    std::string_view line = take();
    require(consume(line, prefix), fmt::format("expected {}", edit::quote(prefix)));
    return line.substr(0, line.size() - 1);
  }

  /// Empty for a file that is absent on this side.
  std::string file_name(std::string_view path, std::string_view side) const {
    if (path == "/dev/null") return "";
    require(consume(path, side) && is_kernel_file_name(path), "it names no kernel file");
    return std::string(path);
  }

  void apply_empty_file() {
    const std::string_view paths = take_header("diff --git ");
    const std::string name = file_name(paths.substr(0, paths.find(' ')), "a/");
    require(paths == fmt::format("a/{0} b/{0}", name), "its two names differ");
    const std::string_view mode = take();
    if (mode == "new file mode 100644\n") {
      require(tree_.emplace(name, "").second, "the new file exists already");
    } else {
      require(mode == "deleted file mode 100644\n", "expected a new or deleted file");
      require(tree_.contains(name) && tree_[name].empty(), "there is no such empty file");
      tree_.erase(name);
    }
  }

  void apply_file() {
    const std::string old_name = file_name(take_header("--- "), "a/");
    const std::string new_name = file_name(take_header("+++ "), "b/");
    const std::string& name = old_name.empty() ? new_name : old_name;
    require(!name.empty() && (new_name.empty() || new_name == name), "its two names differ");
    require(tree_.contains(name) != old_name.empty(),
            name + (old_name.empty() ? " exists already" : " does not exist"));
    tree_[name] = apply_hunks(edit::terminated_lines(tree_[name]));
    if (new_name.empty()) {
      require(tree_[name].empty(), "the deleted file holds more lines");
      tree_.erase(name);
    }
  }

  std::string apply_hunks(const edit::LineViews& source) {
    edit::LineViews result;
    std::size_t used = 0;
    do {
      std::string_view header = take_header("@@ ");
      Range old_range = read_range(header, "-");
      Range new_range = read_range(header, " +");
      require(header == " @@", "the hunk's header is malformed");
      require(old_range.lines_above >= used && old_range.lines_above <= source.size(),
              "the hunk is out of place");
      while (used < old_range.lines_above) result.push_back(source[used++]);
      require(result.size() == new_range.lines_above, "the hunk is out of place");
      while (old_range.size > 0 || new_range.size > 0) {
        const edit::DiffLine line = take_hunk_line();
        if (line.mark != edit::Mark::added) {
          require(old_range.size > 0 && used < source.size() && source[used] == line.text,
                  "the file holds other text there");
          --old_range.size;
          ++used;
        }
        if (line.mark != edit::Mark::removed) {
          require(new_range.size-- > 0, "the hunk is longer than its header says");
          result.push_back(line.text);
        }
      }
    } while (peek().starts_with("@@ "));
    std::string text;
    for (const std::string_view line : result) text += line;
    while (used < source.size()) text += source[used++];
    return text;
  }

  edit::DiffLine take_hunk_line() {
    std::string_view line = take();
    require(edit::starts_with_any(line, {" ", "-", "+"}),
            "the hunk is shorter than its header says");
    if (peek().starts_with("\\ ")) {
      take();
      line.remove_suffix(1);
    }
    return {static_cast<edit::Mark>(line.front()), line.substr(1)};
  }

  Range read_range(std::string_view& text, std::string_view sign) const {
    const std::size_t start = read_number(text, sign);
    const std::size_t size = read_number(text, ",");
    return {size > 0 ? start - 1 : start, size};
  }

  std::size_t read_number(std::string_view& text, std::string_view prefix) const {
    const bool has_prefix = consume(text, prefix);
    std::size_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    require(has_prefix && error == std::errc(), "the hunk's header is malformed");
    text.remove_prefix(end - text.data());
    return number;
  }

  SourceTree tree_;
  edit::LineViews lines_;
  std::size_t next_ = 0;
};

}  // namespace

SourceTree apply_exact_diff(const SourceTree& before, std::string_view diff) {
  return ExactDiff(before, diff).apply();
}

}  // namespace autokernel
