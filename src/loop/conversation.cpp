#include "autokernel/loop/conversation.hpp"

#include "autokernel/edit/edit.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

// Records stay in memory all night. reply.md has the whole text.
constexpr std::size_t kRecordedTextBytes = 2000;

}  // namespace

Conversation::Conversation(Lab& lab, std::string slot, const std::string& provider,
                           const std::string& model)
    : lab_(lab),
      slot_(std::move(slot)),
      journal_(read_journal(pending_folder(lab.run().folder, slot_))),
      earlier_seconds_(journal_.seconds) {
  if (has_replies()) return;
  journal_.provider = provider;
  journal_.model = model;
}

void Conversation::receive(Exchange exchange) {
  exchange.reply = valid_utf8(exchange.reply);
  journal_.exchanges.push_back(std::move(exchange));
  save();
}

void Conversation::judge_saved_replies() {
  while (!is_settled_ && attempts_.size() < journal_.exchanges.size()) {
    Exchange& exchange = journal_.exchanges[attempts_.size()];
    Attempt attempt = judge_reply(exchange);
    attempt.reply_hash = reply_hash(exchange.reply);
    attempts_.push_back(std::move(attempt));
  }
}

Attempt Conversation::judge_reply(Exchange& exchange) {
  const bool is_repair = !attempts_.empty();
  if (exchange.failure) {
    Attempt attempt{.status = *exchange.failure, .reason = exchange.detail};
    if (!is_repair) outcome_ = attempt;
    is_settled_ = true;
    return attempt;
  }

  Proposal proposal =
      apply_reply(exchange.reply, repair_.kernel ? *repair_.kernel : lab_.best_kernel());
  if (!proposal.note.empty()) note_ = proposal.note;
  if (is_repair && !proposal.has_edit) {
    is_settled_ = true;
    return {.status = outcome_.status, .reason = "The model gave the idea up."};
  }
  // A repair's hypothesis tends to describe the repair, so the first one names the experiment.
  if (repair_.hypothesis.empty()) repair_.hypothesis = proposal.hypothesis;

  if (!proposal.kernel) {
    repair_.rejected_reply = exchange.reply;
    repair_.edit_error = proposal.error;
    Attempt attempt{.status = Status::bad_edit, .reason = proposal.error};
    // A verdict on a real kernel says more about the idea than a botched repair does.
    if (!repair_.verdict) outcome_ = attempt;
    return attempt;
  }

  repair_.verdict = verdict_for(*proposal.kernel, exchange);
  repair_.diff = make_diff(lab_.best_kernel(), *proposal.kernel);
  repair_.kernel = std::move(proposal.kernel);
  repair_.rejected_reply.clear();
  repair_.edit_error.clear();
  outcome_ = {.status = status_of(repair_.verdict->outcome), .reason = repair_.verdict->reason};
  is_settled_ = !is_repairable(outcome_.status);
  return outcome_;
}

const Verdict& Conversation::verdict_for(const SourceTree& kernel, Exchange& exchange) {
  const std::string hash = hash_tree(kernel);
  for (const Exchange& earlier : journal_.exchanges) {
    if (earlier.verdict && earlier.judged_source_hash == hash) return *earlier.verdict;
  }
  exchange.verdict = lab_.compare(kernel);
  exchange.judged_source_hash = hash;
  // Only a failure is saved: a timing holds for one parent and one machine, which may change.
  if (is_repairable(status_of(exchange.verdict->outcome))) save();
  return *exchange.verdict;
}

void Conversation::save() {
  journal_.seconds = earlier_seconds_ + watch_.elapsed().count();
  write_journal(pending_folder(lab_.run().folder, slot_), journal_);
}

const Experiment& Conversation::record() {
  Experiment experiment{.status = outcome_.status,
                        .hypothesis = shorten(repair_.hypothesis, kRecordedTextBytes),
                        .note = shorten(note_, kRecordedTextBytes),
                        .reason = outcome_.reason,
                        .provider = journal_.provider,
                        .model = journal_.model,
                        .seconds = earlier_seconds_ + watch_.elapsed().count(),
                        .attempts = attempts_,
                        .verdict = repair_.verdict};
  for (const Exchange& exchange : journal_.exchanges) experiment.usage += exchange.usage;
  return lab_.record({std::move(experiment), repair_.kernel, journal_.exchanges, slot_});
}

std::string read_reply(const fs::path& path) {
  return read_text(path, kReplyLimitBytes);
}

const Experiment& try_reply(Lab& lab, const std::string& reply) {
  const std::string name = "try";
  // An interrupted `try` cost nothing, and the user is now asking about another reply.
  fs::remove_all(pending_folder(lab.run().folder, name));
  Conversation conversation(lab, name, name, name);
  conversation.receive({.reply = reply});
  conversation.judge_saved_replies();
  return conversation.record();
}

std::string reply_hash(const std::string& reply) {
  return sha256(valid_utf8(reply)).substr(0, 16);
}

}  // namespace autokernel
