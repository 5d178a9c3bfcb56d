#pragma once

// Runs a kernel's plan on the host, from its PTX. The harness and an export both use this file, so
// they get the same plan. A program can touch nothing but its own registers and memory.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

#include "plan.hpp"

namespace ak {

// clang-format off
enum class PlanOp : std::uint8_t {
  jump, load, store, select, compare, convert, round,
  add, sub, mul, mad, div, min, max, abs, neg,
  mad_high, rem, bit_and, bit_or, bit_xor, bit_not, shl, shr, shf_left, shf_right,
  popc, clz, brev, bfind, bfe, bfi, prmt,
  copysign, rcp, sqrt, rsqrt, ex2, lg2
};
// clang-format on

enum PlanRelation : std::uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
enum PlanRounding : std::uint8_t { kNearest, kTowardZero, kDown, kUp };

struct PlanType {
  char kind;  // 's', 'u' or 'f'
  std::uint8_t bits;
};

// Operands are indices of registers. Constants and labels are registers that start with a value.
struct PlanStep {
  PlanOp op;
  std::uint8_t mode;  // The relations that a comparison accepts, or else a rounding.
  PlanType to, from;
  std::uint32_t guard;
  bool skip_if;
  std::uint32_t result, a, b, c, d;
};

struct PlanProgram {
  std::vector<PlanStep> steps;
  std::vector<std::uint64_t> registers;
  std::vector<unsigned char> memory;  // One space for parameters, locals, tables and the plan.
};

constexpr std::uint64_t kPlanAddress = 256;
constexpr std::uint64_t kPlanRequestAddress = (kPlanAddress + sizeof(Plan) + 255) / 256 * 256;
constexpr int kMostPlanSteps = 1 << 22;

namespace plan_machine {

using Word = std::uint64_t;

inline Word low_bits(Word value, Word count) {
  return count >= 64 ? value : value & ((Word{1} << count) - 1);
}

inline Word extend(Word value, PlanType type) {
  const int spare = 64 - type.bits;
  return type.kind == 's' ? static_cast<std::int64_t>(value << spare) >> spare
                          : value << spare >> spare;
}

inline double to_real(Word value, PlanType type) {
  if (type.kind == 's') return static_cast<double>(static_cast<std::int64_t>(extend(value, type)));
  if (type.kind == 'u') return static_cast<double>(extend(value, type));
  return type.bits == 32 ? std::bit_cast<float>(static_cast<std::uint32_t>(value))
                         : std::bit_cast<double>(value);
}

// An integer saturates, as on the GPU.
inline Word from_real(double value, PlanType type, int rounding) {
  if (type.kind != 'f') {
    const int bits = type.bits - (type.kind == 's');
    const double limit = std::ldexp(1.0, bits);
    if (value >= limit) return low_bits(~Word{0}, bits);
    if (value >= 0) return static_cast<Word>(value);
    return value < 0 && type.kind == 's' ? -static_cast<Word>(std::min(-value, limit)) : 0;
  }
  if (type.bits == 64) return std::bit_cast<Word>(value);
  auto near = static_cast<float>(value);
  if (rounding == kTowardZero) rounding = value < 0 ? kUp : kDown;
  if (rounding == kDown && near > value) near = std::nextafter(near, -INFINITY);
  if (rounding == kUp && near < value) near = std::nextafter(near, INFINITY);
  return std::bit_cast<std::uint32_t>(near);
}

template <typename T>
bool compare(T a, T b, int relations) {
  return relations & (a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered);
}

inline double real_result(const PlanStep& step, double a, double b, double c) {
  // clang-format off
  switch (step.op) {
    case PlanOp::compare: return compare(a, b, step.mode);
    case PlanOp::round:
      if (step.mode == kNearest) return std::nearbyint(a);
      return step.mode == kDown ? std::floor(a) : step.mode == kUp ? std::ceil(a) : std::trunc(a);
    case PlanOp::add: return a + b;
    case PlanOp::sub: return a - b;
    case PlanOp::mul: return a * b;
    case PlanOp::mad: return std::fma(a, b, c);
    case PlanOp::div: return a / b;
    case PlanOp::min: return std::fmin(a, b);
    case PlanOp::max: return std::fmax(a, b);
    case PlanOp::abs: return std::fabs(a);
    case PlanOp::neg: return -a;
    case PlanOp::copysign: return std::copysign(b, a);
    case PlanOp::rcp: return 1 / a;
    case PlanOp::sqrt: return std::sqrt(a);
    case PlanOp::rsqrt: return 1 / std::sqrt(a);
    case PlanOp::ex2: return std::exp2(a);
    case PlanOp::lg2: return std::log2(a);
    default: return a;
  }
  // clang-format on
}

inline Word reversed(Word value, int bits) {
  Word result = 0;
  for (int i = 0; i < bits; ++i) result = result << 1 | (value >> i & 1);
  return result;
}

inline Word permuted(Word bytes, Word selectors) {
  Word result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const Word byte = bytes >> (selectors & 7) * 8 & 0xFF;
    result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << i * 8;
  }
  return result;
}

inline Word integer_result(const PlanStep& step, Word raw_a, Word raw_b, Word c, Word d) {
  const int bits = step.from.bits;
  const Word a = extend(raw_a, step.from), b = extend(raw_b, step.from);
  // Wide enough that neither sign nor overflow needs a case of its own.
  const auto number = [&step](Word value) -> __int128 {
    if (step.from.kind == 's') return static_cast<std::int64_t>(value);
    return value;
  };
  const __int128 x = number(a), y = number(b);
  const Word shift = std::min<Word>(low_bits(raw_b, 32), 64);
  // clang-format off
  switch (step.op) {
    case PlanOp::select: return c & 1 ? a : b;
    case PlanOp::compare: return compare(x, y, step.mode);
    case PlanOp::add: return a + b;
    case PlanOp::sub: return a - b;
    case PlanOp::mul: case PlanOp::mad: return a * b + c;
    case PlanOp::mad_high: return (static_cast<unsigned __int128>(x) * y >> bits) + c;
    case PlanOp::div: return y == 0 ? -1 : x / y;
    case PlanOp::rem: return y == 0 ? -1 : x % y;
    case PlanOp::min: return x < y ? a : b;
    case PlanOp::max: return x < y ? b : a;
    case PlanOp::abs: return x < 0 ? -a : a;
    case PlanOp::neg: return -a;
    case PlanOp::bit_and: return a & b;
    case PlanOp::bit_or: return a | b;
    case PlanOp::bit_xor: return a ^ b;
    case PlanOp::bit_not: return ~a;
    case PlanOp::shl: return static_cast<unsigned __int128>(a) << shift;
    case PlanOp::shr: return x >> shift;
    case PlanOp::shf_left: return (b << 32 | a) << (c & 31) >> 32;
    case PlanOp::shf_right: return (b << 32 | a) >> (c & 31);
    case PlanOp::popc: return std::popcount(a);
    case PlanOp::clz: return bits - std::bit_width(a);
    case PlanOp::brev: return reversed(a, bits);
    case PlanOp::bfind: return std::bit_width(x < 0 ? ~a : a) - Word{1};
    case PlanOp::bfe: {
      const auto length = static_cast<std::uint8_t>(std::min<Word>(c & 0xFF, 64));
      return length == 0 ? 0 : extend(x >> std::min<Word>(b & 0xFF, 64), {step.from.kind, length});
    }
    case PlanOp::bfi:
      c &= 0xFF;
      if (c >= 64) return b;
      return b ^ low_bits(a ^ b >> c, d & 0xFF) << c;
    case PlanOp::prmt: return permuted(b << 32 | a, c);
    default: return a;
  }
  // clang-format on
}

}  // namespace plan_machine

// Unset if the program traps, leaves its memory or takes more than kMostPlanSteps.
inline std::optional<Plan> run_plan(const PlanProgram& program, const Gpu& gpu,
                                    std::string_view problem) {
  using namespace plan_machine;
  std::vector<Word> r = program.registers;
  std::vector<unsigned char> memory = program.memory;
  const struct {
    Word result;
    Gpu gpu;
  } request{kPlanAddress, gpu};
  if (memory.size() < kPlanRequestAddress + sizeof request + problem.size()) return std::nullopt;
  std::memcpy(&memory[kPlanRequestAddress], &request, sizeof request);
  std::copy(problem.begin(), problem.end(), memory.begin() + kPlanRequestAddress + sizeof request);

  Word next = 0;
  for (int count = 0; next < program.steps.size() && count < kMostPlanSteps; ++count) {
    const PlanStep& step = program.steps[next++];
    if ((r[step.guard] & 1) == step.skip_if) continue;
    const Word a = r[step.a], b = r[step.b], c = r[step.c];
    Word value = 0;
    if (step.op == PlanOp::jump) {
      next = a + low_bits(b, 32);
      continue;
    } else if (step.op == PlanOp::load || step.op == PlanOp::store) {
      const Word address = a + b, bytes = step.to.bits / 8;
      if (address < kPlanAddress || address > memory.size() - bytes) return std::nullopt;
      if (step.op == PlanOp::store) {
        std::memcpy(&memory[address], &c, bytes);
        continue;
      }
      std::memcpy(&value, &memory[address], bytes);
    } else if (step.from.kind == 'f' || step.to.kind == 'f') {
      const auto real = [&step](Word bits) { return to_real(bits, step.from); };
      const int rounding = step.op == PlanOp::round ? 0 : step.mode;
      value = from_real(real_result(step, real(a), real(b), real(c)), step.to, rounding);
    } else {
      value = integer_result(step, a, b, c, r[step.d]);
    }
    r[step.result] = extend(value, step.to);
  }
  if (next != program.steps.size()) return std::nullopt;
  Plan plan;
  std::memcpy(static_cast<void*>(&plan), &memory[kPlanAddress], sizeof plan);
  return plan;
}

}  // namespace ak
