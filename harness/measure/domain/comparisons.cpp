// The instructions are those of https://docs.nvidia.com/cuda/parallel-thread-execution/
#include "comparisons.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "autokernel/support/text.hpp"

namespace autokernel {
namespace ptx_integers {

using Words = std::vector<std::string>;

Words split_on(std::string_view text, std::string_view separators) {
  Words words;
  for (std::size_t at = 0; (at = text.find_first_not_of(separators, at)) != std::string::npos;) {
    const std::size_t end = text.find_first_of(separators, at);
    words.emplace_back(text.substr(at, end - at));
    at = end;
  }
  return words;
}

struct IntegerType {
  int bits = 0;
  bool is_signed = false;

  /// The value as an operand of this type.
  std::int64_t read(std::uint64_t value) const {
    const int unused = 64 - bits;
    return is_signed ? static_cast<std::int64_t>(value << unused) >> unused
                     : static_cast<std::int64_t>(value << unused >> unused);
  }
};

std::optional<IntegerType> integer_type(const std::string& name) {
  if (name == "pred") return IntegerType{1};
  const int bits = static_cast<int>(std::strtol(name.c_str() + 1, nullptr, 10));
  if (std::strchr("sub", name[0]) == nullptr || bits < 8 || bits > 64) return std::nullopt;
  return IntegerType{bits, name[0] == 's'};
}

using Wide = __int128;
using Operation = Wide (*)(Wide a, Wide b, Wide c, int bits);

const std::map<std::string, Operation>& integer_operations() {
#define AK_GIVES(value)                                                         \
  []([[maybe_unused]] Wide a, [[maybe_unused]] Wide b, [[maybe_unused]] Wide c, \
     [[maybe_unused]] int bits) -> Wide { return value; }
  static const std::map<std::string, Operation> operations = {
      {"mov", AK_GIVES(a)},
      {"cvt", AK_GIVES(a)},
      {"add", AK_GIVES(a + b)},
      {"sub", AK_GIVES(a - b)},
      {"neg", AK_GIVES(-a)},
      {"abs", AK_GIVES(a < 0 ? -a : a)},
      {"mul.lo", AK_GIVES(static_cast<__uint128_t>(a) * b)},
      {"mul.wide", AK_GIVES(a * b)},
      {"mul.hi", AK_GIVES(static_cast<__uint128_t>(a) * b >> bits)},
      {"mad.lo", AK_GIVES(static_cast<__uint128_t>(a) * b + c)},
      {"mad.wide", AK_GIVES(a * b + c)},
      {"div", AK_GIVES(b == 0 ? 0 : a / b)},
      {"rem", AK_GIVES(b == 0 ? 0 : a % b)},
      {"min", AK_GIVES(std::min(a, b))},
      {"max", AK_GIVES(std::max(a, b))},
      {"and", AK_GIVES(a & b)},
      {"or", AK_GIVES(a | b)},
      {"xor", AK_GIVES(a ^ b)},
      {"not", AK_GIVES(~a)},
      {"shl", AK_GIVES(a << (b & 63))},
      {"shr", AK_GIVES(a >> (b & 63))},
      {"bfe", AK_GIVES(a >> (b & 63) & ((Wide{1} << (c & 63)) - 1))},
      {"popc", AK_GIVES(std::popcount(static_cast<std::uint64_t>(a)))},
      {"selp", AK_GIVES(c != 0 ? a : b)},
      {"setp.eq", AK_GIVES(a == b)},
      {"setp.ne", AK_GIVES(a != b)},
      {"setp.lt", AK_GIVES(a < b)},
      {"setp.le", AK_GIVES(a <= b)},
      {"setp.gt", AK_GIVES(a > b)},
      {"setp.ge", AK_GIVES(a >= b)}};
#undef AK_GIVES
  return operations;
}

struct Value {
  std::uint64_t bits = 0;
  bool is_known = false;
  bool follows_size = false;
};

enum class Role { computes, compares, checks_range, clamps, wraps, combines, loads, branches };

struct Step {
  Role role = Role::computes;
  Operation operation = nullptr;
  IntegerType type;  ///< Of the sources.
  int result_bits = 64;
  std::size_t result = 0;  ///< For a branch, its label, whose value is a step's index.
  std::array<std::size_t, 3> sources{};
  std::int64_t offset = 0;  ///< Of a load. For a branch, the predicate's value that takes it.
};

/// The power of two at which `value & mask`, or what it leaves, starts again. 0 for a small one.
std::int64_t period_of(std::uint64_t mask) {
  const int bits = mask % 2 == 1 ? std::countr_one(mask) : std::countr_zero(mask);
  return bits >= 10 && bits < 31 ? std::int64_t{1} << bits : 0;
}

Role role_of(const std::string& name, IntegerType type, const Value& right) {
  const bool has_immediate = right.is_known;
  if (name == "and" && has_immediate && period_of(right.bits) > 0) return Role::wraps;
  if (name == "min" || name == "max") return Role::clamps;
  if (type.bits == 1 && (name == "and" || name == "or")) return Role::combines;
  if (!name.starts_with("setp")) return Role::computes;
  // low <= x && x <= high is compiled to one unsigned comparison of x - low.
  const bool is_ordering = name != "setp.eq" && name != "setp.ne";
  return is_ordering && has_immediate && !type.is_signed ? Role::checks_range : Role::compares;
}

/// One kernel's integer arithmetic. It is run once from top to bottom: a loop gets one turn, and
/// code that a branch skips still gives its comparisons.
class Routine {
 public:
  Routine(const std::string& name, std::uint32_t first_site) : first_site_(first_site) {
    for (const char* special : {"0", "%nctaid.", "%ctaid.", "%ntid.", "%tid."}) {
      for (const char* axis : {"x", "y", "z"}) slot_of(special + std::string(axis));
    }
    start_[slot_of(name + "_param_0")].is_known = true;
  }

  std::uint32_t end_site() const { return first_site_ + 2 * steps_.size(); }

  void add_label(const std::string& label) { start_[slot_of(label)].bits = steps_.size(); }

  void add_statement(Words words) {
    std::string guard = "@1";
    if (words[0][0] == '@') {
      guard = words[0];
      words.erase(words.begin());
    }
    if (words.size() < 2) return;
    const Words parts = split_on(words[0], ".");
    if (parts.empty()) return;
    if (parts[0] == "bra") {
      const bool is_negated = guard[1] == '!';
      steps_.push_back({.role = Role::branches,
                        .result = slot_of(words[1]),
                        .sources = {slot_of(guard.substr(is_negated ? 2 : 1))},
                        .offset = is_negated ? 0 : 1});
    } else if (const auto type = integer_type(parts.back()); type && guard == "@1") {
      if (words[0].starts_with("ld.param")) return add_loads(words, *type);
      add_arithmetic(words, parts, *type);
    }
  }

  void evaluate(const ak::LaunchConfig& config, std::string_view argument,
                std::vector<Comparison>& comparisons) const {
    std::vector<Value> values = values_for(config);
    std::size_t skipped_until = 0;
    for (std::size_t at = 0; at < steps_.size(); ++at) {
      const Step& step = steps_[at];
      const Value& a = values[step.sources[0]];
      const bool is_skipped = at < skipped_until;
      if (step.role == Role::branches) {
        if (!is_skipped && a.is_known && static_cast<std::int64_t>(a.bits & 1) == step.offset) {
          skipped_until = values[step.result].bits;
        }
        continue;
      }
      const Value result =
          step.role == Role::loads ? load(step, a, argument) : compute(step, values);
      if (result.is_known && result.follows_size) {
        observe(step, first_site_ + 2 * at, values, result, comparisons);
      }
      if (!is_skipped || definitions_[step.result] == 1) values[step.result] = result;
    }
  }

 private:
  /// Registers, labels and numbers share one table.
  std::size_t slot_of(const std::string& word) {
    const auto [entry, is_new] = slots_.try_emplace(word, start_.size());
    if (is_new) {
      const bool is_number = word[0] == '-' || std::isdigit(word[0]) != 0;
      start_.push_back({std::strtoull(word.c_str(), nullptr, 0), is_number});
      definitions_.push_back(0);
    }
    return entry->second;
  }

  void add_step(Step step, const std::string& result) {
    step.result = slot_of(result);
    ++definitions_[step.result];
    steps_.push_back(step);
  }

  void add_loads(const Words& words, IntegerType type) {
    const Words address = split_on(words.back(), "+");
    if (address.empty()) return;
    std::int64_t offset = address.size() > 1 ? std::strtoll(address[1].c_str(), nullptr, 10) : 0;
    for (std::size_t i = 1; i + 1 < words.size(); ++i, offset += type.bits / 8) {
      add_step(
          {.role = Role::loads, .type = type, .sources = {slot_of(address[0])}, .offset = offset},
          words[i]);
    }
  }

  void add_arithmetic(const Words& words, const Words& parts, IntegerType type) {
    const auto& operations = integer_operations();
    auto found = operations.find(parts[0]);
    if (found == operations.end() && parts.size() > 2) {
      found = operations.find(parts[0] + '.' + parts[1]);
    }
    const bool packs = parts[0] == "mov" && words.size() != 3;
    if (found == operations.end() || packs || words.size() > 5) return;
    Step step{.operation = found->second, .type = type};
    if (parts[0] == "cvt") {
      const auto result_type = integer_type(parts[parts.size() - 2]);
      if (!result_type) return;
      step.result_bits = result_type->bits;
    }
    for (std::size_t i = 2; i < words.size(); ++i) step.sources[i - 2] = slot_of(words[i]);
    step.role = role_of(found->first, type, start_[step.sources[1]]);
    add_step(step, words[1]);
  }

  std::vector<Value> values_for(const ak::LaunchConfig& config) const {
    const auto& [x, y, z] = config.grid;
    std::vector<Value> values = start_;
    auto special = values.begin() + 3;
    for (const long long value :
         {x, y, z, x - 1, y - 1, z - 1, config.block.x, config.block.y, config.block.z}) {
      *special++ = {static_cast<std::uint64_t>(value), true, true};
    }
    std::fill_n(special, 3, Value{.is_known = true});
    return values;
  }

  static Value load(const Step& step, const Value& address, std::string_view argument) {
    const std::uint64_t at = address.bits + step.offset;
    const std::size_t bytes = step.type.bits / 8;
    if (!address.is_known || at > argument.size() || bytes > argument.size() - at) return {};
    std::uint64_t bits = 0;
    std::memcpy(&bits, argument.data() + at, bytes);
    return {static_cast<std::uint64_t>(step.type.read(bits)), true, true};
  }

  static Value compute(const Step& step, const std::vector<Value>& values) {
    Value result{.is_known = true};
    std::array<Wide, 3> operands{};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Value& source = values[step.sources[i]];
      if (!source.is_known) return {};
      result.follows_size |= source.follows_size;
      const std::int64_t value = i < 2 ? step.type.read(source.bits) : source.bits;
      operands[i] = step.type.is_signed ? Wide{value} : Wide{static_cast<std::uint64_t>(value)};
    }
    result.bits = IntegerType{step.result_bits, step.type.is_signed}.read(
        step.operation(operands[0], operands[1], operands[2], step.type.bits));
    return result;
  }

  static void observe(const Step& step, std::uint32_t site, const std::vector<Value>& values,
                      const Value& result, std::vector<Comparison>& comparisons) {
    if (step.role == Role::computes || step.role == Role::loads) return;
    const IntegerType as_signed{step.type.bits, true};
    const std::int64_t left = as_signed.read(values[step.sources[0]].bits);
    const std::uint64_t operand = values[step.sources[1]].bits;
    const std::int64_t right =
        step.role == Role::wraps ? period_of(operand) - 1 : as_signed.read(operand);
    const auto gap = static_cast<std::int64_t>(Wide{left} - right);
    const bool is_bound = step.role == Role::clamps || step.role == Role::wraps;
    const bool holds = is_bound ? gap > 0 : (result.bits & 1) != 0;
    comparisons.push_back({site, step.role == Role::combines ? 0 : gap, holds});
    if (step.role == Role::checks_range) comparisons.push_back({site + 1, left, false, false});
  }

  std::uint32_t first_site_;
  std::vector<Step> steps_;
  std::map<std::string, std::size_t> slots_;
  std::vector<Value> start_;
  std::vector<int> definitions_;
};

}  // namespace ptx_integers

KernelComparisons::KernelComparisons(std::string_view ptx) {
  using ptx_integers::split_on;
  constexpr std::string_view kSpacing = " \t,(){}[]";
  bool is_in_kernel = false;
  for (const std::string& line : split_lines(ptx)) {
    for (const std::string& statement : split_on(line.substr(0, line.find("//")), ";")) {
      const std::vector<std::string> words = split_on(statement, kSpacing);
      if (words.empty()) continue;
      if (const auto entry = std::ranges::find(words, ".entry"); entry < words.end() - 1) {
        routine_of_[entry[1]] = routines_.size();
        routines_.emplace_back(entry[1], routines_.empty() ? 0 : routines_.back().end_site());
        is_in_kernel = true;
      } else if (std::ranges::count(words, ".func") > 0) {
        is_in_kernel = false;
      } else if (is_in_kernel && words[0].ends_with(':')) {
        routines_.back().add_label(words[0].substr(0, words[0].size() - 1));
      } else if (is_in_kernel && words[0][0] != '.') {
        routines_.back().add_statement(words);
      }
      if (!words[0].starts_with("setp.") && !words[0].starts_with("min.") &&
          !words[0].starts_with("max.")) {
        continue;
      }
      branches_on_values_ |= words[0][0] == 's' && words[0].find('f', 5) != std::string::npos;
      const std::string& last = words.back();
      if (last.starts_with("0f")) {
        const auto bits = static_cast<std::uint32_t>(std::strtoul(last.c_str() + 2, nullptr, 16));
        if (std::isnormal(std::bit_cast<float>(bits))) floats_.insert(std::bit_cast<float>(bits));
      } else if (std::isdigit(last[0]) != 0) {
        integers_.insert(std::strtoll(last.c_str(), nullptr, 0));
      }
    }
  }
}

KernelComparisons::~KernelComparisons() = default;

void KernelComparisons::evaluate(const std::string& kernel, const ak::LaunchConfig& config,
                                 std::string_view argument,
                                 std::vector<Comparison>& comparisons) const {
  const auto found = routine_of_.find(kernel);
  if (found != routine_of_.end()) routines_[found->second].evaluate(config, argument, comparisons);
}

}  // namespace autokernel
