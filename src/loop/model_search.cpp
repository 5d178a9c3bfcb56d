#include <algorithm>
#include <cmath>
#include <functional>
#include <list>
#include <utility>

#include "autokernel/loop/queue.hpp"
#include "autokernel/loop/search.hpp"
#include "autokernel/loop/threads.hpp"
#include "autokernel/support/error.hpp"
#include "profiling.hpp"
#include "prompt_room.hpp"
#include "requests.hpp"
#include "tuning.hpp"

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
  PromptRoom::Fit prompt;     ///< The latest.
  bool is_past_repair = false;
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
        digest_asked_at_(lab.run().digest.through),
        has_answered_(read_night(lab.run()).is_under_way &&
                      read_night(lab.run()).answered_by == models.settings_hash) {
    charge_to(&meter.budget());
  }
  ModelSearch(const ModelSearch&) = delete;
  ModelSearch& operator=(const ModelSearch&) = delete;

  ~ModelSearch() {
    if (!is_idle()) {
      stop_threads([this] {
        lanes_.clear();
        tunings_.clear();
        digest_ = {};
        profiling_.abandon();
      });
    }
    charge_to(nullptr);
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
             profiling_.is_settled() && !is_holding_back()) {
        open_lane();
      }
      if (ending && is_idle() && !dead_end_.empty()) throw Error("{}", dead_end_);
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

  void charge_to(Budget* budget) const {
    models_.researcher.charge_to(budget);
    if (models_.helper != nullptr) models_.helper->charge_to(budget);
  }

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
    if (const auto ending = bars_request(); ending == Ending::model_failures) return ending;
    if (const auto ending = meter_.bars_experiment(under_way())) return ending;
    return bars_request();
  }

  std::optional<Ending> bars_request() const {
    if (!dead_end_.empty() || (failures_ >= kModelFailuresInARow && !has_answered_)) {
      return Ending::model_failures;
    }
    if (spent_out_) return spent_out_;
    return meter_.has_time_for_reply() ? std::nullopt : std::optional(Ending::hours);
  }

  /// A model that has answered well and now keeps failing is asked ever more rarely.
  Seconds pause() const {
    if (failures_ < kModelFailuresInARow) return Seconds(0);
    return Seconds(std::min(std::exp2(failures_ - kModelFailuresInARow - 1), 1800.0));
  }

  bool is_holding_back() const {
    // A prompt that has to queue for money would be stale when it is sent.
    return meter_.budget().has_queue() || since_failure_.elapsed() < pause() ||
           (failures_ >= kModelFailuresInARow && !lanes_.empty());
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

    ask(lanes_.emplace_back(lab_, slot(),
                            new_journal(lab_.run(), models_.provider_name,
                                        models_.researcher.model(), assignment.branch)),
        [&](const PromptSources& sources) { return experiment_prompt(sources, assignment); });
  }

  void ask_for_repairs() {
    for (auto next = lanes_.begin(); next != lanes_.end();) {
      const auto lane = next++;
      if (!lane->awaits_repair()) continue;
      const auto replies = static_cast<int>(lane->conversation.draft().attempts.size());
      if (replies > limits_.repairs || lane->is_past_repair || bars_request()) {
        record(lane);
      } else if (in_flight() < limits_.parallel) {
        Repair repair = lane->conversation.fault();
        repair.repairs_left = limits_.repairs + 1 - replies;
        ask(*lane, [&](const PromptSources& sources) { return repair_prompt(sources, repair); });
      }
    }
  }

  void ask(Lane& lane, const std::function<Prompt(const PromptSources&)>& write) {
    const std::string steer = read_steer(lab_.run(), lab_.observer().notice);
    auto [prompt, fit] = room_.fit([&](int brevity) {
      return write({lab_.run(), lab_.target(), lab_.best_kernel(), steer, brevity});
    });
    lane.prompt = fit;
    lane.answer = request_reply(lab_, models_.researcher, lane.conversation, std::move(prompt));
  }

  void ask_for_digest() {
    const int last = lab_.run().experiments.back().id;
    if (models_.helper == nullptr || digest_.valid() ||
        last < digest_asked_at_ + kExperimentsPerDigest) {
      return;
    }
    digest_asked_at_ = last;
    digest_ = request_digest(lab_, *models_.helper);
  }

  void collect_answers() {
    for (auto next = lanes_.begin(); next != lanes_.end();) {
      const auto lane = next++;
      if (!is_ready(lane->answer)) continue;
      take_in(lane->answer.get(), *lane);
      if (!lane->conversation.has_replies()) lanes_.erase(lane);
    }
    if (is_ready(digest_)) lab_.adopt_digest(digest_.get());
    if (const double usd = meter_.budget().spent().usd; usd > 0) lab_.observer().spent(usd);
  }

  void take_in(const Answer& answer, Lane& lane) {
    const Reply& reply = answer.reply;
    if (reply.kind == Reply::Kind::exhausted) spent_out_ = Ending::out_of_replies;
    if (reply.kind == Reply::Kind::over_budget && !std::exchange(spent_out_, Ending::budget)) {
      lab_.observer().notice(reply.detail);
    }
    if (reply.kind == Reply::Kind::complete) {
      has_answered_ = true;
      meter_.count_reply(models_.settings_hash, answer.took);
    }

    const bool was_too_long = room_.learn(reply, lane.prompt.bytes);
    if (!was_too_long && reply.kind != Reply::Kind::rejected) return;
    if (!lane.prompt.is_shortest) {
      lab_.observer().notice(fmt::format("Shortening the prompt: {}", reply.detail));
    } else if (!lane.conversation.draft().attempts.empty()) {
      lane.is_past_repair = !answer.was_received;
    } else if (was_too_long) {
      dead_end_ = fmt::format(
          "even the shortest prompt, of {} bytes, is too long ({}). Raise the server's context "
          "length (OLLAMA_CONTEXT_LENGTH for Ollama, -c for llama.cpp, --max-model-len for vLLM), "
          "or choose another --model.",
          lane.prompt.bytes, reply.detail);
    } else if (!has_answered_) {
      dead_end_ = fmt::format(
          "the server has turned down every request ({}). Check --model, --effort, "
          "--max-output-tokens and the server's context length.",
          reply.detail);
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
    since_failure_ = {};
    if (has_answered_ && pause() >= Seconds(1)) {
      lab_.observer().notice(fmt::format("{} replies in a row have failed; next try in {:g} s",
                                         failures_, pause().count()));
    }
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
    } else if (is_holding_back()) {
      sleep_unless_stopped(kThreadPollInterval);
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
  bool has_answered_;  ///< Well, in this night.
  PromptRoom room_;
  int failures_ = 0;  ///< In a row.
  Stopwatch since_failure_;
  std::optional<Ending> spent_out_;  ///< The replies or the money.
  std::string dead_end_;             ///< Why no prompt can pass, with the fix.
};

}  // namespace

Ending search_with_model(Lab& lab, const Models& models, const Limits& limits) {
  Meter meter(lab.run(), limits);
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
