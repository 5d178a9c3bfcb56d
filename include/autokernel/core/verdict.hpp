#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace autokernel {

enum class Outcome {
  passed,       ///< Cleared every stage that was asked for.
  not_faster,   ///< Right, but lost the first timed run.
  unconfirmed,  ///< Won the first timed run only.
  duplicate,    ///< Its machine code and plan have been judged already.
  compile_error,
  violation,  ///< Broke the kernel contract.
  incorrect,
  crashed,
  timeout,
};

/// The enumerator's name.
std::string_view to_string(Outcome outcome);

/// How one launch of a plan fills the card.
struct LaunchShape {
  std::string kernel;
  long long blocks = 0;
  int threads = 0;
  int resident_blocks = 0;  ///< How many fit on one multiprocessor; 0 if that is unknown.
};

/// One size in one timed run. Times are medians per call.
struct SizeTiming {
  std::string name;
  bool scored = true;  ///< False for an off-grid size.
  double operations = 0;
  double bytes = 0;
  /// Unset where parent and candidate launch the same machine code with the same plan.
  std::optional<double> candidate_us;
  std::optional<double> parent_us;   ///< Unset too when there is no parent.
  std::vector<double> log_speedups;  ///< ln(parent / candidate), one per pair.
  int calls_per_sample = 0;          ///< The candidate's.
  /// The least time that the card's measured limits allow, over the candidate's: 1 is perfect.
  std::optional<double> share_of_limit;
  std::vector<LaunchShape> launches;  ///< The candidate's.
  double weight = 1;                  ///< In the score.
};

/// The most that the card was measured to do. 0 where that was not measured, as on the CPU.
struct CardLimits {
  double bytes_per_second = 0;
  double operations_per_second = 0;  ///< On the tensor cores: bf16, summed in fp32.
};

struct TimedRun {
  std::vector<SizeTiming> sizes;
  /// Weighted geometric mean over scored sizes, an unchanged size counting as 1. Unset without a
  /// parent.
  std::optional<double> speedup;
  std::string conditions;  ///< Clock, temperature and throttling, in words; may be empty.
  CardLimits limits;       ///< Measured as part of this run.
};

/// The fields of each are in the order of Target::size_fields.
using Sizes = std::set<std::vector<std::int64_t>>;

/// What is stored reveals no hidden size or seed, and so may go into a prompt.
struct Verdict {
  Outcome outcome = Outcome::passed;
  std::string reason;        ///< What happened and what to mend; a sentence or two.
  std::string compiler_log;  ///< Errors, or warnings and ptxas's report. At most 8 KiB.
  std::string code_hash;     ///< Of the machine code, the plan's included. Empty if none was built.
  std::string harness_hash;
  std::optional<double> worst_error;   ///< Of the worst row checked, as a fraction.
  bool is_error_of_allowance = false;  ///< Then that is a share of what a Python target allows.
  std::vector<TimedRun> runs;          ///< None, one or two.
  double seconds = 0;
  /// Whether nvcc's build passed the search for races, or why there was none. May be empty.
  std::string export_check;
  /// The cases that passed only since the reference failed on them. Usually empty.
  std::string unchecked;
  bool has_gaps = false;  ///< Not just for lack of memory, so such sizes may lie anywhere.

  // These are not stored with the verdict.
  Sizes checked_sizes;  ///< Of a Python target.
  /// One line that says which check a wrong kernel failed, for Judge::always_check.
  std::string failing_case;
  bool skipped_nvcc_build = false;  ///< `export_check` then says why.

  bool failed_to_compile() const { return outcome == Outcome::compile_error; }
};

void to_json(nlohmann::json& json, Outcome outcome);
void from_json(const nlohmann::json& json, Outcome& outcome);
void to_json(nlohmann::json& json, const Verdict& verdict);
void from_json(const nlohmann::json& json, Verdict& verdict);
void to_json(nlohmann::json& json, const TimedRun& run);
void from_json(const nlohmann::json& json, TimedRun& run);

}  // namespace autokernel
