#include "profiler.hpp"

#include <nlohmann/json.hpp>

#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/support/error.hpp"
#include "worker_client.hpp"

namespace autokernel {
namespace {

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

Profile run_profiler(const nlohmann::json& job, JudgeOptions options) {
  const std::optional<fs::path> profiler = find_tool("ncu");
  if (!profiler) return {};
  const TemporaryFolder folder;
  const fs::path log = folder.path() / "log.csv";
  write_file(log, "");
  options.worker_command = under_profiler(*profiler, log, options.worker_command);
  std::string failure;
  try {
    // It unpacks files into its home.
    const Profile names = run_job(job, options, options.call_timeout, {{"HOME", folder.path()}});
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
