#include "measured_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "autokernel/support/embedded.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kStallsShown = 3;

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

std::string occupancy(const SizeTiming& timing, const Machine& machine) {
  std::vector<std::string> parts;
  for (const LaunchShape& launch : timing.launches) {
    std::string& part = parts.emplace_back(
        fmt::format("`{}`: {} x {} threads", launch.kernel, launch.blocks, launch.threads));
    const double wave = 1.0 * launch.resident_blocks * machine.multiprocessors;
    if (wave == 0) continue;
    part +=
        fmt::format(", room for {} ({} warps) on a multiprocessor, {:.2f} waves",
                    launch.resident_blocks, launch.resident_blocks * ((launch.threads + 31) / 32),
                    static_cast<double>(launch.blocks) / wave);
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string describe_profile(const Profile& profile) {
  std::vector<std::string> rows(profile.launches.size());
  std::ranges::transform(profile.launches, rows.begin(), profile_row);
  return fmt::format("{}{}", embedded_file("prompts/nsight.md"), fmt::join(rows, "\n"));
}

}  // namespace autokernel
