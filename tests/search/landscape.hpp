#pragma once

#include <fmt/ranges.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <random>
#include <sstream>

#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/support/text.hpp"
#include "fakes.hpp"

// A made-up world in which a search can be run many times: kernels that are lists of times, a judge
// that times them with noise and applies the real keep rule, and a model that reads the real
// prompt.
namespace autokernel {

inline constexpr int kLandscapeSizes = 4;
using Times = std::array<double, kLandscapeSizes>;

/// AUTOKERNEL_LANDSCAPES raises it.
inline int landscape_seeds() {
  const char* asked = std::getenv("AUTOKERNEL_LANDSCAPES");
  return asked != nullptr ? std::stoi(asked) : 2;
}

inline Target landscape_target() {
  Target target = load_target("rmsnorm");
  target.gpu_sizes.scored = {{"s0"}, {"s1"}, {"s2"}, {"s3"}};
  return target;
}

struct LandscapeKernel {
  Times us;
  Times least_us;  ///< The best that this design can reach.

  static LandscapeKernel in(const std::string& text) {
    std::istringstream numbers(text.substr(text.find("times ") + 6));
    LandscapeKernel kernel{};
    for (double& us : kernel.us) numbers >> us;
    for (double& us : kernel.least_us) numbers >> us;
    return kernel;
  }

  std::string text() const {
    return fmt::format("times {:.3f} {:.3f}\n", fmt::join(us, " "), fmt::join(least_us, " "));
  }
};

/// The card's limit is 100 us at each size, and a launch.
class LandscapeJudge : public FakeJudge {
 public:
  explicit LandscapeJudge(int seed) : random_(seed) {}

  Verdict bench(const SourceTree& kernel, std::uint64_t, bool) override {
    return {.runs = {time(kernel, nullptr)}};
  }

  Verdict compare(const SourceTree& candidate, const SourceTree& parent, std::uint64_t,
                  const std::set<std::string>&) override {
    Verdict verdict;
    for (const Outcome if_it_loses : {Outcome::not_faster, Outcome::unconfirmed}) {
      const RunDecision decision = decide(verdict.runs.emplace_back(time(candidate, &parent)));
      verdict.reason = decision.reason;
      if (decision.passed) continue;
      verdict.outcome = if_it_loses;
      break;
    }
    return verdict;
  }

 private:
  TimedRun time(const SourceTree& kernel, const SourceTree* parent) {
    on_call();
    TimedRun run;
    for (int size = 0; size < kLandscapeSizes; ++size) {
      const double us = LandscapeKernel::in(kernel.at("kernel.cu")).us[size];
      const double before = parent ? LandscapeKernel::in(parent->at("kernel.cu")).us[size] : 0;
      SizeTiming& timing = run.sizes.emplace_back(SizeTiming{.name = fmt::format("s{}", size)});
      if (us == before) continue;
      timing.candidate_us = us;
      timing.share_of_limit = 100 / us;
      if (parent == nullptr) continue;
      timing.parent_us = before;
      for (int pair = 0; pair < 4; ++pair)
        timing.log_speedups.push_back(std::log(before / us) +
                                      0.002 * (random_() % 201 - 100.0) / 100);
    }
    if (parent != nullptr) run.speedup = overall_speedup(run.sizes);
    return run;
  }

  std::mt19937 random_;
};

/// Half of its changes work, and then close a part of the gap to what the design allows.
class LandscapeModel : public FakeProvider {
 public:
  explicit LandscapeModel(int seed) : random_(seed) {}

  double chance_of_harm = 0;  ///< That a change which works makes another size slower.
  bool heeds_aim = true;

  Reply ask(const Prompt& prompt, const Notice&) override {
    const std::string task = prompt.user.substr(prompt.user.rfind("# Now"));
    LandscapeKernel kernel = LandscapeKernel::in(prompt.user);
    if (task.find("so try another") != std::string::npos) {
      kernel = new_design(kernel);
    } else if (task.find("remove the loss") != std::string::npos && draw() < 0.5) {
      const auto best = LandscapeKernel::in(prompt.user.substr(prompt.user.find("\n-times ")));
      for (int size = 0; size < kLandscapeSizes; ++size) {
        if (best.us[size] > kernel.us[size]) continue;
        kernel.us[size] = best.us[size];
        kernel.least_us[size] = best.least_us[size];
      }
    } else {
      change(kernel, task);
    }
    return {.text = "Hypothesis: An idea.\n\nkernel.cu\n```cuda\n" + kernel.text() + "```\n"};
  }

 private:
  double draw() { return static_cast<double>(random_()) / std::mt19937::max(); }

  /// As likely to allow less as more than the present one, and slower than that at first.
  LandscapeKernel new_design(LandscapeKernel kernel) {
    const double quality = std::exp(1.2 * (draw() - 0.5));
    for (int size = 0; size < kLandscapeSizes; ++size) {
      kernel.least_us[size] = std::max(101.0, kernel.least_us[size] * quality);
      kernel.us[size] = 1.1 * std::max(kernel.us[size], kernel.least_us[size]);
    }
    return kernel;
  }

  void change(LandscapeKernel& kernel, const std::string& task) {
    const std::size_t aim = task.find("Aim at `s");
    const auto any_size = static_cast<int>(random_() % kLandscapeSizes);
    const int size = heeds_aim && aim != std::string::npos ? task[aim + 9] - '0' : any_size;
    if (draw() < 0.5) {
      kernel.us[size] *= 1.005 + 0.05 * draw();
      return;
    }
    kernel.us[size] -= (0.2 + 0.4 * draw()) * (kernel.us[size] - kernel.least_us[size]) - 0.01;
    if (draw() < chance_of_harm) kernel.us[(size + 1) % kLandscapeSizes] *= 1.04;
  }

  std::mt19937 random_;
};

}  // namespace autokernel
