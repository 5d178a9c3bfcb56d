#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>
#include <utility>

#include "autokernel/core/rejection.hpp"
#include "autokernel/measure/stages.hpp"
#include "domain/survey.hpp"
#include "domain/twists.hpp"
#include "failing_case.hpp"
#include "workload.hpp"

namespace autokernel {
namespace {

// At some sizes, a known race shows in only one call of five.
constexpr int kCachedRepeats = 4;
constexpr std::size_t kDrawnCachedSizes = 6;
constexpr int kMostTwists = 24;
/// A drawn size is left out if the kernel would need longer than this for it, since a kernel that
/// is only slow must not time out.
constexpr Seconds kLongestDrawnTrial{10};

std::string describe_overlap(const Target& target) {
  return fmt::format(
      " with `{}`, scratch and the counters delivered late, which it must not read or write before "
      "griddepcontrol_wait()",
      fmt::join(target.late_tensors(), "`, `"));
}

/// One kernel, ready to be called at one size.
struct Rig {
  Rig(const TargetKernels& target, const LoadedKernel& kernel, const Case& size, int copies)
      : size(size),
        plan(kernel.plan_for(size)),
        workload(target, size, copies, plan.scratch_bytes),
        calls(workload.record(kernel, plan, copies)) {}

  bool overlaps_the_call_before() const {
    return plan.launches[0].config.dependent && Workload::possible_copies(size, 2) > 1;
  }

  Case size;
  ak::Plan plan;
  Workload workload;
  Workload::Calls calls;
};

class Checker {
 public:
  Checker(const TargetKernels& target, const CheckJob& job, const StageReport& report)
      : target_(target), machine_(target.device().machine()), job_(job), report_(report) {}

  /// Cheap public sizes come first, since a reason may name them. The dearest come late, so that a
  /// wrong kernel is soon refused even if it is slow.
  double run() {
    const std::vector<Case> timed = job_.listed_sizes ? public_cases() : std::vector<Case>();
    const auto dearest = timed.end() - std::ssize(timed) / 4;
    std::for_each(timed.begin(), dearest, [this](const Case& size) { check_timed_size(size); });
    if (job_.listed_sizes) check_hidden_kinds();
    check_failing_cases();
    check_for_races();
    if (job_.whole_domain) check_domain();
    std::for_each(dearest, timed.end(), [this](const Case& size) { check_timed_size(size); });
    check_for_races();
    job_.on_case("");
    return worst_error_;
  }

 private:
  std::vector<Case> public_cases() const {
    const SizeSet& sizes = target_.target().sizes(machine_.is_cpu);
    std::vector<Case> cases;
    for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
      for (const NamedSize& size : *list) cases.push_back(target_.public_case(size));
    }
    std::ranges::stable_sort(
        cases, {}, [](const Case& size) { return size.described.description.operations; });
    return cases;
  }

  std::uint64_t next_seed() { return derive_seed(job_.seed, std::to_string(seeds_++)); }

  void announce(const Case& size, const Trial& trial, const std::string& how) {
    latest_ = {size, trial};
    job_.on_case(write_failing_case(size, trial, target_.target()));
    const std::string late = trial.decoys == Decoys::none ? "" : describe_overlap(target_.target());
    report_("checking " + size.label + how + (size.scalars.empty() ? "" : " with other scalars") +
            late + (trial.twist ? " with " + describe_twist(*trial.twist, target_.target()) : ""));
  }

  /// A single copy has unmapped pages right behind every tensor.
  Rig rig_for(const Case& size, int copies = 1) {
    announce(size, {}, "");
    return {target_, *job_.kernel, size, copies};
  }

  void check(const Rig& rig, const Trial& trial, const std::string& how = "") {
    announce(rig.size, trial, how);
    if (trial.decoys != Decoys::none) {
      if (!rig.overlaps_the_call_before()) return;
      rig.workload.run(rig.workload.record_late(*job_.kernel, rig.plan), trial);
      return;
    }
    if (trial.twist) return run_twisted(rig.workload, rig.calls, trial, target_.target());
    worst_error_ = std::max(worst_error_, rig.workload.run(rig.calls, trial).worst_error);
  }

  Case with_drawn_scalars(Case size) {
    if (!target_.target().scalars.empty())
      size.scalars = draw_scalars(target_.target(), next_seed());
    return size;
  }

  /// Poison shows an early read of what never varies, and other inputs one that looks for poison.
  void check_overlap(const Rig& rig, std::initializer_list<Decoys> kinds) {
    if (!rig.overlaps_the_call_before()) return;
    for (const Decoys decoys : kinds) {
      check(rig, {.seed = next_seed(), .thorough = true, .just_written = true, .decoys = decoys});
    }
  }

  /// These hard rounds of one seed, which between them hold as many families as they can.
  void check_rounds(const Rig& rig, const std::vector<int>& rounds, bool just_written) {
    Trial trial{.seed = next_seed(), .thorough = true, .just_written = just_written};
    for (const int round : rounds) {
      try {
        trial.round = round;
        check(rig, trial);
      } catch (const Rejection& rejection) {
        // If ordinary inputs fail too, naming the hard ones would only mislead.
        if (rejection.outcome() == Outcome::incorrect) {
          rig.workload.run(rig.calls, {.seed = trial.seed, .thorough = true});
        }
        throw;
      }
    }
  }

  static std::vector<int> all_rounds(const Case& size) {
    std::vector<int> rounds(std::max(size.described.description.hard_rounds, 0));
    std::iota(rounds.begin(), rounds.end(), 0);
    return rounds;
  }

  bool fits_the_cache(const Case& size) const {
    return !machine_.is_cpu &&
           size.described.description.bytes <= static_cast<double>(machine_.l2_bytes);
  }

  void check_listed_size(const Case& size) {
    const Rig rig = rig_for(size);
    check_rounds(rig, all_rounds(size), false);
    check_overlap(rig, {Decoys::other_inputs, Decoys::poison});
    if (fits_the_cache(size)) cacheable_.push_back(size);
  }

  /// With two calls back to back, as in a timed sample: the second finds what the first left in
  /// scratch.
  void check_timed_size(const Case& size) {
    check_listed_size(size);
    if (!target_.target().scalars.empty()) {
      check(rig_for(with_drawn_scalars(size)), {.seed = next_seed(), .thorough = true});
    }
    // By the card's whole memory, so that what others hold of it cannot thin the check.
    const double room_bytes =
        machine_.is_cpu ? INFINITY : 0.8 * static_cast<double>(machine_.memory_bytes);
    const Rig rig = rig_for(size, Workload::fitting_copies(target_.target(), size, 2, room_bytes));
    check(rig, {.seed = next_seed(), .thorough = true, .same_inputs = true});
    check(rig, {.seed = next_seed(), .round = 0, .stale_outputs = true},
          " in two calls on different inputs and used outputs");
  }

  void check_hidden_kinds() {
    for (int kind = 0; kind < std::ssize(target_.target().hidden_sizes); ++kind) {
      check_listed_size(with_drawn_scalars(target_.hidden_case(kind, job_.seed)));
    }
  }

  bool has_room_for(const Case& size) const {
    const int copies = std::ranges::any_of(target_.target().tensors, Workload::has_shadow) ? 2 : 1;
    return copies * allocated_bytes(size) <
           0.5 * static_cast<double>(target_.device().free_bytes());
  }

  const SizeSpace& space() {
    if (!space_) space_.emplace(target_, next_seed());
    return *space_;
  }

  void check_failing_cases() {
    for (const std::string& line : job_.failing_cases) {
      const std::optional<FailingCase> known = read_failing_case(line, target_.target());
      if (!known) continue;
      std::vector<Case> sizes = {known->size};
      target_.oracle().describe(sizes);
      Case& size = sizes.front();
      if (!space().has_allowed_tensors(size) || !has_room_for(size) ||
          known->trial.round >= size.described.description.hard_rounds) {
        continue;
      }
      size.label = space().label(size) + ", where an earlier kernel failed";
      const Rig rig = rig_for(size);
      const int repeats = known->trial.cached_inputs.empty() ? 1 : 4 * kCachedRepeats;
      for (int repeat = 0; repeat < repeats; ++repeat) check(rig, known->trial);
    }
  }

  void check_domain() {
    job_.on_case("");
    report_("checking the plan at thousands of sizes");
    const Effort effort = Effort::on(machine_, target_.target());
    const KernelComparisons comparisons(job_.kernel->ptx());
    const std::vector<DrawnCase> drawn =
        survey_sizes(space(), *job_.kernel, comparisons, effort, next_seed());
    TwistDeck deck(target_.target(), comparisons.floats(), next_seed());
    Seconds per_cost{0};
    double value_budget = effort.value_budgets[comparisons.branches_on_values() ? 1 : 0];
    auto paths_left = std::ranges::count(drawn, true, &DrawnCase::stands_for_a_path);
    const std::clock_t start = std::clock();
    for (const DrawnCase& next : drawn) {
      if (std::clock() - start > effort.most_processor_seconds * CLOCKS_PER_SEC) break;
      const bool is_large = next.cost > 10 * effort.small_cost;
      if (is_large && (per_cost * next.cost > kLongestDrawnTrial || !has_room_for(next.size)))
        continue;
      int twists = is_large ? 0 : 1;
      if (next.stands_for_a_path) {
        // Equal shares, and what a cheap size leaves goes to the dearer ones after it.
        const double share = value_budget / static_cast<double>(paths_left--);
        twists = static_cast<int>(std::clamp<double>(share / next.cost, twists, kMostTwists));
        value_budget -= twists * next.cost;
      }
      const int rounds = std::max(2, twists / 2);
      const Stopwatch watch;
      check_drawn_size(with_drawn_scalars(next.size), rounds, deck.deal(next.size, twists));
      // The mean of the last few, so that one interruption costs no size.
      per_cost += (watch.elapsed() / ((rounds + twists) * next.cost) - per_cost) / 4;
    }
    for (std::size_t i = 0; !drawn.empty() && !deck.has_dealt_all(); ++i) {
      const Case& size = drawn[i % (drawn.size() / 2 + 1)].size;
      check_drawn_size(size, 0, deck.deal(size, 2));
    }
    add_cacheable(drawn);
  }

  void check_drawn_size(const Case& size, int round_count, const std::vector<Twist>& twists) try {
    const Rig rig = rig_for(size);
    std::vector<int> rounds = all_rounds(size);
    Dice dice(next_seed());
    std::shuffle(rounds.begin(), rounds.end(), dice);
    if (round_count < std::ssize(rounds)) {
      // Some families hide most faults, so a part of them goes with ordinary inputs.
      rounds.front() = ak::kPlainRound;
      rounds.resize(round_count);
    }
    check_rounds(rig, rounds, true);
    if (round_count > 0 && has_room_for(size))
      check_overlap(rig, {dice() % 2 == 0 ? Decoys::poison : Decoys::other_inputs});
    for (const Twist& twist : twists) {
      check(rig, {.seed = next_seed(), .thorough = true, .just_written = true, .twist = twist});
    }
  } catch (const Rejection& rejection) {
    // If it fails with the plan for this very card too, naming another would only mislead.
    if (rejection.outcome() == Outcome::crashed || size.multiprocessors == machine_.multiprocessors)
      throw;
    const FailingCase failed = latest_;
    Case here = size;
    here.multiprocessors = machine_.multiprocessors;
    here.label = space().label(here);
    check(rig_for(here), failed.trial);
    announce(failed.size, failed.trial, "");
    throw;
  }

  /// The busiest that fit, which on a card with a small L2 none of the target's own may do.
  void add_cacheable(const std::vector<DrawnCase>& drawn) {
    std::vector<Case> sizes;
    for (const DrawnCase& next : drawn) {
      if (fits_the_cache(next.size)) sizes.push_back(next.size);
    }
    const auto busiest = std::ranges::next(sizes.rbegin(), kDrawnCachedSizes, sizes.rend());
    cacheable_.insert(cacheable_.end(), sizes.rbegin(), busiest);
  }

  void check_for_races() {
    for (const Case& size : std::exchange(cacheable_, {})) check_cached_inputs(size);
  }

  /// In a model, some inputs come from the cache. Loads then end in another order than in a timed
  /// call, which shows races that it does not. Each input in turn is the only one outside, then
  /// none.
  void check_cached_inputs(const Case& size) {
    const Rig rig = rig_for(size);
    const std::vector<TensorInfo>& tensors = target_.target().tensors;
    for (std::size_t outside = 0; outside <= tensors.size(); ++outside) {
      if (outside < tensors.size() && tensors[outside].is_output()) continue;
      Trial trial{.thorough = true};
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        if (i != outside && !tensors[i].is_output()) trial.cached_inputs.push_back(i);
      }
      for (int repeat = 0; repeat < kCachedRepeats; ++repeat) {
        trial.seed = next_seed();
        check(rig, trial, " with inputs in the L2 cache, where a race can show");
      }
    }
  }

  const TargetKernels& target_;
  const Machine& machine_;
  const CheckJob& job_;
  const StageReport& report_;
  std::optional<SizeSpace> space_;
  std::vector<Case> cacheable_;
  FailingCase latest_;
  int seeds_ = 0;
  double worst_error_ = 0;
};

}  // namespace

double check_kernel(const TargetKernels& target, const CheckJob& job, const StageReport& report) {
  return Checker(target, job, report).run();
}

}  // namespace autokernel
