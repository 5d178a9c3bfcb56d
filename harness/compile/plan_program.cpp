// Translates the PTX of a plan into the steps of plan_machine.hpp. Calls are inlined.
// https://docs.nvidia.com/cuda/parallel-thread-execution/#instruction-set
#include "autokernel/compile/plan_program.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "autokernel/compile/compiler.hpp"
#include "autokernel/compile/ptx.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

using ak::PlanOp;
using Register = std::uint32_t;

constexpr std::size_t kLongestPlanProgram = 1 << 17;
constexpr std::size_t kMostPlanMemoryBytes = 1 << 17;
constexpr int kDeepestPlanCall = 16;
constexpr ak::PlanType kPlanWord{'u', 64};

[[noreturn]] void refuse_in_plan(std::string_view what) {
  throw Rejection(Outcome::violation,
                  "The plan uses `{}`. It runs on the host, so it may only do integer, float and "
                  "double arithmetic on its arguments, small local arrays and constant tables, "
                  "without recursion.",
                  shorten(single_line(what), 80));
}

/// Such as "s32". Unset for any other word, and for halves and packed types.
std::optional<ak::PlanType> ptx_type(std::string_view word) {
  if (word == "pred") return ak::PlanType{'u', 1};
  if (word.size() < 2 || word == "f16" || word.find_first_of("subf") != 0) return std::nullopt;
  for (const std::uint8_t bits : {8, 16, 32, 64}) {
    if (word.substr(1) != std::to_string(bits)) continue;
    return ak::PlanType{word[0] == 'b' ? 'u' : word[0], bits};
  }
  return std::nullopt;
}

std::uint64_t ptx_number(std::string_view word) {
  // A float is written as its bits, in hexadecimal after 0f or 0d.
  const bool is_float = word.starts_with('0') && word.find_first_of("fFdD") == 1;
  const std::string digits(word.substr(is_float ? 2 : 0));
  char* end = nullptr;
  const std::uint64_t value = std::strtoull(digits.c_str(), &end, is_float ? 16 : 0);
  if (*end != '\0' && *end != 'U') refuse_in_plan(word);
  return value;
}

/// A word such as "ld.global.v2.u32", taken apart.
struct PtxOpcode {
  explicit PtxOpcode(std::string_view word) {
    // These say where memory is or how exact a result must be, which is all one here.
    static const std::set<std::string_view> ignored = {
        "param", "global", "local", "const", "to",  "nc",   "volatile", "uni",
        "idx",   "v2",     "v4",    "wrap",  "ftz", "full", "approx",   "param::func"};
    static const std::map<std::string_view, int> modes = {
        {"lt", ak::kLess},
        {"lo", ak::kLess},
        {"le", ak::kLess | ak::kEqual},
        {"eq", ak::kEqual},
        {"ne", ak::kLess | ak::kGreater},
        {"ge", ak::kGreater | ak::kEqual},
        {"gt", ak::kGreater},
        {"num", ak::kLess | ak::kEqual | ak::kGreater},
        {"nan", ak::kUnordered},
        {"rn", ak::kNearest},
        {"rz", ak::kTowardZero},
        {"rm", ak::kDown},
        {"rp", ak::kUp}};
    const std::vector<std::string> parts = split_lines(replace_all(word, ".", "\n"));
    name = parts.at(0);
    for (std::size_t i = 1; i < parts.size(); ++i) {
      const std::string& part = parts[i];
      const auto stem = modes.find(std::string_view(part).substr(0, 2));
      if (const auto type = ptx_type(part)) {
        types.push_back(*type);
      } else if (modes.contains(part)) {
        mode = modes.at(part);
      } else if (stem != modes.end() && (part.substr(2) == "u" || part.substr(2) == "i")) {
        // Such as "ltu", which NaN satisfies too, and "rzi", which rounds to an integer.
        mode = stem->second | (part[2] == 'u' ? ak::kUnordered : 0);
        if (part[2] == 'i') name += ".i";
      } else if (!ignored.contains(part)) {
        name += '.' + part;
      }
    }
  }

  std::string name;  ///< With the parts that make it another operation, such as "mul.hi".
  std::vector<ak::PlanType> types;
  std::uint8_t mode = 0;
};

const std::map<std::string_view, PlanOp>& plan_operations() {
  using enum ak::PlanOp;
  // clang-format off
  static const std::map<std::string_view, PlanOp> operations = {
      {"ld", load}, {"st", store}, {"selp", select}, {"setp", compare}, {"mov", convert},
      {"cvta", convert}, {"cvt", convert}, {"cvt.sat", convert}, {"cvt.i", round}, {"add", add},
      {"sub", sub}, {"mul", mul}, {"mul.wide", mul}, {"mul.hi", mad_high}, {"mad", mad},
      {"mad.wide", mad}, {"mad.hi", mad_high}, {"fma", mad}, {"div", div}, {"rem", rem},
      {"min", min}, {"max", max}, {"abs", abs}, {"neg", neg}, {"and", bit_and}, {"or", bit_or},
      {"xor", bit_xor}, {"not", bit_not}, {"shl", shl}, {"shr", shr}, {"shf.l", shf_left},
      {"shf.r", shf_right}, {"popc", popc}, {"clz", clz}, {"brev", brev}, {"bfind", bfind},
      {"bfind.shiftamt", bfind}, {"bfe", bfe}, {"bfi", bfi}, {"prmt", prmt},
      {"copysign", copysign}, {"rcp", rcp}, {"sqrt", sqrt}, {"rsqrt", rsqrt}, {"ex2", ex2},
      {"lg2", lg2}};
  // clang-format on
  return operations;
}

class PlanReader {
 public:
  explicit PlanReader(std::string_view ptx) : words_(split_ptx(ptx, ".:-")) {
    std::erase_if(words_, [](std::string_view word) { return word == "," || word[0] == '"'; });
    program_.memory.resize(ak::kPlanRequestAddress);
    constant(0);  // Register 0, which stands for every operand that a step lacks.
    index_module();
    inline_function(kPlanKernel, {}, 0);
  }

  ak::PlanProgram program() && { return std::move(program_); }

 private:
  /// One inlined copy of a function.
  struct Scope {
    std::map<std::string_view, Register> names;
    std::set<std::string_view> families;  ///< Of numbered registers, such as "%r".
    Register end;
    int depth;
  };

  std::string_view peek() const {
    if (at_ >= words_.size()) refuse_in_plan("unfinished PTX");
    return words_[at_];
  }

  std::string_view take() {
    peek();
    return words_[at_++];
  }

  bool skip(std::string_view word) { return peek() == word && !take().empty(); }

  void skip_past(std::string_view word) {
    while (take() != word) continue;
  }

  Register new_register(std::uint64_t value = 0) {
    program_.registers.push_back(value);
    return program_.registers.size() - 1;
  }

  Register constant(std::uint64_t value) {
    if (!constants_.contains(value)) constants_[value] = new_register(value);
    return constants_[value];
  }

  /// Under the guard of the instruction that is being read.
  void emit(PlanOp op, ak::PlanType to, ak::PlanType from, std::vector<Register> operands,
            std::uint8_t mode = 0) {
    if (program_.steps.size() >= kLongestPlanProgram) refuse_in_plan("too many instructions");
    operands.resize(5);
    program_.steps.push_back({op, mode, to, from, guard_, skip_if_, operands[0], operands[1],
                              operands[2], operands[3], operands[4]});
  }

  void jump(Register label, Register offset = 0) {
    emit(PlanOp::jump, kPlanWord, kPlanWord, {0, label, offset});
  }

  /// Notes where each function's body and each table is declared.
  void index_module() {
    for (int depth = 0; at_ < words_.size();) {
      const std::string_view word = take();
      depth += (word == "{") - (word == "}");
      const bool is_function = word == ".entry" || word == ".func";
      if (depth != 0 || !(is_function || word == ".const" || word == ".global")) continue;
      const std::size_t start = at_;
      if (skip("(")) skip_past(")");
      while (peek().find_first_of(".0123456789") == 0) take();
      const std::string_view name = take();
      while (peek() != "{" && peek() != ";") take();
      if (!is_function) table_starts_[name] = start;
      if (is_function && peek() == "{") function_starts_[name] = start;
    }
  }

  /// Reads such as ".align 4 .b8 name[16] = {1, 2}", and gives it memory.
  std::pair<std::string_view, Register> declare_variable() {
    const std::uint64_t alignment = skip(".align") ? ptx_number(take()) : 8;
    const std::string_view type_name = take();
    const auto type = ptx_type(type_name.substr(1));
    const std::string_view name = take();
    std::uint64_t count = 1;
    for (; skip("["); skip_past("]")) count *= ptx_number(peek());
    if (!type || alignment - 1 >= 256 || count > kMostPlanMemoryBytes) refuse_in_plan(name);
    std::vector<unsigned char>& memory = program_.memory;
    const std::size_t address = (memory.size() + alignment - 1) / alignment * alignment;
    const std::size_t bytes = type->bits / 8;
    memory.resize(address + count * bytes);
    if (memory.size() > kMostPlanMemoryBytes) refuse_in_plan(name);
    if (skip("=")) {
      skip("{");
      for (std::size_t i = 0; i < count && peek() != "}"; ++i) {
        const std::uint64_t value = ptx_number(take());
        std::memcpy(memory.data() + address + i * bytes, &value, bytes);
      }
    }
    return {name, constant(address)};
  }

  /// Also before it is placed. One that never is leads out of the program.
  Register label(Scope& scope, std::string_view name) {
    if (!scope.names.contains(name)) scope.names[name] = new_register(kLongestPlanProgram + 1);
    return scope.names[name];
  }

  Register operand(Scope& scope) {
    const std::string_view word = take();
    if (const auto known = scope.names.find(word); known != scope.names.end()) return known->second;
    if (word.find_first_of("-0123456789") == 0) return constant(ptx_number(word));
    if (word == "_" || scope.families.contains(word.substr(0, word.find_first_of("0123456789")))) {
      return scope.names[word] = new_register();
    }
    if (!table_starts_.contains(word)) refuse_in_plan(word);
    if (!tables_.contains(word)) {
      const std::size_t resume = std::exchange(at_, table_starts_[word]);
      tables_.insert(declare_variable());
      at_ = resume;
    }
    return tables_[word];
  }

  /// One operand, or those between the brackets.
  std::vector<Register> operands(Scope& scope, std::string_view open, std::string_view close) {
    if (!skip(open)) return {operand(scope)};
    std::vector<Register> list;
    while (!skip(close)) list.push_back(operand(scope));
    return list;
  }

  /// `arguments` are the addresses of the caller's results and parameters, which the callee shares.
  void inline_function(std::string_view name, const std::vector<Register>& arguments, int depth) {
    if (!function_starts_.contains(name) || depth > kDeepestPlanCall) refuse_in_plan(name);
    const std::size_t resume = std::exchange(at_, function_starts_[name]);
    Scope scope{.end = new_register(), .depth = depth};
    for (std::size_t count = 0; !skip("{");) {
      if (take() != ".param") continue;
      const auto [parameter, address] = declare_variable();
      scope.names[parameter] = count < arguments.size() ? arguments[count++] : address;
    }
    for (int open = 1; open > 0;) {
      const std::string_view word = take();
      open += (word == "{") - (word == "}");
      if (word != "{" && word != "}") read_statement(scope, word);
    }
    program_.registers[scope.end] = program_.steps.size();
    at_ = resume;
  }

  void read_statement(Scope& scope, std::string_view word) {
    guard_ = 0;
    skip_if_ = true;
    if (word.ends_with(':')) {
      const Register placed = label(scope, word.substr(0, word.size() - 1));
      const bool is_table = skip(".branchtargets");
      const Register after = is_table ? new_register() : placed;
      if (is_table) jump(after);
      program_.registers[placed] = program_.steps.size();
      while (is_table && !skip(";")) jump(label(scope, take()));
      program_.registers[after] = program_.steps.size();
      return;
    }
    if (word == ".reg") {
      for (take(); peek() != ";";) {
        const std::string_view name = take();
        if (!skip("<")) {
          scope.names[name] = new_register();
        } else {
          scope.families.insert(name);
          skip_past(">");
        }
      }
    } else if (word == ".local" || word == ".param") {
      const auto [name, address] = declare_variable();
      scope.names[name] = address;
    } else if (word != ".pragma") {
      if (word == "@") {
        skip_if_ = skip("!");
        guard_ = operand(scope);
        word = take();
      }
      read_instruction(scope, word);
    }
    if (!skip(";")) refuse_in_plan(word);
  }

  void read_instruction(Scope& scope, std::string_view word) {
    const PtxOpcode opcode(word);
    const std::string& name = opcode.name;
    if (name == "ret" || (name == "exit" && scope.depth == 0)) return jump(scope.end);
    if (name == "trap") return jump(constant(kLongestPlanProgram + 1));
    if (name == "bra" || name == "brx") {
      const Register index = name == "brx" ? operand(scope) : 0;
      return jump(label(scope, take()), index);
    }
    if (name == "call" && guard_ == 0) {
      std::vector<Register> arguments;
      if (peek() == "(") arguments = operands(scope, "(", ")");
      const std::string_view callee = take();
      if (peek() == "(") {
        for (const Register address : operands(scope, "(", ")")) arguments.push_back(address);
      }
      return inline_function(callee, arguments, scope.depth + 1);
    }
    if (!plan_operations().contains(name) || opcode.types.empty()) refuse_in_plan(word);
    const PlanOp op = plan_operations().at(name);
    if (op == PlanOp::load || op == PlanOp::store) return read_access(scope, op, opcode.types[0]);
    if (name == "mov") return read_move(scope, opcode.types[0].bits);

    ak::PlanType to = opcode.types.front();
    ak::PlanType from = opcode.types.back();
    if (op == PlanOp::select) to = from = kPlanWord;
    if (op == PlanOp::compare) to = {'u', 1};
    if (name.ends_with(".wide")) to.bits = 2 * std::min<int>(to.bits, 32);
    std::vector<Register> list;
    while (peek() != ";") list.push_back(operand(scope));
    if (list.empty()) refuse_in_plan(word);
    emit(op, to, from, list, opcode.mode);
    if (name == "cvt.sat") {
      if (to.kind != 'f' || to.bits != 32) refuse_in_plan(word);
      emit(PlanOp::max, to, to, {list[0], list[0], 0});
      emit(PlanOp::min, to, to, {list[0], list[0], constant(ptx_number("0f3F800000"))});
    } else if (name == "bfind.shiftamt") {
      // Counts from the top, and keeps the -1 that stands for no bit.
      constexpr ak::PlanType kIndex{'u', 32};
      const Register flipped = new_register(), is_none = new_register();
      emit(PlanOp::sub, kIndex, kIndex, {flipped, constant(from.bits - 1), list[0]});
      emit(PlanOp::shr, kIndex, kIndex, {is_none, list[0], constant(31)});
      emit(PlanOp::select, kIndex, kIndex, {list[0], list[0], flipped, is_none});
    }
  }

  void read_access(Scope& scope, PlanOp op, ak::PlanType type) {
    std::vector<Register> values;
    if (op == PlanOp::load) values = operands(scope, "{", "}");
    skip("[");
    Register base = operand(scope);
    std::uint64_t offset = skip("+") ? ptx_number(take()) : 0;
    skip("]");
    if (op == PlanOp::store) values = operands(scope, "{", "}");
    if (op == PlanOp::load && values.size() > 1 && std::ranges::count(values, base) != 0) {
      const Register overwritten = std::exchange(base, new_register());
      emit(PlanOp::convert, kPlanWord, kPlanWord, {base, overwritten});
    }
    for (const Register value : values) {
      emit(op, type, type, {value, base, constant(offset), value});
      offset += type.bits / 8;
    }
  }

  /// It may pack several registers into one, or unpack one.
  void read_move(Scope& scope, std::size_t bits) {
    const std::vector<Register> to = operands(scope, "{", "}");
    const std::vector<Register> from = operands(scope, "{", "}");
    if (std::min(to.size(), from.size()) != 1) refuse_in_plan("mov");
    const std::size_t parts = std::max(to.size(), from.size());
    for (std::size_t i = 0; i < parts; ++i) {
      const Register first = constant(i * bits / parts), length = constant(bits / parts);
      if (from.size() == 1) {
        emit(PlanOp::bfe, kPlanWord, kPlanWord, {to[i], from[0], first, length});
      } else {
        emit(PlanOp::bfi, kPlanWord, kPlanWord, {to[0], from[i], to[0], first, length});
      }
    }
  }

  std::vector<std::string_view> words_;
  std::size_t at_ = 0;
  Register guard_ = 0;
  bool skip_if_ = true;
  std::map<std::string_view, std::size_t> function_starts_, table_starts_;
  std::map<std::string_view, Register> tables_;
  std::map<std::uint64_t, Register> constants_;
  ak::PlanProgram program_;
};

}  // namespace

ak::PlanProgram read_plan_program(std::string_view ptx) {
  return PlanReader(ptx).program();
}

ak::Plan evaluate_plan(const ak::PlanProgram& program, const ak::Gpu& gpu,
                       std::string_view problem_bytes) {
  if (const auto plan = ak::run_plan(program, gpu, problem_bytes)) return *plan;
  throw Rejection(
      Outcome::violation,
      "The plan trapped, used memory that is not its own, or took over {} instructions.",
      ak::kMostPlanSteps);
}

}  // namespace autokernel
