#include "autokernel/store/run.hpp"

#include <algorithm>
#include <cmath>

#include "autokernel/spec/target_folder.hpp"
#include "autokernel/store/night.hpp"
#include "autokernel/support/text.hpp"
#include "records.hpp"

namespace autokernel {
namespace {

/// Far past any real one. The report draws scores on a logarithmic scale.
constexpr double kLargestScore = 1e12;

void verify_chain(const Run& run) {
  for (const Experiment& experiment : run.experiments) {
    const bool is_first = &experiment == &run.experiments.front();
    const bool is_linked = is_first
                               ? experiment.status == Status::baseline && !experiment.parent
                               : experiment.parent && *experiment.parent < experiment.id &&
                                     std::ranges::binary_search(run.experiments, *experiment.parent,
                                                                {}, &Experiment::id);
    const bool has_score = experiment.score > 1 / kLargestScore && experiment.score < kLargestScore;
    if (!is_linked || (experiment.leads() && !has_score)) {
      throw Error(
          "{} does not follow from the experiments before it. Restore them from a copy, "
          "or start a new run with --run DIR.",
          run.experiment_folder(experiment.id).string());
    }
  }
}

/// A link in a folder from elsewhere could have a file of this machine read, changed or deleted.
void refuse_linked_records(const fs::path& folder) {
  for (const std::string_view name : std::initializer_list<std::string_view>{
           "base", "experiments", kTargetFolder, kPendingFolder, kRetractionsFolder}) {
    refuse_link(folder / name);
    // A live run may rename a folder meanwhile.
    std::error_code gone;
    for (fs::recursive_directory_iterator
             entry(folder / name, fs::directory_options::skip_permission_denied, gone),
         end;
         entry != end; entry.increment(gone)) {
      refuse_link(entry->path());
    }
  }
}

}  // namespace

Target Run::target() const {
  if (info.target_hash.empty()) return builtin_target(info.target, info.parameters);
  const fs::path copy = folder / kTargetFolder;
  if (std::error_code missing; !fs::exists(copy, missing)) {
    throw Error("{} is missing. Restore it from a copy of the run, or of its target's folder.",
                copy.string());
  }
  Target own = read_target_folder(copy, info.parameters);
  if (hash_target(own) != info.target_hash) {
    throw Error(
        "{0} was changed after the run began: the target's hash differs. Restore it, or start a "
        "new run with --run NEW --target {0} --from {1}.",
        copy.string(), (folder / "best").string());
  }
  own.is_builtin = equals_a_builtin(own);
  return own;
}

const Experiment& Run::at(int id) const {
  const auto found = std::ranges::lower_bound(experiments, id, {}, &Experiment::id);
  if (found == experiments.end() || found->id != id) {
    throw Error("{} has no experiment {}; its last is {}. See results.tsv there for the ids.",
                folder.string(), id, experiments.back().id);
  }
  return *found;
}

const Experiment& Run::best() const {
  const auto found = std::find_if(experiments.rbegin(), experiments.rend(),
                                  [](const Experiment& experiment) { return experiment.leads(); });
  return found == experiments.rend() ? experiments.front() : *found;
}

const Experiment& Run::start() const {
  const Experiment* first = &best();
  while (first->parent && !at(*first->parent).is_blank()) first = &at(*first->parent);
  return *first;
}

const Retraction* Run::retraction_of(const std::string& source_hash) const {
  const auto found = std::ranges::find(retractions, source_hash, &Retraction::source_hash);
  return found == retractions.end() ? nullptr : &*found;
}

void Run::take_in_retractions() {
  retractions = read_retractions(folder);
  for (Experiment& experiment : experiments) {
    const Retraction* retraction = retraction_of(experiment.source_hash);
    if (retraction == nullptr || !experiment.leads()) continue;
    experiment.is_retracted = true;
    if (experiment.status == Status::kept) experiment.status = Status::retracted;
    experiment.reason =
        fmt::format("A later check rejected this kernel as {}: {}",
                    to_string(retraction->verdict.outcome), retraction->verdict.reason);
  }
  if (gain && gain->id != best().id) gain.reset();
  if (profile && profile->id != best().id) profile.reset();
}

std::span<const Experiment> Run::since_baseline() const {
  std::size_t first = experiments.size() - 1;
  while (experiments[first].status != Status::baseline) --first;
  return std::span(experiments).subspan(first);
}

std::vector<const Experiment*> Run::lineage(int id) const {
  std::vector<const Experiment*> chain = {&at(id)};
  while (chain.back()->parent) chain.push_back(&at(*chain.back()->parent));
  std::reverse(chain.begin(), chain.end());
  return chain;
}

std::vector<SizeTiming> Run::best_timings() const {
  if (!best().leads()) return {};
  const std::vector<const Experiment*> chain = lineage(best().id);
  std::vector<SizeTiming> timings;
  for (const std::string& size : info.sizes) {
    const SizeTiming* latest = nullptr;
    for (const Experiment* ancestor : chain) {
      const SizeTiming* timing = ancestor->timing(size);
      if (timing != nullptr || ancestor->status == Status::baseline) latest = timing;
    }
    if (latest != nullptr) timings.push_back(*latest);
  }
  return timings;
}

std::vector<SizeTiming> Run::timings_since_start() const {
  std::vector<SizeTiming> sizes = best_timings();
  const Experiment& origin = start();
  const bool is_same_machine = origin.id >= since_baseline().front().id;
  for (SizeTiming& size : sizes) {
    const SizeTiming* first = is_same_machine ? origin.timing(size.name) : nullptr;
    size.parent_us = first != nullptr ? first->candidate_us : std::nullopt;
    size.log_speedups.clear();
    if (size.parent_us)
      size.log_speedups = {std::log(*size.parent_us / size.candidate_us.value_or(1))};
    if (!gain) continue;
    const auto fresh = std::ranges::find(gain->run.sizes, size.name, &SizeTiming::name);
    if (fresh != gain->run.sizes.end() && fresh->candidate_us) size = *fresh;
  }
  return sizes;
}

std::optional<double> Run::reached_score(const Experiment& experiment) const {
  if (experiment.score || !experiment.parent) return experiment.score;
  const std::optional<double> speedup = experiment.last_speedup();
  return speedup ? std::optional(at(*experiment.parent).score.value_or(1) * *speedup)
                 : std::nullopt;
}

Usage Run::total_usage() const {
  return account_usage(*this);
}

fs::path Run::experiment_folder(int id) const {
  return folder / "experiments" / fmt::format("{:04}", id);
}

std::string Run::diff(const Experiment& experiment) const {
  // As text, so that a checkout with CRLF line ends still replays.
  if (!experiment.has_diff()) return "";
  return normalize_text(read_file(experiment_folder(experiment.id) / "change.diff"));
}

std::string Run::conversation(const Experiment& experiment) const {
  std::string text;
  for (std::size_t index = 0; index < std::max<std::size_t>(experiment.attempts.size(), 1);
       ++index) {
    const fs::path path = experiment_folder(experiment.id) / exchange_file("conversation", index);
    refuse_link(path);
    if (std::error_code missing; !fs::exists(path, missing)) continue;
    if (index > 0) text += fmt::format("# Repair {}\n\n", index);
    text += read_text(path);
  }
  return text;
}

std::optional<Run> read_run(const fs::path& folder) {
  std::error_code missing;
  const bool has_started = fs::exists(folder / kRunFile, missing);
  if (has_started || fs::exists(folder / kStartingFile, missing)) refuse_linked_records(folder);
  if (!has_started) return std::nullopt;
  Run run{.folder = folder, .info = read_record<RunInfo>(folder / kRunFile)};
  // Listed at once, since a live run may add to the folder while the records are read.
  const std::vector<fs::path> folders(fs::directory_iterator(folder / "experiments", missing), {});
  for (const fs::path& path : folders) {
    if (!fs::exists(path / "verdict.json", missing)) continue;
    auto experiment = read_record<Experiment>(path / "verdict.json");
    // A copy such as "0007 (copy)" is not a second experiment 7.
    if (path == run.experiment_folder(experiment.id))
      run.experiments.push_back(std::move(experiment));
  }
  if (run.experiments.empty()) {
    throw Error(
        "{} holds a run of {}, but its experiments/ is missing or empty. Restore that from a copy, "
        "or start a new run in another folder, with --run NEW --from {}.",
        folder.string(), run.info.target, (folder / "best").string());
  }
  std::ranges::sort(run.experiments, {}, &Experiment::id);
  verify_chain(run);
  run.digest = read_if_sound<Digest>(folder / kDigestFile).value_or(Digest{});
  run.lessons = read_if_sound<LessonsFile>(folder / kLessonsFile).value_or(LessonsFile{}).runs;
  run.gain = read_if_sound<Gain>(folder / kGainFile);
  if (run.gain && !run.gain->run.speedup) run.gain.reset();
  run.peers = read_if_sound<Peers>(folder / kPeersFile);
  run.profile = read_if_sound<BestProfile>(folder / kProfileFile);
  run.take_in_retractions();
  return run;
}

}  // namespace autokernel
