#include "autokernel/lab/lab.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "autokernel/edit/edit.hpp"
#include "autokernel/lab/lineage.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "merge.hpp"

namespace autokernel {
namespace {

constexpr const char* kUnsoundBestAdvice =
    "Run `autokernel doctor`. If the machine is sound, mend a copy of best/ and start from it, "
    "with --from and another --run.";

void require_sound(Judge& judge, const SourceTree& rival) {
  const Verdict verdict = judge.bench(rival, random_seed(), false);
  if (verdict.outcome == Outcome::passed) return;
  throw Error("the kernel to beat is now rejected as {}: {} {}", to_string(verdict.outcome),
              verdict.reason, kUnsoundBestAdvice);
}

/// A kernel that could not be rebased lacks what was kept since, so its time misjudges the idea.
std::string describe_conflict(const Run& run, const Candidate& candidate) {
  const int origin = candidate.origin;
  if (origin == candidate.draft.parent || !candidate.draft.last_speedup()) return "";
  std::string text = fmt::format(
      " It conflicts with what was kept after experiment {}, and was judged without that.", origin);
  const std::optional<double> score = run.reached_score(candidate.draft);
  if (score && origin >= run.since_baseline().front().id) {
    text += fmt::format(" That makes it about {:.2f}x over experiment {}.",
                        *score / run.at(origin).score.value_or(1), origin);
  }
  return text;
}

/// Whether so much of the kernel is newly written that it is another design than its parent.
bool is_new_design(const SourceTree& parent, const SourceTree& kernel) {
  constexpr std::size_t kLeastLines = 30;
  constexpr std::size_t kAlwaysEnoughLines = 150;
  const auto distinct_lines = [](const SourceTree& files) {
    std::set<std::string> lines;
    for (const auto& [name, text] : files) {
      for (const std::string& line : split_lines(text)) lines.emplace(trim(line));
    }
    return lines;
  };
  std::set<std::string> lines = distinct_lines(kernel);
  const std::size_t enough = std::clamp(lines.size() / 2, kLeastLines, kAlwaysEnoughLines);
  for (const std::string& line : distinct_lines(parent)) lines.erase(line);
  return lines.size() >= enough;
}

}  // namespace

Lab::Lab(RunWriter& writer, const std::vector<Worker>& workers, const Target& target,
         Observer observer, Seconds first_pause, Lab* sibling)
    : shared_(sibling != nullptr ? sibling->shared_ : std::make_shared<Shared>()),
      writer_(writer),
      pool_(workers, observer.notice, first_pause, sibling != nullptr ? &sibling->pool_ : nullptr),
      target_(target),
      observer_(std::move(observer)) {}

SourceTree Lab::kernel_of(int id) const {
  return id == run().best().id ? best_kernel_ : rebuild_kernel(run(), id);
}

std::optional<SourceTree> Lab::merged_with_best(int origin, const SourceTree& kernel) const {
  return merge_kernels(kernel_of(origin), kernel, best_kernel_);
}

const Experiment* Lab::submit(Candidate& candidate) {
  const Stopwatch watch;
  Experiment& draft = candidate.draft;
  // A loss stands against the parent of its time. A win counts only against the present best.
  do {
    if (!rebase_onto_best(candidate)) return nullptr;
    draft.verdict = compile(*candidate.kernel, best_kernel_, candidate.upcoming);
    if (draft.verdict->outcome == Outcome::passed) {
      const Stopwatch in_line;
      const Finally turn = take_turn();
      draft.seconds -= in_line.elapsed().count();
      if (!rebase_onto_best(candidate)) return nullptr;
      draft.verdict = judge_against_best(candidate);
    }
    heed_retractions();
  } while (run().at(*draft.parent).is_retracted ||
           (draft.verdict->outcome == Outcome::passed && draft.parent != run().best().id));

  draft.status = status_of(draft.verdict->outcome);
  draft.reason = draft.verdict->reason + describe_conflict(run(), candidate);
  draft.seconds += watch.elapsed().count();
  if (!draft.attempts.empty()) {
    draft.attempts.back().status = draft.status;
    draft.attempts.back().reason = draft.reason;
    if (is_repairable(draft.status)) return nullptr;
  }
  return &record(candidate);
}

const Experiment& Lab::give_up(Candidate candidate) {
  if (candidate.draft.leads()) throw std::logic_error("only `submit` can keep a kernel");
  return record(std::move(candidate));
}

bool Lab::beats(const std::vector<SourceTree>& upcoming, const SourceTree& rival) {
  if (compile(upcoming.front(), rival, upcoming).outcome != Outcome::passed) return false;
  const Finally turn = take_turn();
  return contest(upcoming.front(), rival, {}).outcome == Outcome::passed;
}

Profile Lab::profile(const std::vector<std::string>& sizes) {
  const Finally turn = take_turn();
  BestProfile taken{run().best().id};
  ask([&, best = best_kernel_](Judge& judge) { taken.profile = judge.profile(best, sizes); }, 1);
  if (!taken.profile.launches.empty()) write_derived([&] { writer_.record_profile(taken); });
  return taken.profile;
}

void Lab::adopt_digest(Digest digest) {
  writer_.adopt_digest(std::move(digest));
  write_derived([&] { writer_.write_ledger(); });
}

Finally Lab::take_turn() {
  const int number = shared_->turns_taken++;
  baton_.wait_until([&] { return number < shared_->turns_ended + workers(); });
  return Finally([this] { ++shared_->turns_ended; });
}

bool Lab::rebase_onto_best(Candidate& candidate) const {
  using enum Candidate::IfOvertaken;
  const int best = run().best().id;
  if (candidate.if_overtaken == withdraw && candidate.origin != best) return false;
  if (candidate.if_overtaken == judge_as_it_is) candidate.origin = best;
  candidate.draft.parent = best;
  const SourceTree origin = kernel_of(candidate.origin);
  if (origin != best_kernel_ && !candidate.draft.base) candidate.draft.base = candidate.origin;
  if (auto merged = merge_kernels(origin, candidate.kernel.value(), best_kernel_)) {
    candidate.kernel = std::move(merged);
    candidate.origin = best;
  }
  return true;
}

Verdict Lab::compile(const SourceTree& challenger, const SourceTree& rival,
                     const std::vector<SourceTree>& upcoming) {
  if (challenger == rival || rival.empty()) return {};
  Verdict verdict;
  while_compiling([&, rival] { verdict = pool_.compile(challenger, rival, upcoming); });
  return verdict;
}

void Lab::while_compiling(const std::function<void()>& build) {
  ++shared_->compiling;
  const Finally done([this] { --shared_->compiling; });
  baton_.without(build);
}

Verdict Lab::judge_against_best(const Candidate& candidate) {
  const SourceTree& kernel = *candidate.kernel;
  if (kernel == best_kernel_) {
    return {.outcome = Outcome::duplicate, .reason = "The edit leaves the best kernel as it is."};
  }
  if (const Retraction* known = run().retraction_of(hash_tree(kernel))) return known->verdict;
  if (best_kernel_.empty()) {
    Verdict verdict;
    ask([&](Judge& judge) { verdict = judge.bench(kernel, random_seed(), false); });
    if (verdict.outcome == Outcome::passed) verdict.reason = "It is the first kernel to pass.";
    return verdict;
  }
  std::set<std::string> judged = judged_code(run().since_baseline());
  for (const Retraction& wrong : run().retractions) judged.insert(wrong.verdict.code_hash);
  // A copy, since the best kernel may change meanwhile.
  return contest(kernel, SourceTree(best_kernel_), judged);
}

Verdict Lab::contest(const SourceTree& challenger, const SourceTree& rival,
                     const std::set<std::string>& judged, std::optional<int> most_tries) {
  const auto is_new_witness = [&] {
    const std::lock_guard held(baton_);
    return witnesses_.insert(hash_tree(challenger)).second;
  };
  int faults = 0;
  const auto compare = [&](Judge& judge) -> Verdict {
    const bool is_suspect = faults >= JudgePool::kFaults;
    if (is_suspect) require_sound(judge, rival);
    try {
      return judge.compare(challenger, rival, random_seed(), judged);
    } catch (const Unreachable&) {
      throw;
    } catch (const RivalFailure& failure) {
      throw_if_stopped();
      if (retract_failed_rival(run().folder, judge.machine().name, judge, rival, failure,
                               is_new_witness())) {
        return {.outcome = Outcome::duplicate, .reason = "The kernel to beat has proved wrong."};
      }
      if (++faults <= JudgePool::kFaults) throw;
      throw Error("{} {}", failure.what(), kUnsoundBestAdvice);
    } catch (const Error& error) {
      throw_if_stopped();
      if (++faults <= JudgePool::kFaults) throw;
      // This very worker was sound just now. The challenger must not end this and every later run.
      return {.outcome = Outcome::crashed,
              .reason = fmt::format("The harness failed on this kernel alone: {}", error.what())};
    }
  };
  Verdict verdict;
  ask([&](Judge& judge) { verdict = compare(judge); }, most_tries);
  return verdict;
}

void Lab::ask(const JudgePool::Call& call, std::optional<int> most_tries) {
  const auto recall_and_call = [&](Judge& judge) {
    recall_failures(judge, run().folder);
    call(judge);
  };
  baton_.without([&] { pool_.ask(recall_and_call, most_tries); });
}

const Experiment& Lab::record(Candidate candidate) {
  Experiment& draft = candidate.draft;
  const Experiment& parent = draft.parent ? run().at(*draft.parent) : run().best();
  draft.parent = parent.id;
  if (const auto speedup = draft.speedup(1)) draft.score = parent.score.value() * *speedup;
  if (parent.is_blank() && draft.status == Status::kept) draft.score = 1;
  if (!draft.verdict) return publish(std::move(candidate));

  const SourceTree parents_kernel = kernel_of(parent.id);
  const std::string diff = make_diff(parents_kernel, candidate.kernel.value());
  if (draft.move == Move::improve && !draft.base &&
      is_new_design(parents_kernel, *candidate.kernel)) {
    draft.move = Move::fresh;
  }
  if (!diff.empty()) draft.source_hash = hash_tree(*candidate.kernel);
  if (draft.status == Status::kept) best_kernel_ = *candidate.kernel;
  return publish(std::move(candidate), diff);
}

const Experiment& Lab::publish(Candidate candidate, const std::string& diff) {
  candidate.draft.machine = pool_.machine();
  const Experiment& experiment =
      writer_.record(std::move(candidate.draft), diff, candidate.exchanges, candidate.slot);
  if (experiment.leads()) write_best();
  write_derived([&] { writer_.write_ledger(); });
  observer_.recorded(experiment);
  if (experiment.leads() && experiment.verdict && !experiment.verdict->unchecked.empty()) {
    observer_.notice("Not checked: " + experiment.verdict->unchecked);
  }
  if (experiment.verdict && experiment.verdict->skipped_nvcc_build &&
      !std::exchange(has_said_unchecked_, true)) {
    observer_.notice("A second build, to look for races, is " + experiment.verdict->export_check);
  }
  return experiment;
}

void Lab::write_best(const SourceTree& previous) {
  write_derived([&] {
    const SourceTree none;
    const auto moved_to = writer_.write_best(run().best().leads() ? best_kernel_ : none, previous);
    if (!moved_to) return;
    observer_.notice(fmt::format(
        "best/ had been edited, so it was moved to {} and rebuilt. To have those edits judged, "
        "give that folder to `autokernel try`.",
        moved_to->string()));
  });
}

void Lab::write_derived(const std::function<void()>& write) {
  try {
    write();
  } catch (const std::runtime_error& error) {
    observer_.notice(
        fmt::format("A file is out of date until it can be written: {}", error.what()));
  }
}

}  // namespace autokernel
