#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "autokernel/agent/experiment.hpp"
#include "autokernel/agent/researcher.hpp"
#include "autokernel/search/search.hpp"
#include "autokernel/store/figures.hpp"
#include "autokernel/support/error.hpp"
#include "knob_search.hpp"
#include "profiling.hpp"
#include "scheduler.hpp"

namespace autokernel {
namespace {

constexpr std::string_view kSlotPrefix = "model-";
constexpr int kExperimentsPerDigest = 20;

class ModelSearch : public Searcher {
 public:
  ModelSearch(Lab& lab, const Models& models, const Limits& limits, Meter& meter, bool has_answered)
      : lab_(lab),
        models_(models),
        limits_(limits),
        meter_(meter),
        researcher_(lab, models.researcher,
                    {limits.repairs, limits.parallel, [this] { return !bars_request(); },
                     [this](Seconds took) {
                       meter_.count_reply(models_.settings_hash, models_.researcher.model(), took);
                     },
                     [this] { return meter_.replies(); }, [this] { return meter_.is_time_short(); },
                     limits.allowance, limits.profile},
                    has_answered),
        profiling_(lab, limits.profile),
        saved_(pending_slots(lab.run().folder, kSlotPrefix)),
        digest_asked_at_(lab.run().digest.through) {}

  int under_way() const override { return static_cast<int>(lanes_.size()); }
  int setbacks() const override { return failures_ + researcher_.rejections(); }
  int requests() const override { return researcher_.state().requests; }
  bool has_paid_work() const override { return taken_up_ < saved_.size(); }
  std::string dead_end() const override { return researcher_.state().dead_end; }

  Next choose() override {
    if (has_paid_work() && !meter_.bars_experiment()) {
      if (taken_up_ == 0 && models_.provider_name != kStepsProvider)
        lab_.observer().notice("Taking up the replies that were saved before the run stopped.");
      return {[this, slot = saved_[taken_up_++]] {
        experiment({read_journal(pending_folder(lab_.run().folder, slot)), slot}, {});
      }};
    }
    if (has_paid_work()) {
      lab_.observer().notice(
          fmt::format("The limits leave {} unfinished. A later call can take that up.",
                      describe_count(saved_.size() - taken_up_, "experiment")));
    }
    saved_.clear();
    if (const auto ending = bars_experiment()) return {.ending = ending};
    if (is_digest_due()) return {[this] { digest(); }};
    if (meter_.under_way() >= limits_.parallel || profiling_.is_under_way() || is_holding_back())
      return {};
    if (profiling_.is_due()) return {[this] { profiling_.profile_best(); }};
    return {[this] { new_experiment(); }};
  }

 private:
  void new_experiment() {
    const auto slot = [](int lane) { return fmt::format("{}{}", kSlotPrefix, lane); };
    int lane = 0;
    // A journal that this call has not taken up holds turns that were paid for.
    const std::vector<std::string> saved = pending_slots(lab_.run().folder, kSlotPrefix);
    while (lanes_.contains(slot(lane)) || std::ranges::count(saved, slot(lane)) > 0) ++lane;
    Circumstances circumstances{.is_alone = limits_.parallel == 1,
                                .only_improves = !limits_.branches};
    for (const auto& [name, draft] : lanes_) circumstances.under_way.push_back(draft);
    const Assignment assignment = next_assignment(lab_.run(), circumstances);
    Candidate candidate{assignment.start, slot(lane)};
    candidate.draft.provider = models_.provider_name;
    candidate.draft.model = models_.researcher.model();
    experiment(candidate, assignment);
  }

  void experiment(const Candidate& candidate, const Assignment& assignment) {
    lanes_[candidate.slot] = candidate.draft;
    const Finally begun = meter_.begin_experiment();
    const std::map<std::string, std::string>& awaited = researcher_.state().awaited;
    const Finally free_lane([&] {
      if (!awaited.contains(candidate.slot)) lanes_.erase(candidate.slot);
    });
    const Experiment* recorded = run_experiment(lab_, candidate, &researcher_, assignment);
    if (awaited.contains(candidate.slot)) {
      lab_.observer().notice("Awaiting  " + awaited.at(candidate.slot));
      meter_.park_experiment();
    }
    if (recorded == nullptr) return;

    meter_.count_experiment();
    const bool has_failed =
        recorded->status == Status::refused || recorded->status == Status::model_error;
    failures_ = has_failed ? failures_ + 1 : 0;
    since_failure_ = {};
    if (researcher_.state().has_answered && pause() >= Seconds(1)) {
      lab_.observer().notice(fmt::format("{} replies in a row have failed; next try in {:g} s",
                                         failures_, pause().count()));
    }
    // The lane now stands for the experiment that tuning may add.
    if (meter_.bars_experiment(1)) return;
    if (tune_new_knobs(lab_, recorded->id, limits_.tune)) meter_.count_experiment();
  }

  bool is_digest_due() const {
    return models_.helper != nullptr && !is_digesting_ &&
           lab_.run().experiments.back().id >= digest_asked_at_ + kExperimentsPerDigest;
  }

  void digest() {
    digest_asked_at_ = lab_.run().experiments.back().id;
    is_digesting_ = true;
    update_digest(lab_, *models_.helper);
    is_digesting_ = false;
  }

  std::optional<Ending> bars_experiment() const {
    const std::optional<Ending> ending = bars_request();
    const std::optional<Ending> limit = meter_.bars_experiment();
    return ending == Ending::model_failures || !limit ? ending : limit;
  }

  std::optional<Ending> bars_request() const {
    const Researcher::State& state = researcher_.state();
    // A server that has answered on another target is waited out on this one too.
    const bool may_pass =
        state.has_answered || (researcher_.rejections() > 0 && meter_.replies() > 0);
    if (!state.dead_end.empty() || (failures_ >= kModelFailuresInARow && !may_pass)) {
      return Ending::model_failures;
    }
    if (state.spent_out == Reply::Kind::exhausted) return Ending::out_of_replies;
    if (state.spent_out) return Ending::budget;
    return meter_.has_time_for_reply() ? std::nullopt : std::optional(Ending::hours);
  }

  /// A model that has answered well and now keeps failing is asked ever more rarely.
  Seconds pause() const {
    if (failures_ < kModelFailuresInARow) return Seconds(0);
    return Seconds(std::min(std::exp2(failures_ - kModelFailuresInARow - 1), 1800.0));
  }

  bool is_holding_back() const {
    // A request that is written out has all that this step learns.
    if (models_.provider_name == kStepsProvider && meter_.under_way() > meter_.parked())
      return true;
    // A prompt that has to queue for money would be stale when it is sent.
    return meter_.budget().has_queue() || since_failure_.elapsed() < pause() ||
           (failures_ >= kModelFailuresInARow && !lanes_.empty());
  }

  Lab& lab_;
  const Models& models_;
  const Limits& limits_;
  Meter& meter_;
  Researcher researcher_;
  Profiling profiling_;
  std::vector<std::string> saved_;  ///< The slots that an earlier call left.
  std::size_t taken_up_ = 0;
  /// The experiments under way: each one's slot, and its draft as it began.
  std::map<std::string, Experiment> lanes_;
  int digest_asked_at_;
  bool is_digesting_ = false;
  int failures_ = 0;  ///< In a row.
  Stopwatch since_failure_;
};

/// By their hashes, whether they have been judged or not.
std::multiset<std::string> replies_received(const Run& run, const std::string& provider_name) {
  std::multiset<std::string> received;
  for (const Experiment& experiment : run.experiments) {
    if (experiment.provider != provider_name) continue;
    for (const Attempt& attempt : experiment.attempts) received.insert(attempt.reply_hash);
  }
  for (const std::string& slot : pending_slots(run.folder, kSlotPrefix)) {
    const Journal journal = read_journal(pending_folder(run.folder, slot));
    if (journal.draft.provider != provider_name) continue;
    for (const Exchange& exchange : journal.exchanges) received.insert(reply_hash(exchange.reply));
  }
  return received;
}

}  // namespace

Ending search_with_model(const Agenda& agenda, const Models& models, const Limits& limits) {
  const bool has_answered = has_answered_tonight(agenda.account, models.settings_hash);
  Meter meter(agenda.account, limits);
  const auto charge_to = [&](Budget* budget) {
    models.researcher.charge_to(budget);
    if (models.helper != nullptr) models.helper->charge_to(budget);
  };
  charge_to(&meter.budget());
  const Finally uncharge([&] { charge_to(nullptr); });
  return schedule(agenda, meter, [&](Lab& lab) {
    return std::make_unique<ModelSearch>(lab, models, limits, meter, has_answered);
  });
}

bool has_answered_tonight(const Account& account, const std::string& settings_hash) {
  const NightCount night = read_night(account);
  return night.is_under_way && night.answered_by == settings_hash;
}

int count_replies_used(const Account& account, Provider& unused, const std::string& provider_name) {
  std::multiset<std::string> received;
  for (const Run* run : account.runs) received.merge(replies_received(*run, provider_name));
  for (int count = 0;; ++count) {
    const Reply reply = unused.ask({}, [](const std::string&) {});
    const auto found = received.find(reply_hash(reply.text));
    if (reply.kind == Reply::Kind::exhausted || found == received.end()) return count;
    received.erase(found);
  }
}

}  // namespace autokernel
