#pragma once

#include <fmt/format.h>

#include <cmath>
#include <deque>
#include <mutex>

#include "autokernel/lab/lab.hpp"
#include "autokernel/model/provider.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel {

/// Reads a kernel's fate from its text: `us = N` is its time, and a word such as WRONG a fault.
class FakeJudge : public Judge {
 public:
  Machine card{.name = "Card A", .capability = 90, .multiprocessors = 100, .harness_hash = "one"};
  std::vector<std::string> sizes = {"only"};
  double slowness = 1;
  std::string export_check;
  std::function<void()> on_call = [] {};
  std::function<Profile(const SourceTree&, const std::vector<std::string>&)> on_profile =
      [](auto&&...) { return Profile{}; };
  std::vector<std::uint64_t> seeds;

  const Machine& machine() const override { return card; }

  Verdict check(const SourceTree& kernel, std::uint64_t seed) override {
    on_call();
    seeds.push_back(seed);
    const std::string& text = kernel.at("kernel.cu");
    if (text.find("POISON") != std::string::npos) throw Error("the worker made no sense");
    if (text.find("TYPO") != std::string::npos) {
      return {Outcome::compile_error, "It does not compile.", "kernel.cu(2): TYPO is undefined"};
    }
    if (text.find("WRONG AT A HIDDEN SIZE") != std::string::npos)
      return {.outcome = Outcome::incorrect, .reason = "Wrong.", .failing_case = "secret=777"};
    if (text.find("WRONG") != std::string::npos) {
      return {Outcome::incorrect, "The last rows are wrong.", "", hash_tree(kernel)};
    }
    return {.compiler_log = "ptxas: 40 registers",
            .code_hash = hash_tree(kernel),
            .export_check = export_check,
            .skipped_nvcc_build = !export_check.empty()};
  }

  Verdict bench(const SourceTree& kernel, std::uint64_t seed, bool) override {
    Verdict verdict = check(kernel, seed);
    verdict.runs = {timed_run({.candidate_us = time_us(kernel)})};
    return verdict;
  }

  Verdict compare(const SourceTree& candidate, const SourceTree& parent, std::uint64_t seed,
                  const std::set<std::string>& judged_code) override {
    if (parent.at("kernel.cu").find("FLAKY") != std::string::npos)
      throw RivalFailure({.outcome = Outcome::crashed});
    Verdict verdict = check(candidate, seed);
    if (judged_code.contains(verdict.code_hash)) return {Outcome::duplicate, "Seen before."};
    if (verdict.outcome != Outcome::passed) return verdict;
    const double speedup = time_us(parent) / time_us(candidate);
    TimedRun run =
        timed_run({.candidate_us = time_us(candidate),
                   .parent_us = time_us(parent),
                   .log_speedups = std::vector(12, std::round(1e4 * std::log(speedup)) / 1e4)});
    run.speedup = speedup;
    verdict.runs.assign(speedup > 1 ? 2 : 1, run);
    if (speedup <= 1) verdict.outcome = Outcome::not_faster;
    return verdict;
  }

  Profile profile(const SourceTree& kernel, const std::vector<std::string>& names) override {
    return on_profile(kernel, names);
  }

  Inspection inspect(const SourceTree& kernel, bool) override {
    const bool compiles = kernel.at("kernel.cu").find("TYPO") == std::string::npos;
    if (compiles) return {{.compiler_log = "ptxas: 40 registers"}, "", "a toy has no code."};
    return {{Outcome::compile_error, "It does not compile.", "kernel.cu(2): TYPO is undefined"}};
  }

  Study study(const Question& question, std::uint64_t seed) override {
    if (question.kind != Question::Kind::time) return {check(question.kernel, seed)};
    if (!question.rival) return {bench(question.kernel, seed, false)};
    Verdict verdict = compare(question.kernel, *question.rival, seed, {});
    if (!verdict.runs.empty()) verdict.outcome = Outcome::passed;
    return {verdict};
  }

 private:
  TimedRun timed_run(SizeTiming timing) const {
    TimedRun run;
    timing.operations = 1e9;
    timing.bytes = 1e6;
    timing.launches = {{.kernel = "work", .blocks = 300, .threads = 100, .resident_blocks = 2}};
    timing.share_of_limit = 1 / timing.candidate_us.value();
    for (const std::string& size : sizes) run.sizes.emplace_back(timing).name = size;
    return run;
  }

  /// The sum of every `us = N`, so that several knobs can each play a part.
  double time_us(const SourceTree& kernel) const {
    const std::string& text = kernel.at("kernel.cu");
    double sum = 0;
    for (auto at = text.find("us = "); at != std::string::npos; at = text.find("us = ", at + 1)) {
      sum += std::stod(text.substr(at + 5));
    }
    return sum * slowness;
  }
};

class FakeProvider : public Provider {
 public:
  std::deque<Reply> replies;
  std::vector<Prompt> prompts;
  std::function<void()> on_ask = [] {};
  /// Called once a request has been given its reply, with the request's number from 0.
  std::function<void(int)> while_thinking = [](int) {};

  void add(std::string text, Reply::Kind kind = Reply::Kind::complete) {
    replies.push_back({kind, std::move(text), "the detail", TokenCounts{10, 0, 0, 5}, 1.0});
  }

  std::string model() const override { return "fake"; }
  bool knows_cost() const override { return true; }
  void verify() override {}
  void charge_to(Budget* budget) override { budget_ = budget; }

  Reply ask(const Prompt& prompt, const Notice&) override {
    Budget unlimited;
    Budget::Reservation dollar(budget_ != nullptr ? *budget_ : unlimited, 1, 1);
    if (!dollar.is_granted()) return {Reply::Kind::over_budget};
    on_ask();
    std::unique_lock lock(mutex_);
    if (replies.empty()) {
      dollar.settle(0, false);
      return {Reply::Kind::exhausted};
    }
    const auto number = static_cast<int>(prompts.size());
    prompts.push_back(prompt);
    Reply reply = std::move(replies.front());
    replies.pop_front();
    lock.unlock();
    while_thinking(number);
    dollar.settle(reply.cost_usd.value_or(0), false);
    return reply;
  }

 private:
  std::mutex mutex_;
  Budget* budget_ = nullptr;
};

inline SourceTree kernel_with(const std::string& line) {
  return {{"kernel.cu", "// A toy.\n" + line + "\n"}};
}

/// As `try` does with a kernel's folder.
inline Status submit_line(Lab& lab, const std::string& line) {
  Candidate candidate{{.origin = lab.run().best().id, .kernel = kernel_with(line)}};
  return lab.submit(candidate)->status;
}

/// A reply that replaces one line.
inline std::string reply_changing(const std::string& from, const std::string& to,
                                  const std::string& opening = "Try") {
  return fmt::format(
      "Hypothesis: {2} {1}\n\n```diff\n--- a/kernel.cu\n+++ b/kernel.cu\n@@ -2 +2 @@\n"
      "-{0}\n+{1}\n```\n\nNote: Remember {1}\n",
      from, to, opening);
}

}  // namespace autokernel
