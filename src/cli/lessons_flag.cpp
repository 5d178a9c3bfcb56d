#include "autokernel/store/lessons.hpp"
#include "autokernel/store/plan_run.hpp"
#include "run_plan.hpp"

namespace autokernel {
namespace {

/// The run in the folder, or each of a night over a plan.
std::vector<std::shared_ptr<const Run>> runs_in(const fs::path& folder) {
  std::vector<std::shared_ptr<const Run>> runs;
  if (is_plan(folder)) runs = read_plan_run(plan_folder(folder), read_plan(folder)).runs;
  if (std::optional<Run> run = read_run(folder)) runs = {std::make_shared<const Run>(*run)};
  std::erase(runs, nullptr);
  if (!runs.empty()) return runs;
  throw Error("--lessons {} holds no run. Name an earlier run's folder, such as results/gemm.",
              folder.string());
}

}  // namespace

std::vector<Lessons> chosen_lessons(const Arguments& arguments, const RunPlan& plan, bool is_part) {
  std::vector<Lessons> all;
  for (const std::string& folder : arguments.lessons) {
    if (std::error_code missing; fs::equivalent(folder, plan.folder, missing))
      throw Error("--lessons {} is this run, which knows its own. Leave the flag out.", folder);
    const bool must_match = is_part || is_plan(folder);
    for (const auto& run : runs_in(folder)) {
      if (run->info.machine.is_cpu && !plan.device.is_cpu()) {
        throw Error(
            "--lessons {} is a rehearsal, whose times say nothing about a GPU. Leave it out.",
            folder);
      }
      const bool matches = run->info.target == plan.target.name &&
                           (!is_part || run->info.parameters == plan.target.parameters);
      if (matches || !must_match) all = merge_lessons(all, lessons_of(*run));
    }
  }
  return all;
}

}  // namespace autokernel
