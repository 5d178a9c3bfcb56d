// Whole nights in seconds: the real command line, loop, HTTP client and folder, with a fake judge.
// The DISABLED_ tests measure; run them with --gtest_also_run_disabled_tests.
#ifdef AUTOKERNEL_HAS_REPLY_SERVER

#include <atomic>
#include <csignal>
#include <mutex>
#include <random>

#include "autokernel/loop/lineage.hpp"
#include "autokernel/store/night.hpp"
#include "loop/fakes.hpp"
#include "product.hpp"
#include "reply_server.hpp"
#include "src/loop/conversation.hpp"

namespace autokernel {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr int kParts = 200;
constexpr int kKilled = 128 + SIGKILL;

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
        "toy_autokernel run --device 0 --run r --provider {} --base-url {} --model toy {}",
        provider, server_.url(), flags);
  }

  int experiments() const { return static_cast<int>(statuses("r").size()) - 1; }

  /// How often each reply is in the records, or with `pending` in the journals too.
  std::map<std::string, int> replies_stored(bool pending) const {
    std::map<std::string, int> counts;
    const auto stored = read_run(path("r")).value();
    for (const Experiment& experiment : stored.experiments) {
      for (const Attempt& attempt : experiment.attempts) ++counts[attempt.reply_hash];
    }
    for (const std::string& slot : pending_slots(path("r"), "")) {
      const Journal journal = read_journal(pending_folder(path("r"), slot));
      for (const Exchange& exchange : journal.exchanges)
        counts[reply_hash(exchange.reply)] += pending ? 1 : 0;
    }
    counts.erase(reply_hash(""));
    return counts;
  }

  /// Kills the run `kills` times among at least `total` experiments, while the server fails in
  /// every way.
  void soak(int total, int kills) {
    constexpr int kParallel = 4;
    fault_percent_ = 25;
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
      const ProcessResult result = shell(
          fmt::format("TOY_JUDGE_SECONDS=0.01 {} &\n{}wait $!",
                      run(flags, stops % 2 == 0 ? "openai" : "anthropic"), may_stall_ ? kill : ""));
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
    EXPECT_EQ(stored.experiments.back().id, experiments());
    EXPECT_EQ(split_lines(read_file(path("r/results.tsv"))).size(), experiments() + 2);
    EXPECT_EQ(read_kernel_folder(path("r/best")), rebuild_kernel(stored, stored.best().id));
    EXPECT_EQ(output_of("find r -name '*.partial' -path 'r/[!p]*' -o -name 'best-edited*'"), "");
    fmt::print(
        "{} experiments, {} stops, {} kinds of fault, {} whole replies, {} of them in flight at a "
        "stop\n",
        experiments(), stops, faults_.size(), whole_replies_.size(), unsaved);
  }

  std::atomic<int> fault_percent_ = 0;
  std::atomic<bool> may_stall_ = false;
  std::atomic<double> thinking_seconds_ = 0;
  std::function<void(const RecordedRequest&)> on_request_ = [](const RecordedRequest&) {};
  std::function<void(const RecordedRequest&, ScriptStep&)> spoil_ = [](auto&&...) {};

 private:
  /// Changes a line of the kernel in the prompt. No two replies are the same.
  std::string reply_to(const std::string& prompt) {
    const std::size_t files = prompt.find("```cuda");
    if (files == std::string::npos) return "A digest.";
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
    return reply_changing(luck == 3 ? "no such line" : line, changed,
                          fmt::format("Idea {} {:.>300}", ++replies_, ""));
  }

  ScriptStep next_step(const RecordedRequest& request) {
    on_request_(request);
    const std::lock_guard lock(mutex_);
    ScriptStep step{.text = reply_to(request.user), .thinking_time = Seconds(thinking_seconds_)};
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
  int faults_injected_ = 0;
  std::set<Fault> faults_;
  std::set<std::string> whole_replies_;
  ReplyServer server_{
      {.fallback = [this](const RecordedRequest& request) { return next_step(request); }}};
};

TEST_F(Night, KillsAndFailuresLoseAndDoubleNothing) {
  soak(60, 4);
}

TEST_F(Night, DISABLED_LongSoak) {
  soak(500, 20);
}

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
      const std::vector<ScriptStep> billed_faults{{step.text, error_in_stream},
                                                  {step.text, dropped_connection},
                                                  {step.text, no_stop_reason},
                                                  {step.text, keep_alives},
                                                  {step.text, refusal},
                                                  {.text = step.text, .reports_usage = false},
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

  void expect_nights_within_budget(int seeds) {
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
              seed % 2 == 0 ? "openai" : "anthropic");
      ProcessResult result;
      do {
        result = shell("rm -f kill; : > log; TOY_PATIENCE_SECONDS=1 " + command + R"( > log &
            until [ -e kill ] || ! kill -0 $! || grep -q '^Stopped' log; do sleep 0.02; done
            grep -q '^Stopped' log || kill -KILL $!; wait $!)");
        kills += result.code == kKilled ? 1 : 0;
        // A kill that comes after the night's end must not start another.
      } while (result.code == kKilled && read_night(read_run(path("r")).value()).is_under_way);

      const auto night = read_night(read_run(path("r")).value());
      EXPECT_THAT(read_file(path("log")), HasSubstr("pays for no further reply")) << result.errors;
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

TEST_F(PaidNight, FaultsAndKillsNeitherPassTheBudgetNorEndItEarly) {
  expect_nights_within_budget(4);
}

TEST_F(PaidNight, DISABLED_ManySeeds) {
  expect_nights_within_budget(60);
}

TEST_F(PaidNight, SteadyRepliesUseNineTenthsOfTheBudget) {
  spoil_ = [this](const RecordedRequest& request, ScriptStep& step) {
    bill(request, step, 58'000);
  };
  output_of(run(fmt::format("{} --budget-usd 40 --parallel 16", kPrice)));
  EXPECT_THAT(billed_usd_.load(), AllOf(testing::Gt(36), testing::Le(40)));
  fmt::print("${:.2f} billed\n", billed_usd_.load());
}

TEST_F(Night, TheHoursBoundTheClosingMeasurement) {
  write_file(path("mine.md"), reply_changing("int part7_us = 1000;", "int part7_us = 1;"));
  EXPECT_THAT(output_of("toy_autokernel try mine.md --run r --device 0 && TOY_JUDGE_SECONDS=500 " +
                        run("--hours 0.0001")),
              HasSubstr("not measured afresh: the time is up"));
}

TEST_F(Night, TheCommandThatStartedARunResumesIt) {
  for (const std::string from : {"best", "sm80", "start"}) {
    const std::string command =
        "toy_autokernel run --device 0 --experiments 0 --run from-" + from + " --from ";
    output_of(command + from);
    EXPECT_THAT(output_of(command + from), HasSubstr("resumed")) << from;
    expect_refusal(command + "naive", "contradicts the run");
  }
}

TEST_F(Night, ALiveRunJudgesWhatIsTriedAndStopsOnASignal) {
  thinking_seconds_ = 600;
  on_request_ = [this](const RecordedRequest&) { write_file(path("asked"), ""); };
  write_file(path("mine.md"), reply_changing("int part7_us = 1000;", "int part7_us = 1;"));
  const std::string output = output_of(run("--parallel 3 > log &\n") + R"(
      while [ ! -e asked ] && kill -0 $!; do sleep 0.02; done
      toy_autokernel try mine.md --run r || exit
      toy_autokernel try start --run r
      while ! grep -q 'from the user' r/report.html && kill -0 $!; do sleep 0.02; done
      kill -TERM $! && wait $! && cat log)");
  EXPECT_THAT(output, AllOf(HasSubstr("is queued"), HasSubstr("Experiment 1: kept"),
                            HasSubstr("Experiment 2: duplicate"), HasSubstr("interrupted")));
  EXPECT_FALSE(fs::exists(path("r/pending")));
}

TEST_F(Night, ADiskThatFillsUpLosesNoReplyAndBuysNoOther) {
  if (!shell("mkdir disk && unshare -rm mount -t tmpfs tmpfs disk").succeeded()) {
    GTEST_SKIP() << "this system lets no test mount a small disk";
  }
  write_file(path("reply.md"), reply_changing("int part7_us = 1000;", "int part7_us = 1;"));
  write_file(path("night.sh"), R"(mount -t tmpfs -o size=6m tmpfs disk && cp -r r disk/ || exit
      toy_autokernel run --device 0 --run disk/r --command 'echo asked >> log; cp /dev/zero disk/fill; cat reply.md'
      rm disk/fill && toy_autokernel status --run disk/r)");
  EXPECT_THAT(output_of("unshare -rm sh night.sh 2>&1"),
              AllOf(HasSubstr("No space left"), HasSubstr("1 baseline, 1 kept")));
  EXPECT_EQ(read_file(path("log")), "asked\n");
}

TEST_F(Night, TheHelperModelIsAskedOnTheSameServer) {
  std::atomic<int> digests = 0;
  on_request_ = [&](const RecordedRequest& request) {
    digests += request.model == "small" ? 1 : 0;
  };
  EXPECT_THAT(output_of(run("--helper-model small --experiments 22 --price 1,1,1,1")),
              HasSubstr("helper small"));
  EXPECT_EQ(digests, 1);
  EXPECT_EQ(read_run(path("r"))->digest.through, 20);
}

TEST_F(Night, DISABLED_EightInParallelAreFiveTimesAsFast) {
  thinking_seconds_ = 2;
  const auto per_hour = [&](int parallel, int count) {
    const Stopwatch watch;
    output_of("TOY_JUDGE_SECONDS=0.2 " +
              run(fmt::format("--repairs 0 --parallel {} --experiments {}", parallel, count)));
    return count * 3600 / watch.elapsed().count();
  };
  const double alone = per_hour(1, 40);
  const double together = per_hour(8, 200);
  fmt::print("{:.0f} and {:.0f} experiments an hour: {:.2f} times\n", alone, together,
             together / alone);
  EXPECT_GT(together, 5 * alone);
}

TEST_F(Night, DISABLED_AThousandExperimentsStayFlat) {
  Stopwatch watch;
  int next = 100;
  on_request_ = [&](const RecordedRequest& request) {
    if (request.user.find("needs a repair") != std::string::npos ||
        !fs::exists(path(fmt::format("r/experiments/{:04}", next))))
      return;
    const std::string status =
        read_file(fmt::format("/proc/{}/status", trim(read_file(path("pid")))));
    fmt::print("{:>4} experiments: {:.1f} ms each, prompt {} bytes, memory {} KiB\n", next,
               watch.elapsed().count() * 10, request.system.size() + request.user.size(),
               std::stoi(status.substr(status.find("VmRSS:") + 6)));
    watch = {};
    next += 100;
  };
  output_of(run("--experiments 1001 & echo $! > pid; wait $!"));
  for (const std::string command : {"status", "report"}) {
    watch = {};
    output_of("autokernel " + command + " --run r");
    fmt::print("{}: {:.2f} s\n", command, watch.elapsed().count());
    EXPECT_LT(watch.elapsed().count(), 1);
  }
}

}  // namespace
}  // namespace autokernel

#endif
