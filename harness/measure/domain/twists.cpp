#include "twists.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "../findings.hpp"

namespace autokernel {
namespace {

constexpr int kConfirmations = 2;
constexpr unsigned kWrongRowsOneIn = 50;
constexpr int kOutlierOneIn = 256;

/// Ill conditioning spoils a few rows anywhere. A fault spoils many, or those at an edge.
bool has_telling_errors(const ak::Findings& findings) {
  constexpr int kEdgeThousandths = 20;
  const bool is_at_an_edge =
      std::min(findings.first_wrong_from_end, findings.last_wrong) <= kEdgeThousandths;
  return findings.unwritten > 0 || findings.not_finite > 0 ||
         findings.rows_wrong > (is_at_an_edge ? 0 : findings.rows_checked / kWrongRowsOneIn);
}

/// A reference that overflows, or divides by zero, finds an infinite error in any output.
bool can_reference_judge(const Workload& workload, Trial trial) {
  trial.stale_outputs = true;
  return std::ranges::none_of(workload.observe({.count = 1}, trial).findings.worst_error_bits,
                              [](int bits) { return std::isinf(std::bit_cast<float>(bits)); });
}

}  // namespace

TwistDeck::TwistDeck(const Target& target, const std::set<float>& thresholds, std::uint64_t seed)
    : fields_(target.size_fields.size()), dice_(seed) {
  using enum ak::TwistKind;
  std::uint64_t all_floats = 0;
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    const TensorInfo& info = target.tensors[i];
    const std::uint64_t tensor = 1ULL << i;
    if (info.is_output() || !info.scales) continue;
    if (!info.dtype.is_float) {
      cards_.push_back({tensor, {set, 0}});
      continue;
    }
    all_floats |= tensor;
    for (const float value : {0.0F, 1.0F}) add({tensor, {set, value}});
    for (const float sign : {1.0F, -1.0F}) cards_.push_back({tensor, {give_sign, sign}});
    // Powers of two, so that no value is rounded.
    const int least = static_cast<int>(std::lround(std::log2(info.scales->first)));
    const int most = static_cast<int>(std::lround(std::log2(info.scales->second)));
    for (const int exponent : std::set{least, least / 2, most / 2, most}) {
      if (exponent != 0) add({tensor, {scale, std::ldexp(1.0F, exponent)}});
    }
    cards_.push_back({tensor, {scale, std::ldexp(1.0F, most / 2), 1, kOutlierOneIn}});
    extremes_.insert(extremes_.end(), {{tensor, {set, 0}},
                                       {tensor, {give_sign, -1}},
                                       {tensor, {scale, std::ldexp(1.0F, least)}},
                                       {tensor, {scale, std::ldexp(1.0F, most)}}});
    std::set<int> near_thresholds;
    for (const float threshold : thresholds) near_thresholds.insert(std::ilogb(threshold));
    for (const int exponent : near_thresholds) {
      if (exponent < least || exponent > most || std::abs(exponent) < 2) continue;
      cards_.push_back({tensor, {scale, std::ldexp(1.0F, exponent)}});
    }
  }
  if (std::popcount(all_floats) > 1) {
    add({all_floats, {set, 0}});
    for (const float sign : {1.0F, -1.0F}) cards_.push_back({all_floats, {give_sign, sign}});
  }
}

/// On the whole tensor, and on half of its runs.
void TwistDeck::add(Twist twist) {
  cards_.push_back(twist);
  twist.change.run_elements = 0;
  twist.change.one_in = 2;
  cards_.push_back(twist);
}

std::vector<Twist> TwistDeck::deal(const Case& size, int count) {
  // Single values, groups such as share a scale, or rows, whose length is likely some field.
  std::vector<long long> runs = {1, 8, 32, 128, 256};
  std::copy_if(size.fields.values, size.fields.values + fields_, std::back_inserter(runs),
               [](long long value) { return value > 1; });
  std::vector<Twist> hand;
  if (count >= std::ssize(extremes_)) hand = extremes_;
  while (std::ssize(hand) < count && !cards_.empty()) {
    if (dealt_ % cards_.size() == 0) std::shuffle(cards_.begin(), cards_.end(), dice_);
    ak::ValueChange& change = hand.emplace_back(cards_[dealt_++ % cards_.size()]).change;
    if (change.run_elements == 0) change.run_elements = pick(dice_, runs);
  }
  return hand;
}

std::string describe_twist(const Twist& twist, const Target& target) {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    if ((twist.tensors >> i & 1) != 0) names.push_back(target.tensors[i].name);
  }
  const ak::ValueChange& change = twist.change;
  const std::string what =
      change.kind == ak::TwistKind::set     ? fmt::format("set to {:g}", change.value)
      : change.kind == ak::TwistKind::scale ? fmt::format("times {:.1g}", change.value)
      : change.value > 0                    ? "made positive"
                                            : "made negative";
  return fmt::format("{} of {} {}", change.one_in > 1 ? "part" : "all", fmt::join(names, " and "),
                     what);
}

void run_twisted(const Workload& workload, const Workload::Calls& calls, const Trial& trial,
                 const Target& target) {
  Trial attempt = trial;
  for (int repeat = 0;; ++repeat) {
    const ak::Findings findings = workload.observe(calls, attempt).findings;
    require_clean_memory(findings);
    if (!has_telling_errors(findings) || !can_reference_judge(workload, attempt)) return;
    if (repeat == kConfirmations) judge_findings(findings, target);
    attempt.seed = derive_seed(attempt.seed, "again");
  }
}

}  // namespace autokernel
