#include "profiler.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

struct Metric {
  std::string_view key;
  std::string_view name;
};

constexpr std::array kMetrics = {
    Metric{"active_cycles", "sm__cycles_active.avg.pct_of_peak_sustained_elapsed"},
    Metric{"issue", "smsp__issue_active.avg.pct_of_peak_sustained_elapsed"},
    Metric{"tensor_cores", "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"},
    Metric{"l1", "l1tex__throughput.avg.pct_of_peak_sustained_elapsed"},
    Metric{"l2", "lts__throughput.avg.pct_of_peak_sustained_elapsed"},
    Metric{"dram", "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"},
    Metric{"dram_bytes", "dram__bytes.sum"},
    Metric{"warps", "sm__warps_active.avg.per_cycle_active"},
    Metric{"shared_accesses", "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"},
    Metric{"bank_conflicts", "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"}};

constexpr std::string_view kStallPrefix = "smsp__average_warps_issue_stalled_";
constexpr std::string_view kStallSuffix = "_per_issue_active.ratio";
constexpr std::size_t kFailureBytes = 300;

/// ncu quotes every field, and none of ours holds a quote. Empty for a line that is a message.
std::vector<std::string> quoted_fields(std::string_view line) {
  std::vector<std::string> fields;
  while (line.starts_with('"')) {
    const std::size_t end = std::min(line.find('"', 1), line.size());
    fields.emplace_back(line.substr(1, end - 1));
    line.remove_prefix(std::min(end + 2, line.size()));
  }
  return fields;
}

/// Unset for "n/a" and the like.
std::optional<double> parse_count(std::string text) {
  std::erase(text, ',');
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
  return is_whole && std::isfinite(value) && value >= 0 ? std::optional(value) : std::nullopt;
}

void take_metric(LaunchProfile& launch, std::string_view name, double value) {
  if (const auto* metric = std::ranges::find(kMetrics, name, &Metric::name);
      metric != kMetrics.end()) {
    launch.figures[std::string(metric->key)] = value;
  } else if (name.starts_with(kStallPrefix) &&
             name.substr(kStallPrefix.size()).ends_with(kStallSuffix)) {
    name.remove_prefix(kStallPrefix.size());
    name.remove_suffix(kStallSuffix.size());
    launch.stalls[std::string(name)] = value;
  }
}

void turn_stalls_into_shares(LaunchProfile& launch) {
  std::erase_if(launch.stalls, [](const auto& stall) { return stall.second == 0; });
  double total = 0;
  for (const auto& [reason, cycles] : launch.stalls) total += cycles;
  for (auto& [reason, cycles] : launch.stalls) cycles /= total;
  // This one counts the cycles in which a warp issued.
  launch.stalls.erase("selected");
}

std::string profiled_metrics() {
  std::string list;
  for (const Metric& metric : kMetrics) (list += metric.name) += ',';
  return list.append("regex:").append(kStallPrefix).append(".*").append(kStallSuffix);
}

/// Empty if the log has none.
std::string profiler_error(std::string_view log) {
  constexpr std::string_view kMark = "==ERROR==";
  for (const std::string& line : split_lines(log)) {
    if (line.starts_with(kMark)) {
      return shorten(single_line(trim(line.substr(kMark.size()))), kFailureBytes);
    }
  }
  return "";
}

std::vector<std::string> under_profiler(const fs::path& profiler, const fs::path& log,
                                        std::vector<std::string> worker) {
  // To the profiler, /proc/self/exe is the profiler.
  std::error_code unresolved;
  if (const fs::path real = fs::read_symlink(worker.front(), unresolved); real.is_absolute()) {
    worker.front() = real;
  }
  // By default it would lock the card's clocks, and leave them locked if it is killed.
  std::vector<std::string> command = {profiler,
                                      "--clock-control=none",
                                      "--profile-from-start=off",
                                      "--metrics=" + profiled_metrics(),
                                      "--csv",
                                      "--print-units=base",
                                      "--log-file=" + log.string()};
  command.insert(command.end(), worker.begin(), worker.end());
  return command;
}

}  // namespace

Profile read_profile(std::string_view log, std::vector<LaunchProfile> launches) {
  if (std::string error = profiler_error(log); !error.empty()) return {.failure = std::move(error)};
  std::vector<std::string> header;
  for (const std::string& line : split_lines(log)) {
    const std::vector<std::string> row = quoted_fields(line);
    if (header.empty()) header = row;
    const auto field = [&](std::string_view title) {
      const auto column =
          static_cast<std::size_t>(std::ranges::find(header, title) - header.begin());
      return column < row.size() ? row[column] : "";
    };
    const std::optional<double> index = parse_count(field("ID"));
    const std::optional<double> value = parse_count(field("Metric Value"));
    if (!index || !value || *index >= static_cast<double>(launches.size())) continue;
    LaunchProfile& launch = launches[static_cast<std::size_t>(*index)];
    if (field("Kernel Name") == launch.kernel) take_metric(launch, field("Metric Name"), *value);
  }
  std::erase_if(launches, [](const LaunchProfile& launch) { return launch.figures.empty(); });
  for (LaunchProfile& launch : launches) turn_stalls_into_shares(launch);
  return {launches, launches.empty() ? "it counted nothing." : ""};
}

Profile run_profiler(const job::CallForProfiler& job, JudgeOptions options) {
  const std::optional<fs::path> profiler = find_tool("ncu");
  if (!profiler) return {};
  const TemporaryFolder folder;
  const fs::path log = folder.path() / "log.csv";
  write_file(log, "");
  options.worker_command = under_profiler(*profiler, log, options.worker_command);
  std::string failure;
  try {
    // It unpacks files into its home.
    const Profile names = ask(job, options, {{"HOME", folder.path()}});
    return read_profile(read_file(log), names.launches);
  } catch (const Rejection&) {
    // Its advice is about the kernel, which has passed without the profiler.
    failure = "it crashed or took too long.";
  } catch (const Error& error) {
    failure = error.what();
  }
  const std::string complaint = profiler_error(read_file(log));
  return {.failure = complaint.empty() ? failure : complaint};
}

}  // namespace autokernel
