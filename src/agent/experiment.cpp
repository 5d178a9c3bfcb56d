#include "autokernel/agent/experiment.hpp"

#include <fmt/format.h>

#include <utility>

#include "autokernel/edit/edit.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"
#include "autokernel/support/text_template.hpp"
#include "open_exchange.hpp"

namespace autokernel {
namespace {

// Records stay in memory all night. reply.md has the whole text.
constexpr std::size_t kRecordedTextBytes = 2000;

Proposal proposal_of(const Exchange& exchange, const SourceTree& start) {
  if (!exchange.working_copy) return apply_reply(exchange.reply, start);
  return {exchange.hypothesis, exchange.note, true, exchange.working_copy};
}

}  // namespace

const Experiment* run_experiment(Lab& lab, Candidate candidate, Researcher* researcher,
                                 const Assignment& assignment) {
  Experiment& draft = candidate.draft;
  const auto save = [&] {
    write_journal(pending_folder(lab.run().folder, candidate.slot), candidate);
  };
  while (draft.attempts.size() < candidate.exchanges.size() ||
         (researcher != nullptr && researcher->ask(candidate, assignment))) {
    const bool is_repair = !draft.attempts.empty();
    Exchange& exchange = candidate.exchanges.at(draft.attempts.size());
    const SourceTree start = candidate.kernel ? *candidate.kernel : lab.kernel_of(candidate.origin);

    // The model works on a copy of the kernel until it submits that, or has to stop.
    Workbench workbench(lab, start, exchange.working_copy.value_or(start),
                        {.uses_nsight = researcher != nullptr && researcher->terms().uses_nsight,
                         .origin = candidate.origin});
    for (; exchange.is_open; save()) {
      const Stopwatch watch;
      if (researcher == nullptr) {
        cut_short(exchange, "there is no model to go on with");
      } else if (unanswered_call(exchange) != nullptr) {
        answer_call(exchange, workbench, start,
                    researcher->terms().allowance.used_up(candidate).has_value());
      } else if (ends_in_words(exchange)) {
        take_words(exchange, start);
      } else if (!researcher->go_on(candidate)) {
        return nullptr;
      }
      draft.seconds += watch.elapsed().count();
    }
    if (exchange.working_copy) exchange.reply = describe_submission(exchange, start);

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
    Proposal proposal = proposal_of(exchange, start);
    if (!proposal.note.empty()) draft.note = shorten(proposal.note, kRecordedTextBytes);
    if (!proposal.has_edit &&
        (is_repair || draft.branch || exchange.conversation.turns.size() > 1)) {
      fail(is_repair ? draft.status : Status::bad_edit, "The model gave the idea up.", !is_repair);
      break;
    }
    // A repair's hypothesis tends to describe the repair, so the first one stands.
    if (draft.hypothesis.empty())
      draft.hypothesis = shorten(proposal.hypothesis, kRecordedTextBytes);
    candidate.edit_error = proposal.error;
    if (researcher != nullptr && !proposal.has_edit) researcher->doubt_tools();
    if (proposal.kernel) {
      candidate.kernel = std::move(proposal.kernel);
      if (const Experiment* recorded = lab.submit(candidate)) return recorded;
    } else {
      fail(Status::bad_edit, proposal.error, !draft.verdict);
    }
    // A kernel that failed gets no second chance from a restart.
    save();
  }
  return draft.attempts.empty() ? nullptr : &lab.give_up(std::move(candidate));
}

std::string describe_submission(const Exchange& exchange, const SourceTree& start) {
  return fmt::format("Hypothesis: {}\n\n{}\n{}", single_line(exchange.hypothesis),
                     fenced(make_diff(start, exchange.working_copy.value()), "diff"),
                     exchange.note.empty() ? "" : "\nNote: " + single_line(exchange.note) + '\n');
}

std::string reply_hash(const std::string& reply) {
  return sha256(valid_utf8(reply)).substr(0, 16);
}

}  // namespace autokernel
