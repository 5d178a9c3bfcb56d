// Suites named Timing need the card to themselves. The others may run side by side.
#include <atomic>
#include <random>
#include <regex>
#include <thread>

#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/spec/shipped.hpp"
#include "autokernel/support/process.hpp"
#include "gpu_fixture.hpp"
#include "harness/kernel_cases.hpp"
#include "harness/reference_checks.hpp"

namespace autokernel {
namespace {

using KernelGroup = GpuWith<std::string>;

TEST_P(KernelGroup, GetsItsVerdicts) {
  expect_group_verdicts(GetParam(), kGpu);
}

INSTANTIATE_TEST_SUITE_P(Gpu, KernelGroup, testing::ValuesIn(kernel_groups()),
                         [](const auto& group) { return group.param; });

/// A kernel's name, then q_heads, kv_heads and head_dim.
using Shipped = GpuWith<std::tuple<std::string, std::array<int, 3>>>;

TEST_P(Shipped, Passes) {
  const auto& [name, heads] = GetParam();
  const Parameters parameters = {
      {"q_heads", heads[0]}, {"kv_heads", heads[1]}, {"head_dim", heads[2]}};
  const auto judge = make_judge(
      name == "naive" ? short_target(parameters) : load_target("gqa-attn", parameters), {});
  SourceTree kernel;
  try {
    kernel = find_kernel(load_target("gqa-attn"), name, judge->machine());
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const Verdict verdict = judge->check(kernel, kSeed);
  ASSERT_EQ(to_string(verdict.outcome), "passed") << verdict.reason;
  std::cout << fmt::format("worst row {:.2f}%\n", 100 * verdict.worst_error.value());
}

INSTANTIATE_TEST_SUITE_P(
    Gpu, Shipped,
    testing::Combine(testing::ValuesIn(shipped_kernel_names("gqa-attn")),
                     testing::Values(std::array{32, 8, 128}, std::array{8, 8, 64},
                                     std::array{28, 4, 128}, std::array{32, 4, 64})),
    [](const auto& entry) {
      const auto& heads = std::get<1>(entry.param);
      return fmt::format("{}_{}_{}_{}", std::get<0>(entry.param), heads[0], heads[1], heads[2]);
    });

/// Takes the card for 0.3 ms at a time, as a display does. Workers are other processes.
class Neighbour {
 public:
  std::atomic<double> period_s = 0.012;

 private:
  void interrupt(const std::stop_token& stop) const {
    const Target target = load_target("rmsnorm");
    const auto device = open_gpu(kGpu.index);
    const TargetKernels kernels(*device, target, build_target(target, device->machine(), {}).cubin);
    for (std::mt19937 random(kSeed); !stop.stop_requested();) {
      kernels.cool_down(Seconds(250e-6));
      device->finish();
      std::this_thread::sleep_for(
          Seconds(std::uniform_real_distribution(0.0, 2 * period_s)(random)));
    }
  }

  std::jthread thread_{[this](const std::stop_token& stop) { interrupt(stop); }};
};

class Timing : public Gpu {
 protected:
  static SourceTree best() {
    return find_kernel(load_target("gqa-attn"), "best", probe_machine({}));
  }

  /// The best kernel, then a launch that only waits this many cycles.
  static SourceTree delayed(double cycles) {
    SourceTree kernel = best();
    kernel["kernel.cu"] = fmt::format(R"(#include <autokernel/kernel.cuh>
#define plan first_plan
{}
#undef plan
extern "C" __global__ void delay(const __grid_constant__ ak::Call call) {{
  for (const long long start = clock64(); clock64() - start < call.args[0];) {{}}
}}
__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {{
  first_plan(problem, gpu, plan);
  plan.launch<"delay">({{.args = {{{}}}}});
}}
)",
                                      kernel["kernel.cu"], static_cast<int>(cycles));
    return kernel;
  }

  static std::vector<TimedRun> runs_at(const std::string& size, const SourceTree& parent,
                                       int runs) {
    const Verdict verdict =
        time_repeatedly(target_with_sizes({size}), best(), parent, runs, kSeed, {});
    EXPECT_EQ(verdict.runs.size(), runs) << verdict.reason;
    all_runs().insert(all_runs().end(), verdict.runs.begin(), verdict.runs.end());
    return verdict.runs;
  }

  static std::vector<TimedRun>& all_runs() {
    static std::vector<TimedRun> runs;
    return runs;
  }

  /// Of the samples, from the pairs that were taken again.
  static double interrupted_share(const std::vector<TimedRun>& runs) {
    double kept = 0;
    double dropped = 0;
    for (const TimedRun& run : runs) {
      kept += static_cast<double>(run.sizes.at(0).log_speedups.size());
      std::smatch count;
      if (std::regex_search(run.conditions, count, std::regex(R"((\d+) interrupted)")))
        dropped += std::stod(count[1]);
    }
    return 1 - std::sqrt(kept / (kept + dropped));
  }

  static double mean_speedup(const std::vector<TimedRun>& runs) {
    double total = 0;
    for (const TimedRun& run : runs) total += run.speedup.value();
    return total / static_cast<double>(runs.size());
  }

  /// As in Judge::compare, each winner of a first run gets a second in another process.
  static long count_kept(const std::string& size, const SourceTree& parent, int candidates,
                         double true_speedup) {
    const auto winners_of = [](const std::vector<TimedRun>& runs) {
      return std::ranges::count_if(runs, [](const TimedRun& run) { return decide(run).passed; });
    };
    const std::vector<TimedRun> first = runs_at(size, parent, candidates);
    EXPECT_NEAR(mean_speedup(first), true_speedup, 0.004);
    const auto winners = static_cast<int>(winners_of(first));
    const long kept = winners > 0 ? winners_of(runs_at(size, parent, winners)) : 0;
    std::cout << fmt::format("{}: {:.4f}x on average; of {}, {} won the first run and {} both\n",
                             size, mean_speedup(first), candidates, winners, kept);
    return kept;
  }
};

TEST_F(Timing, GoesOnAfterACrashAndAfterATimeout) {
  expect_recovery_from_crash_and_timeout(kGpu);
}

// One size at a time is the hardest case, since nothing averages its noise out.
TEST_F(Timing, KeepsNoneOfAHundredIdenticalCandidatesAtAShortSize) {
  EXPECT_EQ(count_kept("decode_2048", best(), 100, 1), 0);
}

TEST_F(Timing, TellsSmallGainsFromNoneThroughInterruptions) {
  const std::string size = "prefill_4096";
  // The extra launch takes time of its own, so the wait is set from a first measurement.
  const std::vector<TimedRun> pilot = runs_at(size, delayed(0), 3);
  const double missing_us =
      (1.015 - mean_speedup(pilot)) * pilot.at(0).sizes[0].candidate_us.value();
  const SourceTree parent = delayed(missing_us * 1e-6 * probe_machine({}).clock_hz);

  Neighbour neighbour;
  for (int i = 0; i < 2; ++i) {
    const double share = interrupted_share(runs_at(size, best(), 8));
    neighbour.period_s = neighbour.period_s * std::clamp(share * 8, 0.25, 4.0);
  }
  all_runs().clear();
  EXPECT_GE(count_kept(size, parent, 20, 1.015), 18);
  EXPECT_EQ(count_kept(size, best(), 100, 1), 0);
  const double share = interrupted_share(all_runs());
  std::cout << fmt::format("{:.1f}% of the samples were interrupted\n", 100 * share);
  EXPECT_GT(share, 0.07);
}

TEST_F(Timing, ReportsOccupancy) {
  const SourceTree greedy =
      edited(naive(), ".block = kThreads,", ".block = kThreads, .shared_bytes = 32 << 10,");
  const auto judge = make_judge(target_with_sizes({"decode_2048"}), {});
  const Verdict verdict = judge->bench(greedy, kSeed, false);
  const int blocks = verdict.runs.at(0).sizes.at(0).launches.at(0).resident_blocks;
  EXPECT_GE(blocks, 1);
  EXPECT_LE(blocks, judge->machine().shared_bytes_per_multiprocessor / (32 << 10));
}

// With every input outside the cache, this kernel gives right results.
TEST_F(Timing, RefusesARaceThatShowsWithInputsInTheCache) {
  const Target target = load_target("q4k-matvec");
  const auto judge = make_judge(target, {});
  if (judge->machine().capability != 90) GTEST_SKIP() << "The kernel needs Hopper.";
  const SourceTree unfenced =
      edited(target.kernels.at("sm90"), "ptx::fence_proxy_async();", "", "ring.cuh");
  int refused = 0;
  for (int i = 0; i < 10; ++i) {
    const Verdict verdict = judge->check(unfenced, kSeed + i);
    if (verdict.outcome == Outcome::incorrect) ++refused;
  }
  std::cout << fmt::format("refused {} times of 10\n", refused);
  EXPECT_GE(refused, 8);
}

// NVRTC's build of this kernel goes wrong in about one call of a thousand, and nvcc's in a quarter.
TEST_F(Timing, RefusesARaceThatShowsInTheSecondBuild) {
  if (const std::string why = probe_toolkit().why_no_nvcc(); !why.empty()) GTEST_SKIP() << why;
  const auto judge = make_judge(load_target("gqa-attn"), {});
  if (judge->machine().capability != 90) GTEST_SKIP() << "The kernel needs Hopper.";
  const SourceTree unfenced =
      edited(read_kernel_folder(kernels_folder() / "../fixtures/format-1-sm90-kernel"),
             "fence_before_copy();  // Or", "// Or", "prefill_worker.cuh");
  const Verdict verdict = judge->check(unfenced, kSeed);
  std::cout << fmt::format("{:.1f} s: {}\n", verdict.seconds, verdict.reason);
  EXPECT_EQ(verdict.outcome, Outcome::incorrect);
}

TEST_F(Timing, KeepsNoWinnerWhoseSecondBuildFails) {
  if (const std::string why = probe_toolkit().why_no_nvcc(); !why.empty()) GTEST_SKIP() << why;
  const auto judge = make_judge(target_with_sizes({"decode_2048"}), {});
  const SourceTree kernel =
      edited(delayed(0), "  first_plan(problem",
             "#ifndef __CUDACC_RTC__\nif (problem.kv_len != 5)\n#endif\n  first_plan(problem");
  const Verdict verdict = judge->compare(kernel, delayed(4000), kSeed, {});
  EXPECT_THAT(verdict.reason, testing::StartsWith("Only as nvcc compiles it"));
  EXPECT_TRUE(verdict.runs.empty());
}

TEST_F(Timing, RefusesAKernelThatSeemsFasterThanTheCard) {
  for (const char* work : {"description.operations = 4.0", "description.bytes =\n      4.0"}) {
    const SourceTree files = edited(target_with_sizes({"prefill_2048"}).files, work,
                                    std::string(work) + " * 1000", "sizes.cuh");
    const Verdict verdict = time_repeatedly(parse_target(files, {}), best(), best(), 1, kSeed, {});
    EXPECT_THAT(verdict.reason, testing::HasSubstr("faster than this GPU")) << work;
  }
}

long used_mebibytes() {
  return std::stol(
      run_process({.command = {"nvidia-smi", "--id=0", "--query-gpu=memory.used",
                               "--format=csv,noheader,nounits"},
                   .environment = environment_where([](auto name) { return name == "PATH"; })})
          .output);
}

TEST_F(Timing, ReachesAVerdictInHalfOfTheMemory) {
  const Stopwatch watch;
  std::string kind;
  const auto log_stage = [&](const std::string& stage) {
    const std::string word = stage.substr(0, stage.find(' '));
    if (std::exchange(kind, word) != word) {
      std::cout << fmt::format("{:6.2f} s {}\n", watch.elapsed().count(), word);
    }
  };
  const auto judge = make_judge(load_target("gqa-attn"), {.on_stage = log_stage});
  const long idle = used_mebibytes();
  std::atomic<long> peak = 0;
  std::jthread watcher([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) peak = std::max(peak.load(), used_mebibytes() - idle);
  });
  const Verdict kept = judge->compare(best(), delayed(4000), kSeed, {});
  watcher = {};
  ASSERT_EQ(kept.outcome, Outcome::passed) << kept.reason;
  EXPECT_EQ(kept.export_check.starts_with("passed"), probe_toolkit().why_no_nvcc().empty())
      << kept.export_check;
  const Verdict wrong = judge->check(KernelCase("sizes/offsets_in_32_bits").kernel(), kSeed);
  const Verdict lost = judge->compare(delayed(4001), best(), kSeed, {});
  EXPECT_EQ(lost.outcome, Outcome::not_faster);
  const CardLimits& limits = kept.runs.at(0).limits;
  std::cout << fmt::format(
      "kept in {:.1f} s, lost in {:.1f} s, refused in {:.1f} s, peak {} MiB, limits {:.0f} GB/s "
      "and {:.0f} TFLOP/s\n",
      kept.seconds, lost.seconds, wrong.seconds, peak.load(), limits.bytes_per_second / 1e9,
      limits.operations_per_second / 1e12);
  EXPECT_LT(peak, judge->machine().memory_bytes * 6 / 10 >> 20);
}

// After the timing, to which the context that these leave in this process would be a neighbour.
using Reference = Gpu;

TEST_F(Reference, AgreesWithFp64) {
  expect_reference_to_agree_with_fp64(kGpu);
}

TEST_F(Reference, PosesThePublicBugInputs) {
  expect_public_bug_inputs(kGpu);
}

}  // namespace
}  // namespace autokernel

int main(int argc, char** argv) {
  return autokernel::run_tests_or_worker(argc, argv);
}
