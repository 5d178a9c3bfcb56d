#include "reply.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "autokernel/conversation/thinking.hpp"
#include "autokernel/support/text.hpp"
#include "file_names.hpp"
#include "formats.hpp"
#include "line_text.hpp"

namespace autokernel::edit {
namespace {

constexpr std::size_t kLabelledTextLimitBytes = 4 << 10;

struct Fence {
  std::size_t indent = 0;
  std::string_view bar;
  std::string_view info;
};

std::optional<Fence> read_fence(std::string_view line) {
  const std::string_view text = trim(line);
  if (!starts_with_any(text, {"```", "~~~"})) return std::nullopt;
  const std::string_view bar = text.substr(0, text.find_first_not_of(text.front()));
  const std::string_view info = trim(text.substr(bar.size()));
  if (contains_any(info, {"`", "~~"})) return std::nullopt;
  return Fence{indentation(line).size(), bar, info};
}

/// A shorter or further indented fence is content.
bool is_closed_by(const Fence& opening, const std::string& line) {
  const std::optional<Fence> fence = read_fence(line);
  return fence && fence->info.empty() && fence->bar.starts_with(opening.bar) &&
         fence->indent <= opening.indent;
}

/// As in "```kernel.cu", "```cuda:kernel.cu" or "```cpp title=kernel.cu".
std::string path_on_fence(std::string_view info) {
  return path_on_line(info.substr(info.find_last_of(" :=") + 1));
}

struct Label {
  bool is_hypothesis = false;
  std::string_view text;
};

std::optional<Label> read_label(std::string_view line) {
  // The subject of `git format-patch` is the nearest thing it has to a hypothesis.
  if (consume(line, "Subject: [PATCH")) return Label{true, line.substr(line.find(']') + 1)};
  line.remove_prefix(std::min(line.find_first_not_of(" \t#*_>-0123456789."), line.size()));
  for (const std::string_view word : {"hypothesis", "note to self", "notes", "note"}) {
    if (lower_case(line.substr(0, word.size())) != word) continue;
    std::string_view rest = line.substr(word.size());
    rest.remove_prefix(std::min(rest.find_first_not_of(" *_"), rest.size()));
    if (!rest.empty() && !consume(rest, ":") && !consume(rest, "\u2014")) continue;
    if (!consume(rest, "**") && !consume(rest, "* ")) consume(rest, "__ ");
    return Label{word == "hypothesis", rest};
  }
  return std::nullopt;
}

bool is_heading(std::string_view line) {
  const std::string_view text = trim(line, " *_");
  return starts_with_any(text, {"# ", "##", "---"}) ||
         (text.ends_with(':') && !contains_any(text, {" "}));
}

/// Such as "<answer>", "</draft>" or "## Final response": a model's own marks for its thinking.
bool may_end_thinking(std::string_view line) {
  const std::string text = lower_case(trim(line, " #*_:[]"));
  return starts_with_any(text, {"</", "<|", "<answer", "<final", "<response", "<solution"}) ||
         (text.size() < 48 && contains_any(text, {"final "}) &&
          contains_any(text, {"answer", "response", "solution", "version", "diff", "patch"}));
}

/// Whether a sentence starts as a change of mind does.
bool may_take_back(std::string_view line) {
  const std::string text = lower_case(line);
  const auto takes_back = [](std::string_view sentence) {
    return starts_with_any(
        trim(sentence, " #*_>-("),
        {"wait,",      "wait.",     "wait!",         "wait:",        "wait -",    "wait \u2014",
         "wait\u2014", "but wait",  "actually",      "no,",          "no.",       "hmm",
         "oops",       "on second", "on reflection", "scratch that", "disregard", "ignore th",
         "forget th",  "drop that", "instead,",      "alternative",  "option ",   "correction:",
         "corrected",  "revised"});
  };
  // These words are said of the kernel too: "the loop now reads the table instead".
  const bool is_of_the_reply =
      contains_any(text, {"let me", "let's", "i'll", "i will", "try ", "this instead", "above"}) &&
      contains_any(text, {"instead:", "instead.", " redo"});
  // Speculative decoding has drafts too, and attention has sizes named after them.
  std::string rest = text;
  for (const char* term : {"draft token", "draft model", "draft_"})
    rest = replace_all(rest, term, "");
  return is_of_the_reply ||
         std::ranges::any_of(split_lines(replace_all(text, ". ", ".\n")), takes_back) ||
         contains_any(rest, {"reconsider", "rethink", "start over", "draft", "the corrected",
                             "the revised"});
}

/// Only a line that could not belong to a hunk ends an edit that has no fence.
bool ends_bare_edit(const std::string& line) {
  return !starts_with_any(line, {" ", "\t", "-", "+", "Subject:"}) &&
         (read_fence(line) || read_label(line));
}

class ReplySplitter {
 public:
  explicit ReplySplitter(LineSpan lines) : rest_(lines) {}

  Reply split() && {
    while (!rest_.empty()) {
      if (const std::optional<Fence> fence = read_fence(rest_.front())) {
        read_fenced_block(*fence);
      } else if (starts_edit(rest_)) {
        read_bare_edit();
      } else {
        read_prose(take());
      }
    }
    reply_.hypothesis = shorten(single_line(reply_.hypothesis), kLabelledTextLimitBytes);
    reply_.note = shorten(printable(trim(reply_.note)), kLabelledTextLimitBytes);
    return std::move(reply_);
  }

 private:
  const std::string& take() {
    const std::string& line = rest_.front();
    rest_ = rest_.subspan(1);
    return line;
  }

  /// The first hypothesis and the last note count, since the format puts them at the two ends.
  void read_prose(const std::string& line) {
    if (is_blank(line)) {
      if (paragraph_ != nullptr && !is_blank(*paragraph_)) paragraph_ = nullptr;
      return;
    }
    reply_.prose.push_back(line);
    path_above_ = path_on_line(line);
    starts_anew_ |= may_end_thinking(line) || may_take_back(line);
    if (const std::optional<Label> label = read_label(line)) {
      paragraph_ = label->is_hypothesis ? &reply_.hypothesis : &reply_.note;
      starts_anew_ |= label->is_hypothesis && !line.starts_with("Subject:");
      if (label->is_hypothesis && !reply_.hypothesis.empty()) paragraph_ = nullptr;
      if (paragraph_ != nullptr) *paragraph_ = trim(label->text);
    } else if (!path_above_.empty() || is_heading(line)) {
      paragraph_ = nullptr;
    } else if (paragraph_ != nullptr) {
      paragraph_->append("\n").append(line);
    }
  }

  void read_fenced_block(const Fence& fence) {
    take();
    Block block{.path = std::exchange(path_above_, {}),
                .is_labelled_diff = starts_with_any(fence.info, {"diff", "udiff", "patch"})};
    if (std::string path = path_on_fence(fence.info); !path.empty()) block.path = std::move(path);
    while (!rest_.empty()) {
      const std::string& line = take();
      if (is_closed_by(fence, line)) {
        if (!starts_with_any(fence.info, {"think", "thought", "reasoning"}))
          add_block(std::move(block));
        return;
      }
      block.lines.push_back(line.substr(std::min(fence.indent, indentation(line).size())));
    }
    reply_.is_cut_off = true;
  }

  void read_bare_edit() {
    Block block{.path = std::exchange(path_above_, {}), .is_fenced = false};
    do {
      const std::string& line = block.lines.emplace_back(take());
      if (!is_blank(line)) path_above_ = line.starts_with(' ') ? "" : path_on_line(line);
    } while (!rest_.empty() && !ends_bare_edit(rest_.front()));
    add_block(std::move(block));
  }

  void add_block(Block block) {
    paragraph_ = nullptr;
    block.starts_anew = std::exchange(starts_anew_, false);
    if (!reply_.prose.empty()) block.lead_in = lower_case(shorten(reply_.prose.back(), 200));
    reply_.blocks.push_back(std::move(block));
  }

  LineSpan rest_;
  Reply reply_;
  std::string* paragraph_ = nullptr;  ///< The labelled text that further prose continues.
  std::string path_above_;
  bool starts_anew_ = false;
};

}  // namespace

Reply split_reply(std::string_view text) {
  const std::optional<std::string> answer = without_thinking(text);
  if (!answer) return {.is_cut_off = true};
  const Lines lines = split_lines(*answer);
  return ReplySplitter(lines).split();
}

}  // namespace autokernel::edit
