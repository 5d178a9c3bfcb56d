#include "autokernel/loop/conversation.hpp"

#include "autokernel/edit/edit.hpp"
#include "autokernel/loop/lineage.hpp"
#include "autokernel/loop/merge.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

// Records stay in memory all night. reply.md has the whole text.
constexpr std::size_t kRecordedTextBytes = 2000;

/// Such a kernel lacks what was kept since, so its time alone would misjudge the idea.
std::string describe_conflict(const Run& run, const Experiment& draft, int origin) {
  std::string text = fmt::format(
      " It conflicts with what was kept after experiment {}, and was judged without that.", origin);
  const std::optional<double> score = run.reached_score(draft);
  if (score && origin >= run.since_baseline().front().id) {
    text += fmt::format(" That makes it about {:.2f}x over experiment {}.",
                        *score / run.at(origin).score.value_or(1), origin);
  }
  return text;
}

}  // namespace

Conversation::Conversation(Lab& lab, std::string slot, Journal journal)
    : lab_(lab),
      slot_(std::move(slot)),
      folder_(pending_folder(lab.run().folder, slot_)),
      journal_(std::move(journal)),
      origin_kernel_(lab.kernel_of(journal_.origin)) {}

void Conversation::receive(Exchange exchange, const Usage& usage, Seconds took) {
  exchange.reply = valid_utf8(exchange.reply);
  journal_.exchanges.push_back(std::move(exchange));
  journal_.draft.usage += usage;
  journal_.draft.seconds += took.count();
  write_journal(folder_, journal_);
}

bool Conversation::judge_reply() {
  const Stopwatch watch;
  Experiment& draft = journal_.draft;
  const Exchange& exchange = journal_.exchanges.at(draft.attempts.size());
  Attempt attempt{reply_hash(exchange.reply), exchange.failure.value_or(Status::bad_edit),
                  exchange.detail};
  const bool is_final = exchange.failure || take_proposal(exchange.reply, attempt);
  // A failed or botched repair says less about the idea than what it was meant to mend.
  if (draft.attempts.empty() || (!draft.verdict && !is_final)) {
    draft.status = attempt.status;
    draft.reason = attempt.reason;
  }
  draft.attempts.push_back(std::move(attempt));
  draft.seconds += watch.elapsed().count();
  // A kernel that failed gets no second chance from a restart.
  if (!is_final) write_journal(folder_, journal_);
  return is_final;
}

bool Conversation::take_proposal(const std::string& reply, Attempt& attempt) {
  Experiment& draft = journal_.draft;
  Proposal proposal = apply_reply(reply, current_kernel());
  if (!proposal.note.empty()) draft.note = shorten(proposal.note, kRecordedTextBytes);
  if (!proposal.has_edit && (!draft.attempts.empty() || draft.branch)) {
    if (!draft.attempts.empty()) attempt.status = draft.status;
    attempt.reason = "The model gave the idea up.";
    return true;
  }
  // A repair's hypothesis tends to describe the repair, so the first one names the experiment.
  if (draft.hypothesis.empty()) draft.hypothesis = shorten(proposal.hypothesis, kRecordedTextBytes);
  journal_.edit_error = proposal.error;
  if (!proposal.kernel) {
    attempt.reason = proposal.error;
    return false;
  }
  judge_kernel(std::move(*proposal.kernel));
  attempt.status = draft.status;
  attempt.reason = draft.reason;
  return !is_repairable(draft.status);
}

void Conversation::judge_kernel(SourceTree kernel) {
  Experiment& draft = journal_.draft;
  const int best = lab_.run().best().id;
  if (origin_kernel_ != lab_.best_kernel() && !draft.base) draft.base = journal_.origin;
  std::optional<SourceTree> rebased = merge_kernels(origin_kernel_, kernel, lab_.best_kernel());
  if (rebased) {
    kernel = std::move(*rebased);
    origin_kernel_ = lab_.best_kernel();
    journal_.origin = best;
  }
  draft.verdict = lab_.compare(kernel);
  draft.parent = best;
  draft.status = status_of(draft.verdict->outcome);
  draft.reason = draft.verdict->reason;
  if (!rebased && draft.last_speedup())
    draft.reason += describe_conflict(lab_.run(), draft, journal_.origin);
  journal_.kernel = std::move(kernel);
}

Repair Conversation::fault() const {
  return {.hypothesis = draft().hypothesis,
          .kernel = current_kernel(),
          .verdict = draft().verdict,
          .diff = draft().verdict ? make_diff(origin_kernel_, current_kernel()) : "",
          .rejected_reply = journal_.edit_error.empty() ? "" : journal_.exchanges.back().reply,
          .edit_error = journal_.edit_error};
}

const Experiment& Conversation::record() {
  return lab_.record(
      {draft(), draft().verdict ? journal_.kernel : std::nullopt, journal_.exchanges, slot_});
}

Journal new_journal(const Run& run, const std::string& provider, const std::string& model,
                    const std::optional<Branch>& branch) {
  Journal journal{.draft = {.provider = provider, .model = model}, .origin = run.best().id};
  if (!branch) return journal;
  journal.draft.base = branch->head;
  journal.draft.branch = branch->root;
  journal.origin = run.at(branch->head).parent.value();
  journal.kernel = rebuild_kernel(run, branch->head);
  return journal;
}

std::string reply_hash(const std::string& reply) {
  return sha256(valid_utf8(reply)).substr(0, 16);
}

}  // namespace autokernel
