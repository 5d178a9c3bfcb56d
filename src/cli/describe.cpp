#include "describe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "autokernel/loop/prompt.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kRowTextBytes = 160;
constexpr std::string_view kRowFormat = "{:>4}  {:<13}  {:>8}  {:>8}  {:>7}  {}";

}  // namespace

std::string describe_duration(double seconds) {
  const auto whole = static_cast<long>(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole % 3600 / 60);
}

std::string describe_machine(const Machine& machine) {
  if (machine.is_cpu) return "cpu (a rehearsal: its times say nothing about a GPU)";
  return fmt::format("{} (compute capability {}.{}, driver {}, NVRTC {})", machine.name,
                     machine.capability / 10, machine.capability % 10, machine.driver,
                     machine.nvrtc);
}

std::string describe_target(const std::string& name, const Parameters& parameters) {
  std::string text = name;
  for (const auto& [parameter, value] : parameters) text += fmt::format(" {}={}", parameter, value);
  return text;
}

std::string describe_count(std::size_t count, const std::string& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_usage(const Usage& usage) {
  const std::string cost = usage.cost_usd ? fmt::format("${:.2f}", *usage.cost_usd) : "";
  if (!usage.output_tokens) return usage.cost_usd ? cost : "";
  return fmt::format("{} for {} input, {} cache-read, {} cache-write and {} output tokens",
                     usage.cost_usd ? cost : "an unknown cost", usage.input_tokens.value_or(0),
                     usage.cache_read_tokens.value_or(0), usage.cache_write_tokens.value_or(0),
                     *usage.output_tokens);
}

std::string row_heading() {
  return fmt::format(kRowFormat, "id", "status", "speed-up", "score", "took", "hypothesis");
}

std::string describe_row(const Experiment& experiment) {
  const auto speedup = experiment.speedup(1) ? experiment.speedup(1) : experiment.speedup(0);
  std::string row = fmt::format(kRowFormat, experiment.id, to_string(experiment.status),
                                speedup ? fmt::format("{:.3f}x", *speedup) : "",
                                experiment.score ? fmt::format("{:.3f}", *experiment.score) : "",
                                describe_duration(experiment.seconds),
                                shorten(single_line(experiment.hypothesis), kRowTextBytes));
  if (!speedup && !experiment.reason.empty()) {
    row += "\n      " + shorten(single_line(experiment.reason), 2 * kRowTextBytes);
  }
  return row;
}

std::string describe_timings(const std::vector<SizeTiming>& sizes) {
  const bool has_parent =
      std::ranges::any_of(sizes, [](const SizeTiming& size) { return size.parent_us.has_value(); });
  std::string table = fmt::format("  {:<28} {:>12} {:>14}", "size", "us", "rate");
  if (has_parent) table += fmt::format(" {:>12} {:>9}", "parent us", "speed-up");
  for (const SizeTiming& size : sizes) {
    if (!size.candidate_us) continue;
    table +=
        fmt::format("\n  {:<28} {:>12.2f} {:>14}", size.name + (size.scored ? "" : " (unscored)"),
                    *size.candidate_us, throughput(size));
    if (const auto speedup = size_speedup(size); speedup && size.parent_us) {
      table += fmt::format(" {:>12.2f} {:>8.3f}x", *size.parent_us, *speedup);
    }
  }
  return table;
}

std::string describe_verdict(const Verdict& verdict) {
  std::string text = verdict.reason.empty() ? "" : verdict.reason + '\n';
  if (verdict.worst_error) {
    text += fmt::format("Worst row's error: {:.2f}%\n", *verdict.worst_error * 100);
  }
  if (verdict.outcome == Outcome::compile_error) {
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

std::string describe_progress(const Run& run) {
  std::map<Status, int> counts;
  for (const Experiment& experiment : run.experiments) ++counts[experiment.status];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [status, count] : counts) {
    parts.push_back(fmt::format("{} {}", count, to_string(status)));
  }
  std::string text = fmt::format("Results   {}\nBest      experiment {}, score {:.3f}, in {}\n",
                                 fmt::join(parts, ", "), run.best().id, *run.best().score,
                                 (run.folder / "best").string());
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
