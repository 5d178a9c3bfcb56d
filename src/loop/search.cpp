#include "autokernel/loop/search.hpp"

#include <fmt/core.h>

#include "autokernel/loop/conversation.hpp"
#include "autokernel/loop/knobs.hpp"
#include "autokernel/loop/lineage.hpp"
#include "autokernel/loop/prompt.hpp"

namespace autokernel {
namespace {

constexpr const char* kModelSlot = "model";

/// Measures one call against its limits.
class Meter {
 public:
  explicit Meter(const Limits& limits) : limits_(limits) {}

  void count_experiment() { ++experiments_; }
  double spend(double usd) { return spent_usd_ += usd; }

  std::optional<Ending> limit_reached() const {
    if (experiments_ >= limits_.experiments) return Ending::experiments;
    if (watch_.elapsed().count() >= limits_.hours * 3600) return Ending::hours;
    if (limits_.budget_usd && spent_usd_ >= *limits_.budget_usd) return Ending::budget;
    return std::nullopt;
  }

 private:
  Limits limits_;
  Stopwatch watch_;
  int experiments_ = 0;
  double spent_usd_ = 0;
};

Usage usage_of(const Reply& reply) {
  if (!reply.tokens) return {.cost_usd = reply.cost_usd};
  const TokenCounts& tokens = *reply.tokens;
  return {tokens.input, tokens.cache_read, tokens.cache_write, tokens.output, reply.cost_usd};
}

std::optional<Status> failure_of(Reply::Kind kind) {
  if (kind == Reply::Kind::complete) return std::nullopt;
  return kind == Reply::Kind::refused ? Status::refused : Status::model_error;
}

class ModelSearch {
 public:
  ModelSearch(Lab& lab, Provider& provider, std::string provider_name, const Limits& limits)
      : lab_(lab),
        provider_(provider),
        provider_name_(std::move(provider_name)),
        limits_(limits),
        meter_(limits) {}

  Ending run() {
    for (int failures = 0; failures < kModelFailuresInARow; meter_.count_experiment()) {
      if (const auto ending = meter_.limit_reached()) return *ending;
      const Experiment* experiment = run_experiment();
      if (experiment == nullptr) return Ending::out_of_replies;
      const bool has_failed =
          experiment->status == Status::refused || experiment->status == Status::model_error;
      failures = has_failed ? failures + 1 : 0;
    }
    return Ending::model_failures;
  }

 private:
  /// Null if the provider has no reply left.
  const Experiment* run_experiment() {
    Conversation conversation(lab_, kModelSlot, provider_name_, provider_.model());
    if (conversation.has_replies()) {
      lab_.observer().notice("Taking up the reply that was saved before the run stopped.");
    } else if (!ask(conversation, std::nullopt)) {
      return nullptr;
    }
    conversation.judge_saved_replies();
    while (conversation.open_fault() != nullptr && !meter_.limit_reached()) {
      Repair repair = *conversation.open_fault();
      repair.repairs_left = limits_.repairs + 1 - conversation.replies_judged();
      if (repair.repairs_left <= 0 || !ask(conversation, repair)) break;
      conversation.judge_saved_replies();
    }
    return &conversation.record();
  }

  /// False if the provider has no reply left.
  bool ask(Conversation& conversation, const std::optional<Repair>& repair) {
    const Observer& observer = lab_.observer();
    for (Usage usage;; ++brevity_) {
      throw_if_stopped();
      const PromptSources sources{lab_.run(), lab_.target(), lab_.best_kernel(),
                                  read_steer(lab_.run(), observer.notice), brevity_};
      const Prompt prompt = repair ? repair_prompt(sources, *repair) : experiment_prompt(sources);
      observer.stage(fmt::format("asking {}{}", provider_.model(), repair ? " for a repair" : ""));
      const Reply reply = provider_.ask(prompt, observer.notice);
      if (reply.kind == Reply::Kind::exhausted) return false;
      usage += usage_of(reply);
      charge(reply);
      if (reply.kind != Reply::Kind::prompt_too_long || brevity_ == kMostBrevity) {
        conversation.receive(
            {prompt.joined(), reply.text, failure_of(reply.kind), reply.detail, usage});
        return true;
      }
      observer.notice("The prompt is too long for this model, so it is shorter from here on.");
    }
  }

  void charge(const Reply& reply) {
    if (reply.cost_usd) {
      lab_.observer().spent(meter_.spend(*reply.cost_usd));
    } else if (limits_.budget_usd && reply.kind == Reply::Kind::complete) {
      lab_.observer().notice("The server gave no token counts, so the budget misses this reply.");
    }
  }

  Lab& lab_;
  Provider& provider_;
  std::string provider_name_;
  Limits limits_;
  Meter meter_;
  int brevity_ = 0;
};

std::optional<KnobChange> next_sweep_step(const Lab& lab) {
  std::set<std::string> judged;
  for (const Experiment& experiment : lab.run().since_baseline()) {
    judged.insert(experiment.source_hash);
  }
  const Experiment& best = lab.run().best();
  return next_knob_change(lab.best_kernel(),
                          rebuild_kernel(lab.run(), best.parent.value_or(best.id)), judged);
}

}  // namespace

Ending search_with_model(Lab& lab, Provider& provider, const std::string& provider_name,
                         const Limits& limits) {
  try {
    return ModelSearch(lab, provider, provider_name, limits).run();
  } catch (const Stopped&) {
    return Ending::interrupted;
  }
}

Ending search_knobs(Lab& lab, const Limits& limits) {
  try {
    for (Meter meter(limits);; meter.count_experiment()) {
      if (const auto ending = meter.limit_reached()) return *ending;
      const std::optional<KnobChange> change = next_sweep_step(lab);
      if (!change) return Ending::out_of_knob_values;
      lab.try_kernel(change->kernel, change->description, std::string(kSweepProvider));
    }
  } catch (const Stopped&) {
    return Ending::interrupted;
  }
}

int count_replies_used(const Run& run, Provider& unused, const std::string& provider_name) {
  std::multiset<std::string> received;
  for (const Experiment& experiment : run.experiments) {
    if (experiment.provider != provider_name) continue;
    for (const Attempt& attempt : experiment.attempts) received.insert(attempt.reply_hash);
  }
  const Journal journal = read_journal(pending_folder(run.folder, kModelSlot));
  for (const Exchange& exchange : journal.exchanges) {
    if (journal.provider == provider_name) received.insert(reply_hash(exchange.reply));
  }
  for (int count = 0;; ++count) {
    const Reply reply = unused.ask({}, [](const std::string&) {});
    const auto found = received.find(reply_hash(reply.text));
    if (reply.kind == Reply::Kind::exhausted || found == received.end()) return count;
    received.erase(found);
  }
}

}  // namespace autokernel
