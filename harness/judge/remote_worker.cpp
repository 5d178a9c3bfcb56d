#include <poll.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <iostream>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "remote.hpp"
#include "worker_client.hpp"

namespace autokernel {
namespace {

constexpr Seconds kPulseInterval{1};
constexpr Seconds kWatchInterval{0.1};
/// A link that dies without closing must not hold a card for good.
constexpr unsigned kRequestPatienceSeconds = 600;

/// Any thread may call this, since stdio writes a string whole.
void tell_driver(const char* key, const nlohmann::json& value) {
  const std::string json =
      nlohmann::json{{key, value}}.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  const std::string line = fmt::format("{}{}\n", kMessageMark, json);
  if (std::fputs(line.c_str(), stdout) < 0 || std::fflush(stdout) != 0) request_stop();
}

/// Shows the driver that we live, and stops the work once the driver has gone.
void watch_link(const std::stop_token& dismissal) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any wakeup;
  for (Stopwatch since_pulse; !dismissal.stop_requested();) {
    pollfd input{STDIN_FILENO, POLLRDHUP, 0};
    if (poll(&input, 1, 0) > 0) return request_stop();
    if (since_pulse.elapsed() > kPulseInterval) {
      tell_driver("pulse", true);
      since_pulse = {};
    }
    wakeup.wait_for(lock, dismissal, kWatchInterval, [] { return false; });
  }
}

nlohmann::json read_request() {
  if (isatty(STDIN_FILENO) != 0) {
    throw Unreachable("a terminal would garble the stream. Leave out ssh's -t or srun's --pty.");
  }
  alarm(kRequestPatienceSeconds);
  std::string line;
  std::getline(std::cin, line);
  alarm(0);
  nlohmann::json request = nlohmann::json::parse(line, nullptr, false);
  if (request.is_object()) return request;
  throw Unreachable(
      "standard input does not reach the worker. Leave out ssh's -n, or give a container -i.");
}

std::unique_ptr<Judge> open_alike_judge(const nlohmann::json& request, const Target& target,
                                        const JudgeOptions& options, JudgeFactory factory) {
  try {
    std::unique_ptr<Judge> judge = factory(target, options);
    if (request.contains("machine")) require_alike(request["machine"], judge->machine());
    return judge;
  } catch (const Error& error) {
    throw Unreachable("{}", error.what());
  }
}

nlohmann::json answer_request(const nlohmann::json& request, JudgeFactory factory) {
  const JudgeOptions options{
      .device = {request.at("device")},
      .on_stage = [](const std::string& stage) { tell_driver("stage", stage); },
      .compile_timeout = Seconds(request.at("compile_seconds").get<double>()),
      .call_timeout = Seconds(request.at("call_seconds").get<double>()),
      .compile_memory_bytes = request.at("compile_memory_bytes")};
  const std::string job = request.at("job");
  if (job == "toolkit") return probe_toolkit(options, request.at("capability"));
  if (job == "machine") return probe_machine(options);

  Target target = parse_target(request.at("target_files"), request.at("parameters"));
  target.ptx_headers = request.at("ptx_headers");
  const auto kernel = request.value("kernel", SourceTree{});
  const auto parent = request.value("parent", SourceTree{});
  const auto seed = request.value("seed", std::uint64_t{0});
  if (job == "compile") return compile_only(target, kernel, request.at("capability"), options);
  if (job == "time") {
    return time_repeatedly(target, kernel, parent, request.at("runs"), seed, options);
  }
  const std::unique_ptr<Judge> judge = open_alike_judge(request, target, options, factory);
  if (job == "open") return judge->machine();
  if (job == "profile") return judge->profile(kernel, request.at("sizes"));
  judge->always_check(request.at("failing_cases"));
  if (job == "compare") judge->prepare({parent, kernel});
  const Verdict verdict = job == "check" ? judge->check(kernel, seed)
                          : job == "bench"
                              ? judge->bench(kernel, seed, request.at("sustained"))
                              : judge->compare(kernel, parent, seed, request.at("judged_code"));
  nlohmann::json answer = verdict;
  answer["failing_case"] = verdict.failing_case;
  answer["skipped_nvcc_build"] = verdict.skipped_nvcc_build;
  return answer;
}

}  // namespace

int run_remote_worker(JudgeFactory factory) {
  tell_driver("hello", {{"version", AUTOKERNEL_VERSION}, {"harness_hash", harness_hash()}});
  try {
    const std::jthread watcher(watch_link);
    const nlohmann::json request = read_request();
    stop_on_signals();
    const nlohmann::json result = answer_request(request, factory);
    // A scheduler signals the compiler too, whose failure would then pass for the kernel's.
    throw_if_stopped();
    tell_driver("result", result);
    return 0;
  } catch (const RivalFailure& failure) {
    tell_driver("rival", {failure.verdict, failure.verdict.failing_case});
  } catch (const Unreachable& error) {
    tell_driver("unusable", error.what());
  } catch (const std::exception& error) {
    tell_driver("error", stop_requested() ? "the worker was told to stop." : error.what());
  }
  return 2;
}

}  // namespace autokernel
