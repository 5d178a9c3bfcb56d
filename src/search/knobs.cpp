#include "autokernel/search/knobs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// As many as are compiled ahead.
constexpr std::size_t kChangesAhead = 4;

bool is_word_character(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_';
}

bool is_knob_literal(std::string_view word) {
  if (word == "true" || word == "false") return true;
  if (word.starts_with('-')) word.remove_prefix(1);
  return !word.empty() && std::isdigit(static_cast<unsigned char>(word.front())) != 0 &&
         std::ranges::all_of(word, is_word_character);
}

/// The literals at the start of `list`. Whatever follows them is a remark.
std::vector<std::string> leading_literals(std::string_view list) {
  constexpr std::string_view kSeparators = " \t,;";
  std::vector<std::string> literals;
  for (auto start = list.find_first_not_of(kSeparators); start != std::string_view::npos;
       start = list.find_first_not_of(kSeparators)) {
    list.remove_prefix(start);
    const std::string_view word = list.substr(0, list.find_first_of(kSeparators));
    if (!is_knob_literal(word)) break;
    literals.emplace_back(word);
    list.remove_prefix(word.size());
  }
  return literals;
}

/// `value_offset` counts from the start of the line.
std::optional<Knob> parse_knob_line(std::string_view line) {
  constexpr std::string_view kMark = "knob:";
  const std::size_t slashes = line.find("//");
  if (slashes == std::string_view::npos) return std::nullopt;
  std::string_view comment = line.substr(slashes);
  comment.remove_prefix(std::min(comment.find_first_not_of("/< \t"), comment.size()));
  if (!comment.starts_with(kMark)) return std::nullopt;

  const std::string_view code = line.substr(0, slashes);
  const std::size_t equals = code.find('=', code.find("constexpr"));
  const std::size_t semicolon = code.find(';', equals);
  if (semicolon == std::string_view::npos) return std::nullopt;

  const std::string_view declaration = trim(code.substr(0, equals));
  const std::string_view value = trim(code.substr(equals + 1, semicolon - equals - 1));
  const auto name = std::find_if_not(declaration.rbegin(), declaration.rend(), is_word_character);
  Knob knob{.name = std::string(name.base(), declaration.end()),
            .value = std::string(value),
            .choices = leading_literals(comment.substr(kMark.size()))};
  if (knob.name.empty() || value.empty() || knob.choices.empty()) return std::nullopt;
  knob.value_offset = value.data() - line.data();
  return knob;
}

std::size_t first_changed_knob(const std::vector<Knob>& now, const std::vector<Knob>& before) {
  for (std::size_t index = 0; now.size() == before.size() && index < now.size(); ++index) {
    if (now[index].value != before[index].value) return index;
  }
  return 0;
}

/// `knob` must have been found in this very kernel.
SourceTree with_knob_value(SourceTree kernel, const Knob& knob, const std::string& value) {
  kernel.at(knob.file).replace(knob.value_offset, knob.value.size(), value);
  return kernel;
}

/// The choice after the knob's value, then the one before it.
std::vector<std::string> nearest_choices(const Knob& knob) {
  const auto own = std::ranges::find(knob.choices, knob.value);
  if (own == knob.choices.end()) return {knob.choices.front()};
  std::vector<std::string> nearest;
  if (own + 1 != knob.choices.end()) nearest.push_back(own[1]);
  if (own != knob.choices.begin()) nearest.push_back(own[-1]);
  return nearest;
}

}  // namespace

std::vector<Knob> find_knobs(const SourceTree& kernel) {
  std::vector<Knob> knobs;
  for (const auto& [file, text] : kernel) {
    std::size_t line_offset = 0;
    for (const std::string& line : split_lines(text)) {
      if (std::optional<Knob> knob = parse_knob_line(line)) {
        knob->file = file;
        knob->value_offset += line_offset;
        knobs.push_back(std::move(*knob));
      }
      line_offset += line.size() + 1;
    }
  }
  return knobs;
}

bool differs_only_in_knobs(const SourceTree& kernel, SourceTree original) {
  const std::vector<Knob> knobs = find_knobs(kernel);
  const std::vector<Knob> declared = find_knobs(original);
  if (knobs.size() != declared.size()) return false;
  // From the last, so that the offsets before it hold.
  for (std::size_t index = knobs.size(); index-- > 0;) {
    if (std::ranges::count(declared[index].choices, knobs[index].value) == 0) continue;
    original = with_knob_value(std::move(original), declared[index], knobs[index].value);
  }
  return kernel == original;
}

std::string describe_knob_changes(const SourceTree& before, const SourceTree& after) {
  const std::vector<Knob> old_knobs = find_knobs(before);
  const std::vector<Knob> knobs = find_knobs(after);
  std::string text;
  for (std::size_t index = 0; index < knobs.size(); ++index) {
    if (knobs[index].value == old_knobs.at(index).value) continue;
    text += fmt::format("{}{} from {} to {}", text.empty() ? "" : ", ", knobs[index].name,
                        old_knobs[index].value, knobs[index].value);
  }
  return text;
}

std::vector<SourceTree> next_knob_changes(KnobClimb climb) {
  const std::vector<Knob> knobs = find_knobs(climb.leader);
  const std::size_t first = first_changed_knob(knobs, find_knobs(climb.previous_leader));
  std::vector<SourceTree> changes;
  for (std::size_t index = first; index < first + knobs.size(); ++index) {
    if (climb.quick_pass && !climb.quick_pass->contains(index)) continue;
    const Knob& knob = knobs[index % knobs.size()];
    for (const std::string& choice : climb.quick_pass ? nearest_choices(knob) : knob.choices) {
      if (choice == knob.value) continue;
      SourceTree kernel = with_knob_value(climb.leader, knob, choice);
      if (climb.tried.insert(hash_tree(kernel)).second) changes.push_back(std::move(kernel));
      if (changes.size() == kChangesAhead) return changes;
    }
  }
  return changes;
}

}  // namespace autokernel
