#include "autokernel/lab/lineage.hpp"

#include "autokernel/edit/edit.hpp"
#include "autokernel/support/error.hpp"
#include "merge.hpp"

namespace autokernel {
namespace {

Error changed_since_recorded(const fs::path& path) {
  return Error(
      "{} was changed after it was recorded: the kernel's hash differs. Restore it, or start a "
      "new run with --run NEW --from DIR.",
      path.string());
}

}  // namespace

SourceTree rebuild_kernel(const Run& run, int id) {
  if (run.at(id).is_blank()) return {};
  if (const Experiment& last = run.at(id); last.source_hash.empty()) {
    throw Error("experiment {} is {} and has no kernel of its own. Choose one that has a diff.", id,
                to_string(last.status));
  }
  SourceTree kernel;
  if (!run.experiments.front().is_blank()) kernel = read_kernel_folder(run.folder / "base");
  for (const Experiment* step : run.lineage(id)) {
    if (step->is_blank()) continue;
    fs::path source = run.folder / "base";
    if (step->has_diff()) {
      source = run.experiment_folder(step->id) / "change.diff";
      const std::string diff = run.diff(*step);
      try {
        kernel = apply_exact_diff(kernel, diff);
      } catch (const Error&) {
        throw changed_since_recorded(source);
      }
    }
    if (hash_tree(kernel) != step->source_hash) throw changed_since_recorded(source);
  }
  return kernel;
}

Journal branch_from(const Run& run, int id) {
  const int best = run.best().id;
  if (id == best) return {.origin = best};
  const Experiment& base = run.at(id);
  Journal journal{.draft = {.base = id},
                  .origin = base.leads() ? id : base.parent.value_or(id),
                  .kernel = rebuild_kernel(run, id)};
  if (base.leads() || journal.origin == best) return journal;
  if (auto merged = merge_kernels(rebuild_kernel(run, journal.origin), *journal.kernel,
                                  rebuild_kernel(run, best))) {
    journal.kernel = std::move(merged);
    journal.origin = best;
  }
  return journal;
}

std::set<std::string> judged_code(std::span<const Experiment> experiments) {
  std::set<std::string> hashes;
  for (const Experiment& experiment : experiments) {
    // A timeout may have been a busy machine's fault, so that code may be tried again.
    if (!experiment.verdict || experiment.status == Status::timeout) continue;
    if (!experiment.verdict->code_hash.empty()) hashes.insert(experiment.verdict->code_hash);
  }
  return hashes;
}

}  // namespace autokernel
