#include "conversation.hpp"

#include <utility>

#include "autokernel/edit/edit.hpp"
#include "autokernel/loop/lineage.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

// Records stay in memory all night. reply.md has the whole text.
constexpr std::size_t kRecordedTextBytes = 2000;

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

void Conversation::start_judging() {
  judging_ = {};
  const Exchange& exchange = journal_.exchanges.at(draft().attempts.size());
  attempt_ = {reply_hash(exchange.reply), exchange.failure.value_or(Status::bad_edit),
              exchange.detail};
  is_final_ = exchange.failure || take_proposal(exchange.reply, *attempt_);
}

bool Conversation::has_outcome(Seconds patience) {
  return !contender_ || contender_->has_verdict(patience);
}

bool Conversation::finish_judging() {
  Experiment& draft = journal_.draft;
  Attempt attempt = std::exchange(attempt_, std::nullopt).value();
  if (contender_) take_verdict(attempt);
  // A failed or botched repair says less about the idea than what it was meant to mend.
  if (draft.attempts.empty() || (!draft.verdict && !is_final_)) {
    draft.status = attempt.status;
    draft.reason = attempt.reason;
  }
  draft.attempts.push_back(std::move(attempt));
  draft.seconds += judging_.elapsed().count();
  // A kernel that failed gets no second chance from a restart.
  if (!is_final_) write_journal(folder_, journal_);
  return is_final_;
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
  attempt.reason = proposal.error;
  if (proposal.kernel) contender_.emplace(lab_, journal_.origin, std::move(*proposal.kernel));
  return false;
}

void Conversation::take_verdict(Attempt& attempt) {
  Experiment& draft = journal_.draft;
  contender_->report(draft);
  if (journal_.origin != contender_->origin())
    origin_kernel_ = lab_.kernel_of(contender_->origin());
  journal_.origin = contender_->origin();
  journal_.kernel = contender_->kernel();
  contender_.reset();
  attempt.status = draft.status;
  attempt.reason = draft.reason;
  is_final_ = !is_repairable(draft.status);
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
