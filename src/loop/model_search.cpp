#include <algorithm>
#include <list>
#include <utility>

#include "autokernel/loop/profiling.hpp"
#include "autokernel/loop/prompt.hpp"
#include "autokernel/loop/queue.hpp"
#include "autokernel/loop/requests.hpp"
#include "autokernel/loop/search.hpp"
#include "autokernel/loop/threads.hpp"
#include "autokernel/loop/tuning.hpp"

namespace autokernel {
namespace {

constexpr std::string_view kSlotPrefix = "model-";
constexpr int kExperimentsPerDigest = 20;

/// An experiment under way.
struct Lane {
  Lane(Lab& lab, const std::string& slot, Journal journal)
      : branch(journal.draft.branch), conversation(lab, slot, std::move(journal)) {}

  bool is_asking() const { return answer.valid(); }
  bool is_being_judged() const { return conversation.is_being_judged(); }
  bool awaits_judge() const {
    return !is_asking() && !is_being_judged() && conversation.has_unjudged_reply();
  }
  bool awaits_repair() const { return !is_asking() && !conversation.has_unjudged_reply(); }

  std::optional<int> branch;
  Conversation conversation;  ///< The request's thread owns all but its slot while it asks.
  int brevity = 0;            ///< Of the latest prompt.
  std::future<Answer> answer;
};

/// Keeps requests and verdicts under way in their own threads, while this thread alone records.
class ModelSearch {
 public:
  ModelSearch(Lab& lab, const Models& models, const Limits& limits, Meter& meter)
      : lab_(lab),
        models_(models),
        limits_(limits),
        meter_(meter),
        profiling_(lab, limits.profile),
        digest_asked_at_(lab.run().digest.through) {}
  ModelSearch(const ModelSearch&) = delete;
  ModelSearch& operator=(const ModelSearch&) = delete;

  ~ModelSearch() {
    if (is_idle()) return;
    stop_threads([this] {
      lanes_.clear();
      tunings_.clear();
      digest_ = {};
      profiling_.abandon();
    });
  }

  Ending run() {
    take_up_saved_replies();
    for (;;) {
      throw_if_stopped();
      if (busy_workers() < lab_.workers()) judge_queued_candidates(lab_);
      collect_answers();
      ask_for_repairs();
      std::optional<Ending> ending;
      while (under_way() < limits_.parallel && !(ending = bars_new_lane()) &&
             profiling_.is_settled()) {
        open_lane();
      }
      if (ending && is_idle()) return *ending;
      if (!ending) ask_for_digest();
      start_judging();
      wait();
      collect_verdicts();
      profiling_.collect();
    }
  }

 private:
  using LaneAt = std::list<Lane>::iterator;

  int in_flight() const {
    return static_cast<int>(std::ranges::count_if(lanes_, &Lane::is_asking));
  }

  int under_way() const { return static_cast<int>(lanes_.size() + tunings_.size()); }

  bool is_idle() const {
    return under_way() == 0 && !digest_.valid() && !profiling_.is_under_way();
  }

  int busy_workers() const {
    return static_cast<int>(std::ranges::count_if(lanes_, &Lane::is_being_judged) +
                            std::ssize(tunings_) + (profiling_.is_under_way() ? 1 : 0));
  }

  std::optional<Ending> bars_new_lane() const {
    if (failures_ >= kModelFailuresInARow) return Ending::model_failures;
    if (const auto ending = meter_.bars_experiment(under_way())) return ending;
    if (is_exhausted_) return Ending::out_of_replies;
    return meter_.bars_request(in_flight());
  }

  void take_up_saved_replies() {
    for (const std::string& slot : pending_slots(lab_.run().folder, kSlotPrefix)) {
      if (meter_.bars_experiment(under_way())) break;
      lanes_.emplace_back(lab_, slot, read_journal(pending_folder(lab_.run().folder, slot)));
    }
    if (lanes_.empty()) return;
    lab_.observer().notice("Taking up the replies that were saved before the run stopped.");
  }

  void open_lane() {
    std::set<std::string> slots;
    std::set<int> branches;
    for (const Lane& lane : lanes_) {
      slots.insert(lane.conversation.slot());
      if (lane.branch) branches.insert(*lane.branch);
    }
    Assignment assignment{.lanes = limits_.parallel, .branch = open_branch(lab_.run(), branches)};
    const auto slot = [&] { return fmt::format("{}{}", kSlotPrefix, assignment.lane); };
    while (slots.contains(slot())) ++assignment.lane;

    Prompt prompt = experiment_prompt(sources(), assignment);
    ask(lanes_.emplace_back(lab_, slot(),
                            new_journal(lab_.run(), models_.provider_name,
                                        models_.researcher.model(), assignment.branch)),
        std::move(prompt));
  }

  void ask_for_repairs() {
    for (auto next = lanes_.begin(); next != lanes_.end();) {
      const auto lane = next++;
      if (!lane->awaits_repair()) continue;
      const auto replies = static_cast<int>(lane->conversation.draft().attempts.size());
      if (replies > limits_.repairs || is_exhausted_ || meter_.bars_request(0)) {
        record(lane);
      } else if (in_flight() < limits_.parallel && !meter_.bars_request(in_flight())) {
        Repair repair = lane->conversation.fault();
        repair.repairs_left = limits_.repairs + 1 - replies;
        ask(*lane, repair_prompt(sources(), repair));
      }
    }
  }

  PromptSources sources() const {
    return {lab_.run(), lab_.target(), lab_.best_kernel(),
            read_steer(lab_.run(), lab_.observer().notice), brevity_};
  }

  void ask(Lane& lane, Prompt prompt) {
    lane.brevity = brevity_;
    lane.answer = request_reply(lab_, models_.researcher, lane.conversation, std::move(prompt),
                                brevity_ < kMostBrevity);
  }

  void ask_for_digest() {
    const int last = lab_.run().experiments.back().id;
    if (models_.helper == nullptr || digest_.valid() ||
        last < digest_asked_at_ + kExperimentsPerDigest || meter_.bars_request(in_flight())) {
      return;
    }
    digest_asked_at_ = last;
    digest_ = request_digest(lab_, *models_.helper);
  }

  void collect_answers() {
    for (auto next = lanes_.begin(); next != lanes_.end();) {
      const auto lane = next++;
      if (!is_ready(lane->answer)) continue;
      const Answer answer = lane->answer.get();
      charge(answer);
      if (answer.kind == Reply::Kind::exhausted) is_exhausted_ = true;
      if (answer.kind == Reply::Kind::prompt_too_long && !answer.was_received &&
          lane->brevity == brevity_) {
        ++brevity_;
        lab_.observer().notice(
            "The prompt is too long for this model, so it is shorter from here on.");
      }
      if (!lane->conversation.has_replies()) lanes_.erase(lane);
    }
    if (!is_ready(digest_)) return;
    Digest digest = digest_.get();
    meter_.count_chore(digest.usage.cost_usd.value_or(0) -
                       lab_.run().digest.usage.cost_usd.value_or(0));
    lab_.adopt_digest(std::move(digest));
  }

  void charge(const Answer& answer) {
    const bool is_complete = answer.kind == Reply::Kind::complete;
    if (answer.cost_usd || is_complete)
      meter_.count_reply(answer.cost_usd.value_or(0), answer.took);
    if (answer.cost_usd) {
      lab_.observer().spent(meter_.spent_usd());
    } else if (limits_.budget_usd && is_complete && !std::exchange(has_missed_a_cost_, true)) {
      lab_.observer().notice("The server gives no token counts, so the budget misses its replies.");
    }
  }

  void collect_verdicts() {
    for (auto next = lanes_.begin(); next != lanes_.end();) {
      const auto lane = next++;
      if (!lane->is_being_judged() || !lane->conversation.has_outcome()) continue;
      if (lane->conversation.finish_judging()) record(lane);
    }
    for (auto next = tunings_.begin(); next != tunings_.end();) {
      const auto tuning = next++;
      if (!(*tuning)->is_over()) continue;
      if ((*tuning)->record()) meter_.count_experiment();
      tunings_.erase(tuning);
    }
  }

  /// A reply waits until a worker is free, so that it meets the latest best kernel.
  void start_judging() {
    for (Lane& lane : lanes_) {
      if (lane.awaits_judge() && busy_workers() < lab_.workers()) lane.conversation.start_judging();
    }
  }

  void record(LaneAt lane) {
    const Experiment& experiment = lane->conversation.record();
    lanes_.erase(lane);
    meter_.count_experiment();
    const bool has_failed =
        experiment.status == Status::refused || experiment.status == Status::model_error;
    failures_ = has_failed ? failures_ + 1 : 0;
    if (meter_.bars_experiment(under_way())) return;
    if (auto tuning = Tuning::start(lab_, experiment.id, limits_.tune)) {
      tunings_.push_back(std::move(tuning));
    }
  }

  void wait() {
    const int asking = in_flight();
    if (busy_workers() == 0) {
      lab_.observer().stage(fmt::format("asking {}{}", models_.researcher.model(),
                                        asking > 1 ? fmt::format(" ({} requests)", asking) : ""));
    }
    lab_.observer().idle();
    if (const auto lane = std::ranges::find_if(lanes_, &Lane::is_being_judged);
        lane != lanes_.end()) {
      lane->conversation.has_outcome(kThreadPollInterval);
    } else if (!tunings_.empty()) {
      tunings_.front()->is_over(kThreadPollInterval);
    } else if (profiling_.is_under_way()) {
      profiling_.collect(kThreadPollInterval);
    } else if (asking > 0) {
      std::ranges::find_if(lanes_, &Lane::is_asking)->answer.wait_for(kThreadPollInterval);
    } else if (digest_.valid()) {
      digest_.wait_for(kThreadPollInterval);
    }
  }

  Lab& lab_;
  const Models& models_;
  const Limits& limits_;
  Meter& meter_;
  Profiling profiling_;
  std::list<Lane> lanes_;  ///< Oldest first.
  std::list<std::unique_ptr<Tuning>> tunings_;
  std::future<Digest> digest_;
  int digest_asked_at_;
  int brevity_ = 0;
  int failures_ = 0;
  bool is_exhausted_ = false;
  bool has_missed_a_cost_ = false;
};

}  // namespace

Ending search_with_model(Lab& lab, const Models& models, const Limits& limits) {
  Meter meter(limits);
  try {
    return ModelSearch(lab, models, limits, meter).run();
  } catch (const Stopped&) {
    return meter.cause_of_stop();
  }
}

int count_replies_used(const Run& run, Provider& unused, const std::string& provider_name) {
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
  for (int count = 0;; ++count) {
    const Reply reply = unused.ask({}, [](const std::string&) {});
    const auto found = received.find(reply_hash(reply.text));
    if (reply.kind == Reply::Kind::exhausted || found == received.end()) return count;
    received.erase(found);
  }
}

}  // namespace autokernel
