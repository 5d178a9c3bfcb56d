#include "autokernel/store/archive.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "autokernel/store/ledger.hpp"

namespace autokernel {
namespace {

/// A kernel that only reads its bytes takes 1.5 us longer on an H100 than the memory's rate allows.
/// Overlapping the call before it can hide a part of that.
constexpr double kLaunchUs = 1;
constexpr double kLeastHeadroom = 1.05;

/// Its speed-ups are over the starting kernel.
ArchivedKernel descendant_of(ArchivedKernel kernel, const Run& run, const Experiment& experiment) {
  kernel.id = experiment.id;
  kernel.speedup = run.reached_score(experiment).value_or(kernel.speedup);
  for (std::size_t size = 0; size < kernel.sizes.size(); ++size) {
    const SizeTiming* timing = experiment.timing(run.info.sizes[size]);
    if (timing == nullptr) continue;
    kernel.sizes[size].us = timing->candidate_us;
    kernel.sizes[size].speedup *= size_speedup(*timing).value_or(1);
  }
  return kernel;
}

}  // namespace

std::vector<ArchivedKernel> archive_of(const Run& run) {
  const std::string& card = run.since_baseline().front().machine.name;
  const ArchivedKernel root{.sizes = std::vector<ArchivedKernel::Size>(run.info.sizes.size())};
  std::map<int, ArchivedKernel> sound;
  for (const Experiment& experiment : run.experiments) {
    if (!experiment.is_correct() || run.retraction_of(experiment.source_hash) != nullptr) continue;
    const auto parent = experiment.parent ? sound.find(*experiment.parent) : sound.end();
    // One that leads has passed the failing cases since, whatever became of its parent.
    const bool is_root = parent == sound.end();
    if (is_root && !experiment.leads()) continue;
    sound[experiment.id] = descendant_of(is_root ? root : parent->second, run, experiment);
  }
  if (!sound.contains(run.best().id)) return {};

  const ArchivedKernel best = sound.at(run.best().id);
  std::vector<ArchivedKernel> archive;
  for (auto& [id, kernel] : sound) {
    if (run.at(id).machine.name != card) continue;
    kernel.speedup /= best.speedup;
    for (std::size_t size = 0; size < kernel.sizes.size(); ++size)
      kernel.sizes[size].speedup /= best.sizes[size].speedup;
    archive.push_back(std::move(kernel));
  }
  return archive;
}

std::string archive_table(const Run& run) {
  std::string table = "id\tstatus\tmove\tbase\tspeedup_over_best";
  for (const std::string& size : run.info.sizes) table += '\t' + tsv_cell("us_" + size);
  for (const ArchivedKernel& kernel : archive_of(run)) {
    const Experiment& experiment = run.at(kernel.id);
    const std::optional<int> base = experiment.base ? experiment.base : experiment.parent;
    table += fmt::format("\n{}\t{}\t{}\t{}\t{:.4f}", kernel.id, to_string(experiment.status),
                         experiment.status == Status::baseline ? "" : to_string(experiment.move),
                         base ? std::to_string(*base) : "", kernel.speedup);
    for (const ArchivedKernel::Size& size : kernel.sizes)
      table += size.us ? fmt::format("\t{:.2f}", *size.us) : "\t";
  }
  return table + '\n';
}

std::optional<double> spare_share(const SizeTiming& timing) {
  if (!timing.share_of_limit || !(timing.candidate_us > 0)) return std::nullopt;
  return std::clamp(1 - *timing.share_of_limit - kLaunchUs / *timing.candidate_us, 0.0, 0.9999);
}

std::optional<double> headroom_of(const Run& run) {
  double log_sum = 0;
  double weights = 0;
  for (const SizeTiming& timing : run.best_timings()) {
    const std::optional<double> spare = spare_share(timing);
    if (!spare) return std::nullopt;
    log_sum -= timing.weight * std::log1p(-*spare);
    weights += timing.weight;
  }
  return weights > 0 ? std::optional(std::exp(log_sum / weights)) : std::nullopt;
}

bool is_near_limit(std::optional<double> headroom) {
  return headroom && *headroom < kLeastHeadroom;
}

std::string describe_headroom(std::optional<double> headroom) {
  if (!headroom) return "";
  return fmt::format("about {:.2f}x is left before the GPU's limit{}", *headroom,
                     is_near_limit(headroom) ? ", so further spending is unlikely to pay" : "");
}

}  // namespace autokernel
