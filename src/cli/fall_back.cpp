#include "autokernel/lab/lineage.hpp"
#include "autokernel/report/report.hpp"
#include "autokernel/store/run_writer.hpp"
#include "describe.hpp"
#include "setup.hpp"

namespace autokernel {
namespace {

/// A live run does this itself.
void rebuild_derived_files(const fs::path& folder) {
  try {
    RunWriter writer(folder);
    const Run& run = writer.run();
    writer.write_best(run.best().leads() ? rebuild_kernel(run, run.best().id) : SourceTree());
    writer.write_ledger();
    write_file(report_path(run), report_page(run));
  } catch (const RunInUse&) {
    return;
  }
}

bool retract_experiment(const Run& run, int id, Judge& judge, const Verdict& verdict) {
  return run.at(id).leads() &&
         retract_if_wrong(run.folder, run.since_baseline().front().machine.name, judge,
                          rebuild_kernel(run, id), verdict);
}

}  // namespace

void fall_back_if_wrong(const Run& run, int id, Judge& judge, const Verdict& verdict,
                        Console& console) {
  try {
    if (retract_experiment(run, id, judge, verdict)) fall_back(run, judge, console);
  } catch (const Error& error) {
    // The folder may be read-only. The verdict stands all the same.
    console.print(fmt::format("The run could not be brought up to date: {}", error.what()));
  }
}

void fall_back(Run run, Judge& judge, Console& console) {
  for (run.take_in_retractions(); run.best().leads(); run.take_in_retractions()) {
    rebuild_derived_files(run.folder);
    const int best = run.best().id;
    const Verdict verdict = judge.check(rebuild_kernel(run, best), random_seed());
    if (!retract_experiment(run, best, judge, verdict)) break;
  }
  if (!run.best().leads()) rebuild_derived_files(run.folder);
  console.show_stage("");
  console.print(describe_progress(run));
}

}  // namespace autokernel
