#include "autokernel/harness/profiler.hpp"

#include <nlohmann/json.hpp>

#include "autokernel/harness/toolkit_search.hpp"
#include "autokernel/harness/worker_client.hpp"

namespace autokernel {
namespace {

std::vector<std::string> under_profiler(const fs::path& profiler, const fs::path& log,
                                        std::vector<std::string> worker) {
  // To the profiler, /proc/self/exe is the profiler.
  if (worker.front().starts_with('/')) worker.front() = fs::canonical(worker.front());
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

Profile run_profiler(const nlohmann::json& job, JudgeOptions options) {
  const std::optional<fs::path> profiler = find_tool("ncu");
  if (!profiler) return {};
  const TemporaryFolder folder;
  const fs::path log = folder.path() / "log.csv";
  write_file(log, "");
  try {
    options.worker_command = under_profiler(*profiler, log, options.worker_command);
    // It unpacks files into its home.
    const auto names =
        run_job(job, options, options.call_timeout, {{"HOME", folder.path()}}).get<Profile>();
    return read_profile(read_file(log), names.launches);
  } catch (const Stopped&) {
    throw;
  } catch (const std::exception& error) {
    // The profiler's own complaint says more than the worker's end does.
    const std::string complaint = profiler_error(read_file(log));
    return {.failure = complaint.empty() ? error.what() : complaint};
  }
}

}  // namespace autokernel
