// The tools `compile`, `check`, `bench` and `profile`.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "../measured_text.hpp"
#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/store/figures.hpp"
#include "autokernel/support/text_template.hpp"
#include "tool_use.hpp"

namespace autokernel {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t kMostProfiledSizes = 4;

Names public_size_names(const ToolUse& use, bool with_off_grid = true) {
  const SizeSet& sizes = use.lab.target().sizes(use.machine().is_cpu);
  Names names;
  std::ranges::transform(sizes.scored, std::back_inserter(names), &NamedSize::name);
  if (with_off_grid)
    std::ranges::transform(sizes.off_grid, std::back_inserter(names), &NamedSize::name);
  return names;
}

/// The argument `sizes`, each once and in the order of `known`.
Names chosen_sizes(const ToolUse& use, Names known) {
  const auto chosen = use.arguments.get<Names>("sizes");
  for (const std::string& name : chosen) {
    if (std::ranges::count(known, name) != 0) continue;
    throw Error("{} is not a size that this can run. Choose from: {}.", quoted_argument(name),
                fmt::join(known, ", "));
  }
  std::erase_if(known, [&](const auto& name) { return std::ranges::count(chosen, name) == 0; });
  return known;
}

std::string timing_row(const SizeTiming& timing, const Machine& machine) {
  const std::string name = timing.name + (timing.scored ? "" : " (not scored)");
  if (!timing.candidate_us) return fmt::format("| {} | the same code and plan | | | | |\n", name);
  std::string comparison = " | |";
  if (timing.parent_us) {
    const Estimate gain = estimate({&timing});
    comparison = fmt::format(" {:.2f} | {:.3f}x +/- {:.1f}% |", *timing.parent_us,
                             std::exp(gain.mean), 100 * std::expm1(gain.margin));
  }
  return fmt::format("| {} | {:.2f} |{} {} | {} |\n", name, *timing.candidate_us, comparison,
                     throughput(timing), occupancy(timing, machine));
}

std::string spread_text(const Spread& spread, int decimals = 2) {
  return fmt::format("{0:.{3}f} / {1:.{3}f} / {2:.{3}f}", spread.least, spread.median, spread.most,
                     decimals);
}

std::string describe_launch(const LaunchTimeline& launch, bool is_first) {
  std::string text = fmt::format("`{}`: {}", launch.kernel, describe_count(launch.blocks, "block"));
  if (launch.block_step > 1) text += fmt::format(", of which 1 in {} recorded", launch.block_step);
  if (launch.gap_us) {
    text += fmt::format(". It starts {:.2f} us {} the previous {} ends", std::abs(*launch.gap_us),
                        *launch.gap_us < 0 ? "before" : "after", is_first ? "call" : "launch");
  }
  text += fmt::format(
      ". On {}, each of which runs {} blocks and is done at {}.\n\n"
      "| Point | Warps | At | Since the warp's previous point |\n|---|---|---|---|\n",
      describe_count(launch.multiprocessors, "multiprocessor"),
      spread_text(launch.multiprocessor_blocks, 0), spread_text(launch.multiprocessor_end_us));
  for (const TimelinePoint& point : launch.points) {
    text +=
        fmt::format("| {} | {} | {} | {} |\n", point.name, point.warps, spread_text(point.at_us),
                    &point == &launch.points.front() ? "" : spread_text(point.phase_us));
  }
  return text;
}

std::string describe_timelines(const std::vector<Timeline>& timelines, const Machine& machine) {
  std::string text =
      "Times are microseconds since the call's first warp started, as least / median / most.\n";
  if (machine.is_cpu) text += "The CPU device runs one warp at a time, and blocks in turn.\n";
  for (const Timeline& timeline : timelines) {
    text += fmt::format(
        "\n# {}\n\nRecording adds {:.2f} us to a call. Starts and gaps are known to {:.3f} us, "
        "and the times between a warp's points to a few cycles.\n",
        timeline.size, timeline.overhead_us, timeline.timer_step_us);
    for (const LaunchTimeline& launch : timeline.launches)
      text += '\n' + describe_launch(launch, &launch == &timeline.launches.front());
  }
  return text;
}

std::string count_with_nsight(const ToolUse& use, const Names& sizes) {
  const auto refusal = [](std::string_view cause) {
    return Error("There are no counters in this run, so use the timeline view. {}", cause);
  };
  if (use.machine().is_cpu) throw refusal("The CPU device has none.");
  if (!use.extras.uses_nsight) throw refusal("The user has turned them off.");
  // Under the profiler, a kernel's fault would pass for the profiler's.
  const Verdict checked = use.lab.study({.kernel = use.kernel, .sizes = sizes}).verdict;
  if (checked.outcome != Outcome::passed) return describe_fault(checked);
  const Profile profile = use.lab.count_with_nsight(use.kernel, sizes);
  if (!profile.launches.empty()) return describe_profile(profile);
  throw refusal(profile.failure.empty() ? "Nsight Compute is not installed."
                                        : "Nsight Compute failed: " + profile.failure);
}

}  // namespace

std::string describe_fault(const Verdict& verdict) {
  const std::string text = fmt::format("{}: {}", to_string(verdict.outcome), verdict.reason);
  return verdict.failed_to_compile() ? text + "\n\n" + fenced(verdict.compiler_log) : text;
}

std::string compile_tool(const ToolUse& use) {
  const Verdict verdict = use.lab.inspect(use.kernel_to_compile(), false).verdict;
  if (verdict.outcome != Outcome::passed) return describe_fault(verdict);
  return "It compiles.\n\n" + fenced(verdict.compiler_log);
}

std::string check_tool(const ToolUse& use) {
  const Names sizes = chosen_sizes(use, public_size_names(use));
  const Verdict verdict =
      use.lab.study({.kernel = use.kernel_to_compile(), .sizes = sizes}).verdict;
  if (verdict.outcome != Outcome::passed) return describe_fault(verdict);
  return fmt::format("Correct at {}. The worst row's error is {:.2g}%{}.",
                     fmt::join(sizes.empty() ? public_size_names(use) : sizes, ", "),
                     100 * verdict.worst_error.value_or(0),
                     use.lab.target().is_python() ? " of what is allowed" : "");
}

std::string bench_tool(const ToolUse& use) {
  const bool is_beside_start = use.arguments.get("against") == "start";
  const SourceTree& rival = is_beside_start ? use.start : use.lab.best_kernel();
  const std::string rival_name = is_beside_start ? "Start" : "Best";
  const bool is_beside_best = rival == use.lab.best_kernel();
  const bool started_elsewhere = !use.start.empty() && use.start != rival;
  const SourceTree& kernel = use.kernel_to_compile();
  // Beside a newer best kernel, the working copy alone would lose what was kept meanwhile.
  const std::optional<SourceTree> merged =
      is_beside_start ? kernel : use.lab.merged_with_best(use.extras.origin, kernel);
  const std::string_view news =
      merged == kernel ? ""
      : merged ? "The best kernel has changed since you began, by kept.diff. This is with your "
                 "edits merged into it, as `submit` will do.\n\n"
               : "The best kernel has changed since you began, by kept.diff, which conflicts with "
                 "your edits. They are judged without it, unless you add it yourself.\n\n";
  Question question{.kind = Question::Kind::time,
                    .kernel = merged.value_or(kernel),
                    .sizes = chosen_sizes(use, public_size_names(use))};
  if (question.sizes == public_size_names(use)) question.sizes.clear();
  if (!rival.empty() && rival != question.kernel) question.rival = rival;
  const Verdict verdict = use.lab.study(question).verdict;
  if (verdict.outcome != Outcome::passed) return std::string(news) + describe_fault(verdict);

  const TimedRun& run = verdict.runs.front();
  std::string text = fmt::format(
      "{}| Size | Yours, us | {}, us | Speed-up | Your rate | Your launches |\n"
      "|---|---|---|---|---|---|\n",
      news, rival_name);
  for (const SizeTiming& timing : run.sizes) text += timing_row(timing, use.machine());
  if (!run.conditions.empty()) text += fmt::format("\nThe card: {}.\n", run.conditions);
  if (question.rival && question.sizes.empty() && is_beside_best) {
    const RunDecision decision = decide(run);
    text += fmt::format("\nA timed run like this one would {}: {}\n",
                        decision.passed ? "pass" : "not pass", decision.reason);
  }
  if (question.rival && started_elsewhere && question.kernel == kernel) {
    text +=
        "\nYou did not start from the best kernel. To time your edits alone, set `against` to "
        "start.\n";
  }
  return text;
}

std::string profile_tool(const ToolUse& use) {
  const bool counts = use.arguments.get("view") == "counters";
  const Names known = public_size_names(use, !counts);
  Names sizes = chosen_sizes(use, known);
  if (sizes.empty()) sizes = {known.front()};
  if (sizes.size() > kMostProfiledSizes) throw Error("Name at most {} sizes.", kMostProfiledSizes);
  const SourceTree& kernel = use.kernel_to_compile();
  if (counts) return count_with_nsight(use, sizes);
  const Study study =
      use.lab.study({.kind = Question::Kind::timeline, .kernel = kernel, .sizes = sizes});
  if (study.verdict.outcome != Outcome::passed) return describe_fault(study.verdict);
  return describe_timelines(study.timelines, use.machine());
}

}  // namespace autokernel
