#pragma once

#include <memory>
#include <string>
#include <vector>

#include "autokernel/judge/pool.hpp"
#include "commands.hpp"
#include "console.hpp"

// From --device and --launcher to workers: one for each device behind each launcher.
namespace autokernel {

int count_workers(const Arguments& arguments);

/// `device` stands in where --device was not given.
std::vector<JudgeOptions> worker_options(const Arguments& arguments, DeviceId device);

/// For a command that takes one worker. Its stages appear on the console.
JudgeOptions first_worker(const Arguments& arguments, DeviceId device, Console& console);

/// Such as "GPU 1 behind `ssh gpubox`".
std::string worker_name(const JudgeOptions& options);

/// A launcher is taken at its word, since asking may be a wait in a queue.
bool may_have_gpu(const Arguments& arguments);

struct Crew {
  std::vector<std::unique_ptr<Judge>> judges;
  std::vector<Worker> workers;
  bool is_worth_listing = false;

  const Machine& machine() const { return judges.front()->machine(); }
};

/// Probes all workers at once. Throws Error if one cannot be used or their cards are unlike.
Crew open_crew(const Target& target, const Arguments& arguments, DeviceId device, Console& console);

/// The machine, and a line for each worker unless there is just a local one.
std::string describe_crew(const Crew& crew);

}  // namespace autokernel
