#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/spec/shipped.hpp"
#include "gpu_fixture.hpp"

namespace autokernel {
namespace {

using Profiler = Gpu;

TEST_F(Profiler, TellsArithmeticFromStreaming) {
  if (!find_tool("ncu")) GTEST_SKIP() << "Nsight Compute is not installed.";
  const auto judge = make_judge(load_target("gqa-attn"), {});
  const SourceTree kernel = find_kernel(load_target("gqa-attn"), "best", judge->machine());
  const Profile profile = judge->profile(kernel, {"prefill_4096", "decode_65536"});
  if (profile.failure.find("ERR_NVGPUCTRPERM") != std::string::npos)
    GTEST_SKIP() << profile.failure;
  ASSERT_EQ(profile.launches.size(), 2) << profile.failure;
  const LaunchProfile& prefill = profile.launches[0];
  const LaunchProfile& decode = profile.launches[1];
  EXPECT_GT(prefill.figures.at("tensor_cores"), 2 * decode.figures.at("tensor_cores"));
  EXPECT_GT(decode.figures.at("dram"), 2 * prefill.figures.at("dram"));
  constexpr double kCacheBytes = 65536.0 * 8 * 128 * 2 * 2;
  EXPECT_NEAR(decode.figures.at("dram_bytes"), kCacheBytes, 0.1 * kCacheBytes);
  EXPECT_GT(decode.stalls.at("long_scoreboard"), 0);
}

}  // namespace
}  // namespace autokernel
