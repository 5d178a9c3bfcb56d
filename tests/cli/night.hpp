#pragma once

#include <atomic>
#include <csignal>
#include <mutex>
#include <random>

#include "autokernel/agent/experiment.hpp"
#include "autokernel/lab/lineage.hpp"
#include "autokernel/store/night.hpp"
#include "product.hpp"
#include "reply_server.hpp"
#include "search/fakes.hpp"

// The real command line, search, HTTP client and folder, with a fake judge.
namespace autokernel {

using testing::AllOf;
using testing::HasSubstr;

inline constexpr int kParts = 200;
inline constexpr int kKilled = 128 + SIGKILL;
inline constexpr std::array kProviders{"openai", "anthropic", "responses"};
inline constexpr const char* kTurnText = "This is turn";

class Night : public Product {
 protected:
  Night() {
    std::string text;
    for (int part = 0; part < kParts; ++part) text += fmt::format("int part{}_us = 1000;\n", part);
    write_kernel_folder(path("start"), kernel_with(text));
    output_of(run("--from start --experiments 0"));
  }

  std::string run(const std::string& flags, const std::string& provider = "openai") const {
    return fmt::format(
        "toy_autokernel run --device 0 --run r --provider {} --base-url {} --model toy --turns 6 "
        "{}",
        provider, server_.url(), flags);
  }

  int experiments() const { return static_cast<int>(statuses("r").size()) - 1; }

  /// How often each reply and each turn is in the records, or with `pending` in the journals too.
  std::map<std::string, int> replies_stored(bool pending) const {
    std::map<std::string, int> counts;
    const auto stored = read_run(path("r")).value();
    for (const Experiment& experiment : stored.experiments) {
      for (const Attempt& attempt : experiment.attempts) ++counts[attempt.reply_hash];
      for (const std::string& line : split_lines(stored.conversation(experiment))) {
        if (line.starts_with(kTurnText)) ++counts[reply_hash(line)];
      }
    }
    for (const std::string& slot : pending_slots(path("r"), "")) {
      const Journal journal = read_journal(pending_folder(path("r"), slot));
      for (const Exchange& exchange : journal.exchanges) {
        counts[reply_hash(exchange.reply)] += pending ? 1 : 0;
        for (const Turn& turn : exchange.conversation.turns)
          counts[reply_hash(turn.text)] += pending ? 1 : 0;
      }
    }
    counts.erase(reply_hash(""));
    return counts;
  }

  /// Kills the run `kills` times among at least `total` experiments, while the server fails in
  /// every way.
  void soak(int total, int kills) {
    constexpr int kParallel = 4;
    fault_percent_ = 25;
    conversation_percent_ = 50;
    std::mt19937 random(7);
    std::set<std::string> saved;
    std::map<int, std::string> records;
    int stops = 0;
    int killed = 0;
    const auto is_done = [&] {
      return killed == kills && experiments() >= total && pending_slots(path("r"), "").empty();
    };
    for (; !is_done() && !HasFailure(); ++stops) {
      may_stall_ = killed < kills;
      const int pace = std::max((killed + 1) * total / (kills + 1), experiments() + 1);
      const std::string kill = fmt::format(
          "for _ in $(seq 300); do [ -e r/experiments/{:04} ] || ! kill -0 $! && break; sleep "
          "0.01; done\n"
          "sleep 0.0{:02}; kill -KILL $!\n",
          pace, random() % 30);
      const std::string flags =
          fmt::format("--parallel {} --experiments {} --price 1,1,1,1 --budget-usd 1000", kParallel,
                      std::max(total - experiments(), may_stall_ ? total : kParallel));
      const ProcessResult result =
          shell(fmt::format("TOY_JUDGE_SECONDS=0.01 {} &\n{}wait $!",
                            run(flags, kProviders[stops % 3]), may_stall_ ? kill : ""));
      killed += result.code == kKilled ? 1 : 0;
      if (result.code != 0 && result.code != kKilled) {
        EXPECT_THAT(result.output + result.errors,
                    testing::AnyOf(HasSubstr("needs a key"), HasSubstr("no credit"),
                                   HasSubstr("in a row"), HasSubstr("too long")));
      }

      const std::map<std::string, int> stored = replies_stored(true);
      for (const auto& [hash, count] : stored) saved.insert(hash);
      EXPECT_EQ(stored.size(), saved.size()) << "a saved reply was lost";
      const auto now = read_run(path("r")).value();
      for (const Experiment& experiment : now.experiments) {
        const std::string record = read_file(now.experiment_folder(experiment.id) / "verdict.json");
        EXPECT_EQ(records.try_emplace(experiment.id, record).first->second, record);
      }
      EXPECT_EQ(records.size(), now.experiments.size()) << "an experiment was lost";
    }

    output_of(run("--experiments 0"));
    const auto stored = read_run(path("r")).value();
    const std::map<std::string, int> recorded = replies_stored(false);
    const std::lock_guard lock(mutex_);
    int unsaved = 0;
    for (const std::string& hash : whole_replies_) {
      unsaved += saved.contains(hash) ? 0 : 1;
      if (saved.contains(hash)) EXPECT_EQ(recorded.at(hash), 1);
    }
    // Only a reply that was still on its way when the process ended can be missing.
    EXPECT_LE(unsaved, stops * kParallel);
    EXPECT_GT(later_turns_, total / 10);
    for (const RecordedRequest& request : server_.prompts()) EXPECT_EQ(request.problem, "");
    EXPECT_EQ(stored.experiments.back().id, experiments());
    EXPECT_EQ(split_lines(read_file(path("r/results.tsv"))).size(), experiments() + 2);
    EXPECT_EQ(read_kernel_folder(path("r/best")), rebuild_kernel(stored, stored.best().id));
    EXPECT_EQ(output_of("find r -name '*.partial' -path 'r/[!p]*' -o -name 'best-edited*'"), "");
    fmt::print(
        "{} experiments, {} stops, {} kinds of fault, {} whole replies, {} of them in flight at a "
        "stop, {} requests in mid-conversation\n",
        experiments(), stops, faults_.size(), whole_replies_.size(), unsaved, later_turns_);
  }

  std::atomic<int> fault_percent_ = 0;
  std::atomic<int> conversation_percent_ = 0;  ///< The other replies just hold a diff.
  std::atomic<bool> may_stall_ = false;
  std::atomic<double> thinking_seconds_ = 0;
  std::function<void(const RecordedRequest&)> on_request_ = [](const RecordedRequest&) {};
  std::function<void(const RecordedRequest&, ScriptStep&)> spoil_ = [](auto&&...) {};

 private:
  /// Changes a line of the kernel in the prompt. No two replies are the same.
  ScriptStep reply_to(const RecordedRequest& request) {
    const auto turn = [&](std::vector<ScriptCall> calls) {
      return ScriptStep{.text = fmt::format("{} {}", kTurnText, ++replies_),
                        .calls = std::move(calls)};
    };
    if (request.turns > 0) {
      ++later_turns_;
      if (random_() % 3 == 0) return turn({{"bench"}, {"guess", "{"}});
      return turn({{"submit", fmt::format(R"({{"hypothesis":"Idea {}"}})", replies_)}});
    }
    const std::string& prompt = request.user;
    const std::size_t files = prompt.find("```cuda");
    if (files == std::string::npos) return {"A digest."};
    const bool is_repair = prompt.find("files of the rejected kernel") != std::string::npos;
    const std::size_t at =
        prompt.find(is_repair ? "; //! " : fmt::format("int part{}_us", random_() % kParts), files);
    const std::size_t begin = prompt.rfind('\n', at) + 1;
    const std::string line = prompt.substr(begin, prompt.find('\n', at) - begin);
    const std::size_t number = line.find("= ") + 2;
    const auto luck = random_() % 10;
    const std::string changed =
        fmt::format("{}{};{}", line.substr(0, number),
                    std::stoi(line.substr(number)) + (luck == 0 ? -10 : 1 + replies_),
                    luck == 1   ? " //! TYPO"
                    : luck == 2 ? " //! WRONG"
                                : "");
    const std::string old = luck == 3 ? "no such line" : line;
    if (!request.tools.empty() && static_cast<int>(random_() % 100) < conversation_percent_) {
      return turn({{"edit", fmt::format(R"({{"old_text":"{}","new_text":"{}"}})", old, changed)}});
    }
    return {reply_changing(old, changed, fmt::format("Idea {} {:.>300}", ++replies_, ""))};
  }

  ScriptStep next_step(const RecordedRequest& request) {
    on_request_(request);
    const std::lock_guard lock(mutex_);
    ScriptStep step = reply_to(request);
    step.thinking_time = Seconds(thinking_seconds_);
    if (static_cast<int>(random_() % 100) < fault_percent_) {
      step.fault = static_cast<Fault>(1 + faults_injected_++ % static_cast<int>(Fault::no_credit));
      const bool stalls = step.fault == Fault::stall || step.fault == Fault::keep_alives;
      if (stalls && !may_stall_) step.fault = Fault::rate_limit;
      faults_.insert(step.fault);
    } else {
      whole_replies_.insert(reply_hash(step.text));
    }
    spoil_(request, step);
    return step;
  }

  std::mutex mutex_;
  std::mt19937 random_{8};
  int replies_ = 0;
  int later_turns_ = 0;
  int faults_injected_ = 0;
  std::set<Fault> faults_;
  std::set<std::string> whole_replies_;
  ReplyServer server_{
      {.fallback = [this](const RecordedRequest& request) { return next_step(request); }}};
};

/// A server that honours the output cap, and charges $2 and $10 a million tokens.
class PaidNight : public Night {
 protected:
  static constexpr const char* kPrice = "--price 2,2,2,10 --experiments 1000 --tune 0";

  void bill(const RecordedRequest& request, ScriptStep& step, int wanted_tokens) {
    step.output_tokens = std::min(wanted_tokens, request.output_cap);
    if (step.output_tokens < wanted_tokens && step.fault == Fault::none)
      step.fault = Fault::cut_off;
    const int input =
        request.input_tokens() + ReplyServer::kCacheReadTokens + ReplyServer::kCacheWriteTokens;
    billed_usd_ = billed_usd_ + (2.0 * input + 10.0 * step.output_tokens) / 1e6;
  }

  /// After cheap and good replies, a third of the requests go wrong. Some end in a kill.
  void spoil_at_random(int seed) {
    spoil_ = [this, random = std::mt19937(seed)](const RecordedRequest& request,
                                                 ScriptStep& step) mutable {
      using enum Fault;
      const std::vector<ScriptStep> free_faults{
          {.fault = bad_request},
          {.fault = rate_limit},
          {.fault = overloaded},
          {.fault = gateway_page},
          {.raw = RawResponse{403, "<html>Blocked</html>"}},
          {.raw = RawResponse{404, "Not Found"}},
          {.raw = RawResponse{200, "<html>Back soon</html>"}}};
      const std::vector<ScriptStep> billed_faults{
          {step.text, error_in_stream},
          {step.text, dropped_connection},
          {step.text, no_stop_reason},
          {step.text, keep_alives},
          {step.text, refusal},
          {.text = step.text, .reports_usage = false, .calls = step.calls},
          {.text = ""},
          {.raw = RawResponse{504}},
          {.raw = RawResponse{200}}};
      const bool has_begun = fs::exists(path("r/experiments/0001"));
      const auto luck = has_begun ? random() % 100 : 99;
      if (luck < 15) {
        step = free_faults[random() % free_faults.size()];
        return;
      }
      if (luck < 33) step = billed_faults[random() % billed_faults.size()];
      step.thinking_time = Seconds(0.001 * static_cast<double>(random() % 40));
      bill(request, step, has_begun ? static_cast<int>(1 + random() % 70'000) : 100);
      if (luck >= 33 && luck < 38) write_file(path("kill"), "");
    };
  }

  /// Kills the command whenever the file `kill` appears, and gives it again until its night is
  /// over. Returns how often.
  int run_through_kills(const std::string& command, const std::function<NightCount()>& night) {
    for (int kills = 0;; ++kills) {
      const ProcessResult result =
          shell("rm -f kill; : > log; TOY_PATIENCE_SECONDS=1 " + command + R"( > log 2>&1 &
            until [ -e kill ] || ! kill -0 $! || grep -q '^Stopped' log; do sleep 0.02; done
            grep -q '^Stopped' log || kill -KILL $!; wait $!)");
      // A kill that comes after the night's end must not start another.
      if (result.code != kKilled || !night().is_under_way) return kills;
    }
  }

  void expect_nights_within_budget(int seeds) {
    conversation_percent_ = 50;
    int kills = 0;
    for (int seed = 0; seed < seeds; ++seed) {
      SCOPED_TRACE(seed);
      fs::remove_all(path("r"));
      billed_usd_ = 0;
      spoil_at_random(seed);
      const double budget = std::array{30.0, 4.0, 12.0}[seed % 3];
      const std::string command =
          run(fmt::format("--from start {} --budget-usd {} --parallel {}", kPrice, budget,
                          std::array{16, 16, 1, 5}[seed % 4]),
              kProviders[(seed + seed / 3) % 3]);
      kills += run_through_kills(command, [&] { return read_night(read_run(path("r")).value()); });

      const auto night = read_night(read_run(path("r")).value());
      EXPECT_THAT(read_file(path("log")), HasSubstr("pays for no further reply"));
      EXPECT_LE(billed_usd_, night.usd + 1e-6);
      EXPECT_LE(billed_usd_, read_run(path("r"))->total_usage().cost_usd.value() + 1e-5);
      EXPECT_LE(night.usd, budget + 1e-6);
      // Less is left than one request can cost.
      EXPECT_GT(night.usd, budget - 0.8);
      EXPECT_FALSE(night.is_under_way);
    }
    fmt::print("{} nights, {} kills\n", seeds, kills);
  }

  std::atomic<double> billed_usd_ = 0;
};

}  // namespace autokernel
