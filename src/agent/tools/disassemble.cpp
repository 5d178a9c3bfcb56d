// The tool `disassemble`: a chosen part of nvdisasm's listing, which whole is too long to read.
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <map>
#include <span>

#include "autokernel/support/text.hpp"
#include "tool_use.hpp"

namespace autokernel {
namespace {

struct SourceLine {
  std::string file;
  std::size_t number = 0;

  bool operator==(const SourceLine&) const = default;
};

struct Instruction {
  std::size_t address = 0;
  std::string text;
  std::string label;
  /// Where it is written, then each call that it is inlined into. Only the kernel's own files.
  std::vector<SourceLine> origins;

  /// With its modifiers, such as LDG.E.128.
  std::string opcode() const {
    const std::size_t start = text.starts_with('@') ? text.find(' ') + 1 : 0;
    return text.substr(start, text.find(' ', start) - start);
  }
};

using EntryPoints = std::map<std::string, std::vector<Instruction>>;

/// Empty unless `text` has `opening`.
std::string_view text_between(std::string_view text, std::string_view opening,
                              std::string_view closing) {
  const std::size_t start = text.find(opening);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + opening.size());
  return text.substr(0, text.find(closing));
}

std::optional<std::size_t> whole_number(std::string_view text, int base) {
  std::size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

EntryPoints read_listing(const std::string& listing, const SourceTree& kernel) {
  EntryPoints entry_points;
  std::string name;
  Instruction next;
  bool has_used_origins = false;
  for (const std::string& padded : split_lines(listing)) {
    const std::string_view line = trim(padded);
    if (line.starts_with(".text.")) {
      name = text_between(line, ".text.", ":");
      next = {};
    } else if (line.starts_with("//## File")) {
      if (std::exchange(has_used_origins, false)) next.origins.clear();
      const std::string file = fs::path(text_between(line, "\"", "\"")).filename();
      const auto number = whole_number(text_between(line, ", line ", " "), 10);
      if (number && kernel.contains(file)) next.origins.push_back({file, *number});
    } else if (line.starts_with(".L") && line.ends_with(':')) {
      next.label = line.substr(0, line.size() - 1);
    } else if (const auto address = whole_number(text_between(line, "/*", "*/"), 16)) {
      next.address = *address;
      next.text = single_line(trim(text_between(line, "*/", ";")));
      if (next.text != "NOP") entry_points[name].push_back(next);
      next.label.clear();
      has_used_origins = true;
    }
  }
  entry_points.erase(kPlanKernel);
  return entry_points;
}

/// The commonest opcodes. A memory access keeps its modifiers, which hold its width.
std::string instruction_mix(std::span<const Instruction> code) {
  constexpr std::size_t kOpcodesShown = 14;
  std::map<std::string, int> counts;
  int local_accesses = 0;
  for (const Instruction& instruction : code) {
    const std::string opcode = instruction.opcode();
    const bool is_access = opcode.starts_with("LD") || opcode.starts_with("ST");
    ++counts[is_access ? opcode : opcode.substr(0, opcode.find('.'))];
    local_accesses += opcode.starts_with("LDL") || opcode.starts_with("STL") ? 1 : 0;
  }
  std::multimap<int, std::string, std::greater<>> commonest;
  for (const auto& [opcode, count] : counts) commonest.emplace(count, opcode);
  std::vector<std::string> parts;
  for (const auto& [count, opcode] : commonest) {
    if (parts.size() < kOpcodesShown) parts.push_back(fmt::format("{} {}", count, opcode));
  }
  return fmt::format(
      "{} instructions: {}{}{}", code.size(), fmt::join(parts, ", "),
      counts.size() > kOpcodesShown ? ", ..." : "",
      local_accesses > 0 ? fmt::format(" ({} use local memory)", local_accesses) : "");
}

std::string describe_origins(const Instruction& instruction) {
  std::vector<std::string> places;
  places.reserve(instruction.origins.size());
  for (const auto& [file, number] : instruction.origins)
    places.push_back(fmt::format("{}:{}", file, number));
  return fmt::format("{}", fmt::join(places, " in "));
}

/// A loop is a branch backwards. The longest are shown, in the code's order.
std::string describe_loops(const std::vector<Instruction>& code) {
  constexpr std::size_t kLoopsShown = 8;
  std::map<std::string, std::size_t, std::less<>> labels;
  std::vector<std::span<const Instruction>> loops;
  for (std::size_t i = 0; i < code.size(); ++i) {
    const auto head = labels.find(text_between(code[i].text, "`(", ")"));
    // One with no condition is the way back from code that was moved out of line.
    if (head != labels.end() && code[i].opcode().starts_with("BRA") &&
        !code[i].text.starts_with("BRA `")) {
      loops.push_back(std::span(code).subspan(head->second, i + 1 - head->second));
    }
    if (!code[i].label.empty()) labels[code[i].label] = i;
  }
  std::ranges::stable_sort(loops, std::greater(), [](auto loop) { return loop.size(); });
  loops.resize(std::min(loops.size(), kLoopsShown));
  std::ranges::stable_sort(loops, {}, [](auto loop) { return loop.front().address; });
  std::string text;
  for (const auto loop : loops) {
    text += fmt::format("- loop {:04x} to {:04x} ({}), {}\n", loop.front().address,
                        loop.back().address, describe_origins(loop.back()), instruction_mix(loop));
  }
  return text;
}

/// Which instructions a call asks for.
class Selection {
 public:
  explicit Selection(const ToolUse& use)
      : file_(use.file()),
        first_line_(use.arguments.get<std::size_t>("first_line")),
        last_line_(use.arguments.get<std::size_t>("last_line")),
        first_address_(address(use.arguments, "first_address")),
        last_address_(address(use.arguments, "last_address")),
        opcode_(lower_case(use.arguments.get("opcode"))) {
    if (!use.kernel.contains(file_)) throw Error("The kernel has no {}.", quoted_argument(file_));
  }

  bool is_open() const {
    return !by_line() && !first_address_ && !last_address_ && opcode_.empty();
  }

  bool holds(const Instruction& instruction) const {
    const auto is_chosen = [this](const SourceLine& line) {
      return line.file == file_ && line.number >= first_line_ &&
             (last_line_ == 0 || line.number <= last_line_);
    };
    return instruction.address >= first_address_.value_or(0) &&
           instruction.address <= last_address_.value_or(SIZE_MAX) &&
           lower_case(instruction.opcode()).starts_with(opcode_) &&
           (!by_line() || std::ranges::any_of(instruction.origins, is_chosen));
  }

 private:
  static std::optional<std::size_t> address(const ToolArguments& arguments, const char* name) {
    const std::string text = lower_case(arguments.get(name));
    const auto value = whole_number(text.starts_with("0x") ? text.substr(2) : text, 16);
    if (!value && !text.empty()) throw Error("`{}` must be in hexadecimal, such as 0a40.", name);
    return value;
  }

  bool by_line() const { return first_line_ != 0 || last_line_ != 0; }

  std::string file_;
  std::size_t first_line_;
  std::size_t last_line_;
  std::optional<std::size_t> first_address_;
  std::optional<std::size_t> last_address_;
  std::string opcode_;
};

std::string list_instructions(const EntryPoints& entry_points, const Selection& selection) {
  std::string text;
  for (auto [name, code] : entry_points) {
    std::erase_if(code, [&](const Instruction& one) { return !selection.holds(one); });
    if (code.empty()) continue;
    text += fmt::format("`{}`, {}\n", name, instruction_mix(code));
    std::vector<SourceLine> origins;
    for (const Instruction& instruction : code) {
      std::string line = instruction.label.empty() ? "" : instruction.label + ":\n";
      line += fmt::format("{:04x} {}", instruction.address, instruction.text);
      if (std::exchange(origins, instruction.origins) != instruction.origins && !origins.empty())
        line += "  // " + describe_origins(instruction);
      if (text.size() + line.size() > kPartBytes) {
        return text + fmt::format(
                          "[There is more: go on with entry_point {} and first_address "
                          "{:04x}.]",
                          name, instruction.address);
      }
      text += line + '\n';
    }
  }
  return text.empty() ? "No instruction matches. With no arguments, you get an overview." : text;
}

}  // namespace

std::string disassemble_tool(const ToolUse& use) {
  const SourceTree& kernel = use.kernel_to_compile();
  const Selection selection(use);
  const Inspection inspection = use.lab.inspect(kernel, true);
  if (inspection.verdict.outcome != Outcome::passed) return describe_fault(inspection.verdict);
  if (inspection.sass.empty()) {
    throw Error("There is no SASS in this run, so go on without it: {}", inspection.why_no_sass);
  }
  EntryPoints entry_points = read_listing(inspection.sass, kernel);
  if (const std::string chosen = use.arguments.get("entry_point"); !chosen.empty()) {
    if (!entry_points.contains(chosen)) {
      std::string known;
      for (const auto& [name, code] : entry_points) known += ' ' + name;
      throw Error("There is no entry point {}. They are:{}", quoted_argument(chosen), known);
    }
    std::erase_if(entry_points, [&](const auto& entry) { return entry.first != chosen; });
  }
  if (!selection.is_open()) return list_instructions(entry_points, selection);
  std::string text;
  for (const auto& [name, code] : entry_points)
    text += fmt::format("`{}`, {}\n{}\n", name, instruction_mix(code), describe_loops(code));
  return text + "To see instructions, give source lines, addresses or an opcode.";
}

}  // namespace autokernel
