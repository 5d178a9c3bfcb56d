#include "workers.hpp"

#include <future>

#include "autokernel/lab/baton.hpp"
#include "autokernel/support/error.hpp"
#include "describe.hpp"

namespace autokernel {

int count_workers(const Arguments& arguments) {
  return static_cast<int>(worker_options(arguments, {}).size());
}

std::vector<JudgeOptions> worker_options(const Arguments& arguments, DeviceId device) {
  std::vector<std::optional<Launcher>> launchers(arguments.launchers.begin(),
                                                 arguments.launchers.end());
  if (launchers.empty()) launchers.emplace_back();
  std::vector<JudgeOptions> all;
  for (const std::optional<Launcher>& launcher : launchers) {
    for (const DeviceId id : arguments.devices.empty() ? std::vector{device} : arguments.devices) {
      all.push_back({.device = id, .launcher = launcher});
    }
  }
  return all;
}

JudgeOptions first_worker(const Arguments& arguments, DeviceId device, Console& console) {
  JudgeOptions options = worker_options(arguments, device).front();
  options.on_stage = [&console](const std::string& stage) { console.show_stage(stage); };
  return options;
}

std::string worker_name(const JudgeOptions& options) {
  const DeviceId device = options.device;
  return (device.is_cpu() ? "cpu" : fmt::format("GPU {}", device.index)) +
         (options.launcher ? fmt::format(" behind `{}`", options.launcher->text) : "");
}

bool may_have_gpu(const Arguments& arguments) {
  return !arguments.launchers.empty() || has_gpu();
}

Crew open_crew(const Target& target, const Arguments& arguments, DeviceId device,
               Console& console) {
  const std::vector<JudgeOptions> all = worker_options(arguments, device);
  Crew crew{.is_worth_listing = all.size() > 1 || !arguments.launchers.empty()};
  std::vector<std::future<std::unique_ptr<Judge>>> openings;
  for (JudgeOptions options : all) {
    const std::string label = all.size() > 1 ? fmt::format("worker {}", openings.size() + 1) : "";
    const std::string name = worker_name(options);
    crew.workers.push_back({.name = label.empty() ? name : fmt::format("{} ({})", label, name)});
    options.on_stage = [&console, prefix = label.empty() ? "" : label + ": "](
                           const std::string& stage) { console.show_stage(prefix + stage); };
    openings.push_back(
        std::async(std::launch::async, arguments.judge_factory, std::cref(target), options));
  }
  try {
    for (std::size_t index = 0; index < all.size(); ++index) {
      crew.workers[index].judge = crew.judges.emplace_back(openings[index].get()).get();
      require_alike(crew.machine(), crew.judges.back()->machine());
    }
  } catch (const Error&) {
    // The others may be waiting in a queue.
    stop_threads([&] { openings.clear(); });
    throw;
  }
  return crew;
}

std::string describe_crew(const Crew& crew) {
  std::string text = describe_machine(crew.machine());
  if (!crew.is_worth_listing) return text;
  for (const Worker& worker : crew.workers) text += "\n          " + worker.name;
  return text;
}

}  // namespace autokernel
