// Studies, as a worker does them.
#include "study.hpp"

#include <algorithm>

#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/measure/stages.hpp"
#include "autokernel/measure/timeline.hpp"

namespace autokernel {

Target public_part(Target target, const std::vector<std::string>& sizes) {
  target.hidden_sizes.clear();
  if (sizes.empty()) return target;
  for (SizeSet* set : {&target.gpu_sizes, &target.cpu_sizes}) {
    for (auto* list : {&set->scored, &set->off_grid}) {
      std::erase_if(*list, [&](const auto& size) { return !std::ranges::count(sizes, size.name); });
    }
  }
  return target;
}

Study carry_out(const job::Observe& job, const TargetKernels& target, const StageReport& report) {
  report("loading the kernel");
  const LoadedKernel kernel(target, job.kernel);
  Study study;
  if (job.kind == Question::Kind::check) {
    study.verdict.worst_error =
        check_kernel(target, {.kernel = &kernel, .seed = job.seed, .whole_domain = false}, report);
  } else if (job.kind == Question::Kind::time) {
    std::optional<LoadedKernel> rival;
    if (job.second) rival.emplace(target, *job.second);
    study.verdict.runs = {time_kernels(
        target, {.candidate = &kernel, .parent = rival ? &*rival : nullptr, .seed = job.seed},
        report)};
    TimedRun& run = study.verdict.runs.front();
    if (rival && job.sizes.empty()) run.speedup = overall_speedup(run.sizes);
  } else {
    const std::unique_ptr<Module> marked = target.device().load(job.second.value().runnable());
    const SizeSet& sizes = target.target().sizes(target.device().machine().is_cpu);
    for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
      for (const NamedSize& size : *list) {
        study.timelines.push_back(
            record_timeline(target, {&kernel, marked.get(), job.marks, job.seed}, size, report));
      }
    }
  }
  return study;
}

}  // namespace autokernel
