// Verdicts and machines as text. These keys are stored in run folders: add, but never rename.
#include <algorithm>
#include <array>
#include <set>

#include "autokernel/core/machine.hpp"
#include "autokernel/core/profile.hpp"
#include "autokernel/core/study.hpp"
#include "autokernel/core/verdict.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/json.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::array<std::string_view, 9> kOutcomeNames = {
    "passed",    "not_faster", "unconfirmed", "duplicate", "compile_error",
    "violation", "incorrect",  "crashed",     "timeout"};

/// Older records lack these. Any other key that is missing is damage.
bool may_be_missing(std::string_view key) {
  static const std::set<std::string_view> keys = {
      "candidate_us", "parent_us",   "share_of_limit", "calls_per_sample",
      "launches",     "worst_error", "export_check",   "is_error_of_allowance",
      "weight",       "unchecked",   "has_gaps"};
  return keys.contains(key);
}

}  // namespace

std::string_view to_string(Outcome outcome) {
  return kOutcomeNames.at(static_cast<std::size_t>(outcome));
}

void to_json(nlohmann::json& json, Outcome outcome) {
  json = to_string(outcome);
}

void from_json(const nlohmann::json& json, Outcome& outcome) {
  const auto name = json.get<std::string>();
  const auto* found = std::ranges::find(kOutcomeNames, name);
  if (found == kOutcomeNames.end()) {
    throw Error("'{}' is not an outcome that this version knows. Use a newer autokernel.",
                single_line(name));
  }
  outcome = static_cast<Outcome>(found - kOutcomeNames.begin());
}

// As nlohmann's own macro, but not inline, so that the headers need not include its long one.
#define AK_READ_KEY(key) \
  if (nlohmann_json_j.contains(#key) || !may_be_missing(#key)) NLOHMANN_JSON_FROM(key)
// NOLINTBEGIN(bugprone-macro-parentheses)
#define AK_RECORD(Type, ...)                                                     \
  void to_json(nlohmann::json& nlohmann_json_j, const Type& nlohmann_json_t) {   \
    NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__)                           \
  }                                                                              \
  void from_json(const nlohmann::json& nlohmann_json_j, Type& nlohmann_json_t) { \
    NLOHMANN_JSON_PASTE(AK_READ_KEY, __VA_ARGS__)                                \
  }
// NOLINTEND(bugprone-macro-parentheses)

AK_RECORD(LaunchShape, kernel, blocks, threads, resident_blocks)
AK_RECORD(SizeTiming, name, scored, operations, bytes, candidate_us, parent_us, log_speedups,
          calls_per_sample, share_of_limit, launches, weight)
AK_RECORD(Verdict, outcome, reason, compiler_log, code_hash, harness_hash, worst_error, runs,
          seconds, export_check, is_error_of_allowance, unchecked, has_gaps)
AK_RECORD(Machine, is_cpu, name, capability, multiprocessors, shared_bytes_per_block,
          shared_bytes_per_multiprocessor, l2_bytes, memory_bytes, clock_hz,
          memory_bytes_per_second, driver, nvrtc, harness_hash)
AK_RECORD(LaunchProfile, size, kernel, figures, stalls)
AK_RECORD(Profile, launches, failure)
AK_RECORD(Inspection, verdict, sass, why_no_sass)
AK_RECORD(Spread, least, median, most)
AK_RECORD(TimelinePoint, name, warps, at_us, phase_us)
AK_RECORD(LaunchTimeline, kernel, blocks, block_step, gap_us, multiprocessors,
          multiprocessor_blocks, multiprocessor_end_us, points)
AK_RECORD(Timeline, size, timer_step_us, overhead_us, launches)
AK_RECORD(Study, verdict, timelines)

// Its limits are stored flat.
void to_json(nlohmann::json& json, const TimedRun& run) {
  json = {{"sizes", run.sizes},
          {"speedup", run.speedup},
          {"conditions", run.conditions},
          {"limit_bytes_per_second", run.limits.bytes_per_second},
          {"limit_operations_per_second", run.limits.operations_per_second}};
}

void from_json(const nlohmann::json& json, TimedRun& run) {
  run = {.sizes = json.at("sizes"),
         .speedup = json.value("speedup", nlohmann::json()).get<std::optional<double>>(),
         .conditions = json.at("conditions"),
         .limits = {json.value("limit_bytes_per_second", 0.0),
                    json.value("limit_operations_per_second", 0.0)}};
}

}  // namespace autokernel
