#include "autokernel/store/run_writer.hpp"

#include <algorithm>

#include "autokernel/harness/target_folder.hpp"
#include "records.hpp"

namespace autokernel {
namespace {

void write_exchanges(const fs::path& folder, const std::vector<Exchange>& exchanges) {
  for (std::size_t index = 0; index < exchanges.size(); ++index) {
    const std::string suffix = index == 0 ? ".md" : fmt::format("-{}.md", index + 1);
    const Exchange& exchange = exchanges[index];
    if (!exchange.prompt.empty()) write_file(folder / ("prompt" + suffix), exchange.prompt);
    write_file(folder / ("reply" + suffix), exchange.reply);
  }
}

/// Removes what an interrupted `record` left behind.
void clear_all_but_journal(const fs::path& folder) {
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(folder, missing)) {
    if (entry.path().filename() != kJournalFile) fs::remove_all(entry.path());
  }
}

/// Empty if the folder holds no readable kernel.
SourceTree kernel_in(const fs::path& folder) {
  try {
    return read_kernel_folder(folder);
  } catch (const Error&) {
    return {};
  }
}

bool holds_file(const SourceTree& kernel, const SourceTree::value_type& file) {
  const auto found = kernel.find(file.first);
  return found != kernel.end() && found->second == file.second;
}

void remove_partial_files(const fs::path& folder) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".partial") fs::remove(entry.path(), ignored);
  }
}

/// Removes pending/ and each folder in it, unless that holds something of worth.
void prune_pending(const fs::path& run_folder) {
  std::error_code ignored;
  for (const auto& slot : fs::directory_iterator(run_folder / kPendingFolder, ignored)) {
    fs::remove(slot.path() / kRoomFile, ignored);
    fs::remove(slot.path(), ignored);
  }
  fs::remove(run_folder / kPendingFolder, ignored);
}

}  // namespace

RunWriter::RunWriter(const fs::path& folder)
    : lock_(folder), run_(read_run(folder).value_or(Run{.folder = folder})) {
  for (const fs::path& place : {folder, folder / "base", folder / "best"}) {
    remove_partial_files(place);
  }
}

RunWriter::~RunWriter() {
  prune_pending(run_.folder);
}

void RunWriter::start(RunInfo info, const SourceTree& base, const Target* target) {
  run_.info = std::move(info);
  if (target != nullptr) run_.info.target_hash = hash_target(*target);
  write_record(run_.folder / "run.json", run_.info);
  write_kernel_folder(run_.folder / "base", base);
  if (target == nullptr) return;
  // A start that was killed may have left another target's files.
  const fs::path copy = run_.folder / kTargetFolder;
  fs::remove_all(copy);
  for (const auto& [name, text] : target_folder_files(*target)) write_file(copy / name, text);
}

const Experiment& RunWriter::record(Experiment experiment, const std::string& diff,
                                    const std::vector<Exchange>& exchanges,
                                    const std::string& slot) {
  experiment.id = has_started() ? run_.experiments.back().id + 1 : 0;
  while (fs::exists(run_.experiment_folder(experiment.id))) ++experiment.id;
  experiment.utc = utc_now();

  const fs::path staging = pending_folder(run_.folder, slot);
  clear_all_but_journal(staging);
  write_exchanges(staging, exchanges);
  if (!diff.empty()) write_file(staging / "change.diff", diff);
  write_record(staging / "verdict.json", experiment);

  const fs::path folder = run_.experiment_folder(experiment.id);
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (!error) fs::rename(staging, folder, error);
  if (error) {
    throw Error("cannot create {}: {}. Make room or mend the permissions, then run again.",
                folder.string(), error.message());
  }
  fs::remove(folder / kJournalFile, error);
  if (experiment.leads()) {
    run_.gain.reset();
    run_.profile.reset();
  }
  return run_.experiments.emplace_back(std::move(experiment));
}

void RunWriter::record_gain(Gain gain) {
  write_record(run_.folder / kGainFile, gain);
  run_.gain = std::move(gain);
}

void RunWriter::record_profile(BestProfile profile) {
  if (profile.id != run_.best().id) return;
  write_record(run_.folder / kProfileFile, profile);
  run_.profile = std::move(profile);
}

void RunWriter::write_ledger() {
  write_file(run_.folder / "results.tsv", ledger_.results_table());
  write_file(run_.folder / "notes.md", ledger_.notes_page());
}

std::optional<fs::path> RunWriter::write_best(const SourceTree& kernel,
                                              const SourceTree& previous) const {
  const fs::path best = run_.folder / "best";
  const SourceTree found = kernel_in(best);
  if (found == kernel) return std::nullopt;

  const std::string hash = hash_tree(found);
  const auto led_with_it = [&](const Experiment& experiment) {
    return experiment.leads() && experiment.source_hash == hash;
  };
  const auto is_known = [&](const auto& file) {
    return holds_file(kernel, file) || holds_file(previous, file);
  };
  const bool is_ours = std::ranges::any_of(run_.experiments, led_with_it) ||
                       (!found.empty() && std::ranges::all_of(found, is_known));
  std::optional<fs::path> moved_to;
  if (!is_ours && fs::exists(best) && !fs::is_empty(best)) {
    for (int number = 1; !moved_to || fs::exists(*moved_to); ++number) {
      moved_to = run_.folder / fmt::format("best-edited-{}", number);
    }
    fs::rename(best, *moved_to);
  }
  write_kernel_folder(best, kernel);
  return moved_to;
}

void write_digest(const fs::path& run_folder, const Digest& digest) {
  write_record(run_folder / kDigestFile, digest);
}

}  // namespace autokernel
