#include "autokernel/agent/experiment.hpp"

#include <utility>

#include "autokernel/edit/edit.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

// Records stay in memory all night. reply.md has the whole text.
constexpr std::size_t kRecordedTextBytes = 2000;

}  // namespace

const Experiment* run_experiment(Lab& lab, Candidate candidate, const AskForReply& ask) {
  Experiment& draft = candidate.draft;
  while (draft.attempts.size() < candidate.exchanges.size() || ask(candidate)) {
    const bool is_repair = !draft.attempts.empty();
    const Exchange& exchange = candidate.exchanges.at(draft.attempts.size());
    Attempt& attempt = draft.attempts.emplace_back(Attempt{reply_hash(exchange.reply)});
    const auto fail = [&](Status status, const std::string& reason, bool names_the_experiment) {
      attempt = {attempt.reply_hash, status, reason};
      if (!names_the_experiment) return;
      draft.status = status;
      draft.reason = reason;
    };
    // A repair that fails says less about the idea than the fault that it was meant to mend.
    if (exchange.failure) {
      fail(*exchange.failure, exchange.detail, !is_repair);
      break;
    }
    Proposal proposal = apply_reply(
        exchange.reply, candidate.kernel ? *candidate.kernel : lab.kernel_of(candidate.origin));
    if (!proposal.note.empty()) draft.note = shorten(proposal.note, kRecordedTextBytes);
    if (!proposal.has_edit && (is_repair || draft.branch)) {
      fail(is_repair ? draft.status : Status::bad_edit, "The model gave the idea up.", !is_repair);
      break;
    }
    // A repair's hypothesis tends to describe the repair, so the first one stands.
    if (draft.hypothesis.empty())
      draft.hypothesis = shorten(proposal.hypothesis, kRecordedTextBytes);
    candidate.edit_error = proposal.error;
    if (proposal.kernel) {
      candidate.kernel = std::move(proposal.kernel);
      if (const Experiment* recorded = lab.submit(candidate)) return recorded;
    } else {
      fail(Status::bad_edit, proposal.error, !draft.verdict);
    }
    // A kernel that failed gets no second chance from a restart.
    write_journal(pending_folder(lab.run().folder, candidate.slot), candidate);
  }
  return draft.attempts.empty() ? nullptr : &lab.give_up(std::move(candidate));
}

std::string reply_hash(const std::string& reply) {
  return sha256(valid_utf8(reply)).substr(0, 16);
}

}  // namespace autokernel
