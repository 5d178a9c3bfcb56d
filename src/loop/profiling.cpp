#include "profiling.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "autokernel/loop/threads.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

/// One failure may be the kernel's or the moment's. Two in a row are the machine's.
constexpr int kProfileFailuresInARow = 2;
constexpr std::size_t kMostProfiledSizes = 4;
/// The profiler runs a call about ten times.
constexpr double kLongestProfiledCallUs = 100e3;
constexpr std::size_t kStallsShown = 3;

/// Spread evenly, from the first to the last.
std::vector<std::string> sizes_to_profile(const Run& run) {
  std::vector<std::string> quick;
  for (const SizeTiming& timing : run.best_timings()) {
    if (timing.candidate_us <= kLongestProfiledCallUs) quick.push_back(timing.name);
  }
  if (quick.size() <= kMostProfiledSizes) return quick;
  std::vector<std::string> sizes;
  for (std::size_t i = 0; i < kMostProfiledSizes; ++i) {
    sizes.push_back(quick[i * (quick.size() - 1) / (kMostProfiledSizes - 1)]);
  }
  return sizes;
}

std::string longest_stalls(const LaunchProfile& launch) {
  std::vector<std::pair<std::string, double>> stalls(launch.stalls.begin(), launch.stalls.end());
  std::ranges::stable_sort(stalls, std::greater(), [](const auto& stall) { return stall.second; });
  stalls.resize(std::min(stalls.size(), kStallsShown));
  std::vector<std::string> parts;
  parts.reserve(stalls.size());
  for (const auto& [reason, share] : stalls) {
    parts.push_back(fmt::format("{} {:.0f}%", reason, 100 * share));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string profile_row(const LaunchProfile& launch) {
  const auto cell = [&](const std::string& key, std::string_view unit, double scale = 1,
                        int decimals = 0) {
    const auto found = launch.figures.find(key);
    if (found == launch.figures.end()) return std::string(" unknown |");
    return fmt::format(" {:.{}f}{} |", found->second * scale, decimals, unit);
  };
  std::string row = fmt::format("| {} | `{}` |", launch.size, launch.kernel);
  for (const char* key : {"active_cycles", "issue", "tensor_cores", "l1", "l2", "dram"}) {
    row += cell(key, "%");
  }
  const auto accesses = launch.figures.find("shared_accesses");
  const double percent_per_access =
      accesses == launch.figures.end() ? 0 : 100 / std::max(accesses->second, 1.0);
  return row + cell("dram_bytes", " MB", 1e-6, 2) + cell("warps", "") +
         cell("bank_conflicts", "%", percent_per_access) + ' ' + longest_stalls(launch) + " |";
}

}  // namespace

Profiling::Profiling(Lab& lab, bool is_wanted)
    : lab_(lab),
      failures_left_(is_wanted && !lab.run().info.machine.is_cpu ? kProfileFailuresInARow : 0) {}

bool Profiling::is_settled() {
  if (is_under_way()) return false;
  const Run& run = lab_.run();
  if (failures_left_ == 0 || run.profile || tried_id_ == run.best().id) return true;
  tried_id_ = run.best().id;
  const std::vector<std::string> sizes = sizes_to_profile(run);
  if (!sizes.empty()) result_ = lab_.profile(sizes);
  return sizes.empty();
}

void Profiling::collect(Seconds patience) {
  if (!is_ready(result_, patience)) return;
  Profile profile;
  try {
    profile = result_.get();
  } catch (const Error& error) {
    // An outage, which says nothing about the profiler.
    lab_.observer().notice(fmt::format("Going on without a profile: {}", error.what()));
    return;
  }
  if (!profile.launches.empty()) {
    failures_left_ = kProfileFailuresInARow;
    lab_.record_profile({tried_id_.value(), std::move(profile)});
  } else if (profile.failure.empty()) {
    failures_left_ = 0;
  } else {
    --failures_left_;
    lab_.observer().notice(fmt::format("Going on without a profile{}. Nsight Compute failed: {}",
                                       failures_left_ == 0 ? " from here on" : "",
                                       profile.failure));
  }
}

std::string profile_rows(const Run& run) {
  if (!run.profile) return "";
  std::vector<std::string> rows;
  for (const LaunchProfile& launch : run.profile->profile.launches) {
    rows.push_back(profile_row(launch));
  }
  return fmt::format("{}", fmt::join(rows, "\n"));
}

}  // namespace autokernel
