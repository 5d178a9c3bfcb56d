#include "describe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "autokernel/store/archive.hpp"
#include "autokernel/store/standing.hpp"
#include "autokernel/support/text.hpp"
#include "peers.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kRowTextBytes = 160;
constexpr std::string_view kRowFormat = "{:>4}  {:<13}  {:>8}  {:>8}  {:>7}  {}";

}  // namespace

std::string row_heading() {
  return fmt::format(kRowFormat, "id", "status", "speed-up", "score", "took", "hypothesis");
}

std::string describe_row(const Experiment& experiment) {
  const auto speedup = experiment.last_speedup();
  std::string row = fmt::format(kRowFormat, experiment.id, to_string(experiment.status),
                                speedup ? fmt::format("{:.3f}x", *speedup) : "",
                                experiment.score ? fmt::format("{:.3f}", *experiment.score) : "",
                                describe_duration(experiment.seconds),
                                shorten(single_line(experiment.hypothesis), kRowTextBytes));
  // A speed-up explains the status, unless it looks like a gain that was not kept.
  const bool is_explained = speedup && (experiment.leads() || *speedup < 1);
  if (!is_explained && !experiment.reason.empty()) {
    row += "\n      " + shorten(single_line(experiment.reason), 2 * kRowTextBytes);
  }
  return row;
}

std::string describe_timings(const std::vector<SizeTiming>& sizes, const std::string& rival) {
  const bool has_parent =
      std::ranges::any_of(sizes, [](const SizeTiming& size) { return size.parent_us.has_value(); });
  std::string table = fmt::format("  {:<28} {:>12} {:>25}", "size", "us", "rate");
  if (has_parent) table += fmt::format(" {:>12} {:>9}", rival + " us", "speed-up");
  for (const SizeTiming& size : sizes) {
    if (!size.candidate_us) continue;
    table +=
        fmt::format("\n  {:<28} {:>12.2f} {:>25}", size.name + (size.scored ? "" : " (unscored)"),
                    *size.candidate_us, throughput(size));
    if (const auto speedup = size_speedup(size); speedup && size.parent_us) {
      table += fmt::format(" {:>12.2f} {:>8.3f}x", *size.parent_us, *speedup);
    }
  }
  return table;
}

std::string describe_verdict(const Verdict& verdict) {
  std::string text = verdict.reason.empty() ? "" : verdict.reason + '\n';
  if (!verdict.failing_case.empty())
    text += fmt::format("Failing case: {}\n", verdict.failing_case);
  if (verdict.worst_error && verdict.is_error_of_allowance) {
    text += fmt::format("Worst error: {:.3g}% of what is allowed\n", *verdict.worst_error * 100);
  } else if (verdict.worst_error) {
    text += fmt::format("Worst row's error: {:.2g}%\n", *verdict.worst_error * 100);
  }
  if (!verdict.unchecked.empty()) text += fmt::format("Not checked: {}\n", verdict.unchecked);
  if (!verdict.export_check.empty())
    text += fmt::format("Second build: {}\n", verdict.export_check);
  if (verdict.failed_to_compile()) {
    text += fmt::format("{}\n", trim(verdict.compiler_log));
  }
  for (std::size_t index = 0; index < verdict.runs.size(); ++index) {
    const TimedRun& run = verdict.runs[index];
    if (run.speedup) {
      text += fmt::format("Timed run {}: {:.3f}x over the parent\n", index + 1, *run.speedup);
    }
    text += describe_timings(run.sizes) + '\n';
    if (!run.conditions.empty()) text += fmt::format("  Conditions: {}\n", run.conditions);
  }
  return text;
}

std::string describe_outcome(const Experiment& experiment) {
  if (!experiment.verdict) return experiment.reason;
  Verdict verdict = *experiment.verdict;
  verdict.reason = experiment.reason;
  return describe_verdict(verdict);
}

std::string describe_retractions(const Run& run) {
  std::string text;
  for (const Experiment& experiment : run.experiments) {
    if (!experiment.is_retracted) continue;
    text += fmt::format("Wrong     experiment {}. {}\n", experiment.id,
                        shorten(single_line(experiment.reason), 2 * kRowTextBytes));
  }
  if (run.best().leads()) return text;
  if (run.best().is_blank()) return text + "Best      none yet: no kernel has passed\n";
  return text + fmt::format(
                    "Best      none is left. Mend a copy of {}, and start from it with --from and "
                    "another --run\n",
                    (run.folder / "base").string());
}

std::string describe_progress(const Run& run) {
  std::map<Status, int> counts;
  for (const Experiment& experiment : run.experiments) ++counts[experiment.status];
  std::string text;
  for (const auto& [status, count] : counts) {
    text += fmt::format("{}{} {}", text.empty() ? "Results   " : ", ", count, to_string(status));
  }
  text = describe_peer_summary(run) + describe_budget_line(budget_of(run), best_error(run)) + text +
         '\n' + describe_retractions(run);
  if (run.best().leads()) {
    text += fmt::format("Best      experiment {}, score {:.3f}, in {}\n", run.best().id,
                        *run.best().score, (run.folder / "best").string());
  }
  if (run.gain) {
    text += fmt::format("Gain      {:.3f}x over the starting kernel, measured afresh\n",
                        run.gain->run.speedup.value_or(1));
  }
  if (const std::string room = describe_headroom(headroom_of(run)); !room.empty())
    text += fmt::format("Headroom  {}\n", room);
  if (const std::string usage = describe_usage(run.total_usage()); !usage.empty()) {
    text += fmt::format("Spent     {}\n", usage);
  }
  return text;
}

std::string shell_word(const std::string& word) {
  const bool is_plain = std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '.' || c == '-' || c == '_';
  });
  return is_plain ? word : '\'' + replace_all(word, "'", R"('\'')") + '\'';
}

}  // namespace autokernel
