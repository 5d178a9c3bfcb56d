#include "autokernel/store/run_writer.hpp"

#include <algorithm>

#include "autokernel/conversation/plain_text.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "autokernel/store/archive.hpp"
#include "autokernel/store/ledger.hpp"
#include "autokernel/store/lessons.hpp"
#include "records.hpp"

namespace autokernel {
namespace {

void write_exchanges(const fs::path& folder, const std::vector<Exchange>& exchanges) {
  for (std::size_t index = 0; index < exchanges.size(); ++index) {
    const Exchange& exchange = exchanges[index];
    const auto file = [&](std::string_view kind) { return folder / exchange_file(kind, index); };
    if (!exchange.prompt.empty()) write_file(file("prompt"), exchange.prompt);
    write_file(file("reply"), exchange.reply);
    const std::vector<Turn>& turns = exchange.conversation.turns;
    if (!turns.empty()) write_file(file("conversation"), turns_text(turns));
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
    if (is_partial_file(entry.path())) fs::remove(entry.path(), ignored);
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
  if (fs::is_symlink(folder / "best")) fs::remove(folder / "best");
  for (const fs::path& place : {folder, folder / "base", folder / "best"}) {
    remove_partial_files(place);
  }
}

RunWriter::~RunWriter() {
  prune_pending(lock_.moved_to().value_or(run_.folder));
}

void RunWriter::require_in_place() const {
  const std::optional<fs::path> moved_to = lock_.moved_to();
  if (!moved_to) return;
  throw Error("{} was moved or deleted while in use. It is now {}: name that with --run.",
              run_.folder.string(), moved_to->string());
}

void RunWriter::start(RunInfo info, const SourceTree& base, const Target* target) {
  require_in_place();
  run_.info = std::move(info);
  if (target != nullptr) run_.info.target_hash = hash_target(*target);
  write_record(run_.folder / kStartingFile, run_.info);
  // A start that was killed may have left another target's files.
  const fs::path copy = run_.folder / kTargetFolder;
  for (const fs::path& left : {copy, run_.folder / kPendingFolder, run_.experiment_folder(0)}) {
    fs::remove_all(left);
  }
  fs::create_directory(run_.folder / "base");
  write_kernel_folder(run_.folder / "base", base);
  if (target == nullptr) return;
  for (const auto& [name, text] : target_folder_files(*target)) write_file(copy / name, text);
}

const Experiment& RunWriter::record(Experiment experiment, const std::string& diff,
                                    const std::vector<Exchange>& exchanges,
                                    const std::string& slot) {
  require_in_place();
  experiment.id = has_started() ? run_.experiments.back().id + 1 : 0;
  while (fs::exists(run_.experiment_folder(experiment.id))) ++experiment.id;
  experiment.utc = utc_now();

  const fs::path staging = pending_folder(run_.folder, slot);
  clear_all_but_journal(staging);
  write_exchanges(staging, exchanges);
  if (!diff.empty()) write_file(staging / "change.diff", diff);
  write_record(staging / "verdict.json", experiment);

  const fs::path folder = run_.experiment_folder(experiment.id);
  rename_durably(staging, folder);
  if (!has_started()) rename_durably(run_.folder / kStartingFile, run_.folder / kRunFile);
  std::error_code ignored;
  fs::remove(folder / kJournalFile, ignored);
  if (experiment.leads()) {
    run_.gain.reset();
    run_.profile.reset();
  }
  return run_.experiments.emplace_back(std::move(experiment));
}

void RunWriter::take_in_retractions() {
  require_in_place();
  if (read_retractions(run_.folder).size() != run_.retractions.size()) run_.take_in_retractions();
}

void RunWriter::record_gain(Gain gain) {
  require_in_place();
  write_record(run_.folder / kGainFile, gain);
  run_.gain = std::move(gain);
}

void RunWriter::record_lessons(const std::vector<Lessons>& lessons) {
  if (lessons.empty()) return;
  require_in_place();
  run_.lessons = merge_lessons(run_.lessons, lessons);
  write_record(run_.folder / kLessonsFile, LessonsFile{run_.lessons});
}

void RunWriter::record_peers(Peers peers) {
  require_in_place();
  write_record(run_.folder / kPeersFile, peers);
  run_.peers = std::move(peers);
}

void RunWriter::record_profile(BestProfile profile) {
  if (profile.id != run_.best().id) return;
  require_in_place();
  write_record(run_.folder / kProfileFile, profile);
  run_.profile = std::move(profile);
}

void RunWriter::write_ledger() {
  require_in_place();
  write_file(run_.folder / "results.tsv", results_table(run_));
  write_file(run_.folder / "archive.tsv", archive_table(run_));
  write_file(run_.folder / "notes.md", notes_page(run_));
}

std::optional<fs::path> RunWriter::write_best(const SourceTree& kernel,
                                              const SourceTree& previous) const {
  require_in_place();
  const fs::path best = run_.folder / "best";
  const SourceTree found = kernel_in(best);
  if (found == kernel) return std::nullopt;

  const std::string hash = hash_tree(found);
  const auto led_with_it = [&](const Experiment& experiment) {
    return (experiment.leads() || experiment.is_retracted) && experiment.source_hash == hash;
  };
  const auto is_known = [&](const auto& file) {
    return holds_file(kernel, file) || holds_file(previous, file);
  };
  const bool is_ours = std::ranges::any_of(run_.experiments, led_with_it) ||
                       (!found.empty() && std::ranges::all_of(found, is_known));
  std::optional<fs::path> moved_to;
  if (!is_ours && fs::exists(best) && !(fs::is_directory(best) && fs::is_empty(best))) {
    for (int number = 1; !moved_to || fs::exists(fs::symlink_status(*moved_to)); ++number) {
      moved_to = run_.folder / fmt::format("best-edited-{}", number);
    }
    fs::rename(best, *moved_to);
  }
  fs::create_directory(best);
  write_kernel_folder(best, kernel);
  return moved_to;
}

void write_digest(const fs::path& run_folder, const Digest& digest) {
  write_record(run_folder / kDigestFile, digest);
}

}  // namespace autokernel
