#include "autokernel/spec/scored_shapes.hpp"
#include "gpu_fixture.hpp"
#include "harness/paged_cases.hpp"

namespace autokernel {
namespace {

using PagedAttention = Gpu;

/// With two short timed sizes, since the naive kernel takes seconds for a long one.
Target short_paged_target(const Parameters& parameters = {}) {
  Target target = load_target("paged-attn", parameters);
  set_shapes(target, {"q_len=600,kv_len=600", "batch=9,kv_len=3000,lengths=1"});
  return target;
}

TEST_F(PagedAttention, PassesItsSelfTestAndRefusesMistakes) {
  const Target target = short_paged_target();
  const Verdict verdict =
      make_judge(target, {.self_test = true})->check(target.kernels.at("naive"), kSeed);
  EXPECT_EQ(to_string(verdict.outcome), "passed") << verdict.reason;
  expect_paged_mistakes_to_be_refused(*make_judge(target, {}));
}

TEST_F(PagedAttention, PassesItsTunedKernelWithEachHeadSize) {
  for (const Target& target : {
           load_target("paged-attn"),
           short_paged_target({{"q_heads", 71}, {"kv_heads", 1}, {"head_dim", 64}}),
           short_paged_target({{"kv_heads", 32}, {"head_dim", 96}, {"fp16", 1}}),
           short_paged_target({{"q_heads", 16}, {"head_dim", 256}}),
       }) {
    const Verdict verdict = make_judge(target, {})->check(target.kernels.at("sm80"), kSeed);
    EXPECT_EQ(to_string(verdict.outcome), "passed")
        << testing::PrintToString(target.parameters) << verdict.reason;
  }
}

TEST_F(PagedAttention, PassesWithWarpgroups) {
  for (const Parameters& parameters :
       {Parameters{}, Parameters{{"q_heads", 28}, {"kv_heads", 4}, {"head_dim", 64}}}) {
    const Target target = short_paged_target(parameters);
    const auto judge = make_judge(target, {});
    if (judge->machine().capability != 90) GTEST_SKIP() << "It needs Hopper.";
    const Verdict verdict = judge->check(target.kernels.at("sm90"), kSeed);
    EXPECT_EQ(to_string(verdict.outcome), "passed")
        << testing::PrintToString(parameters) << verdict.reason;
  }
}

}  // namespace
}  // namespace autokernel
