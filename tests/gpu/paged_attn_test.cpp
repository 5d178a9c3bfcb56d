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

/// A kernel's name, then q_heads, kv_heads, head_dim and fp16.
using PagedKernel = GpuWith<std::tuple<std::string, int, int, int, int>>;

TEST_P(PagedKernel, Passes) {
  const auto& [kernel, q_heads, kv_heads, head_dim, fp16] = GetParam();
  const Target target = short_paged_target(
      {{"q_heads", q_heads}, {"kv_heads", kv_heads}, {"head_dim", head_dim}, {"fp16", fp16}});
  const auto judge = make_judge(target, {});
  if (kernel == "sm90" && judge->machine().capability != 90) GTEST_SKIP() << "It needs Hopper.";
  const Verdict verdict = judge->check(target.kernels.at(kernel), kSeed);
  EXPECT_EQ(to_string(verdict.outcome), "passed") << verdict.reason;
}

// With heads of 96 and 256, sm90 runs the prefill of sm80.
INSTANTIATE_TEST_SUITE_P(
    Gpu, PagedKernel,
    testing::Values(std::tuple{"sm90", 32, 8, 128, 0}, std::tuple{"sm90", 28, 4, 64, 1},
                    std::tuple{"sm90", 32, 32, 96, 1}, std::tuple{"sm90", 16, 8, 256, 0},
                    std::tuple{"sm80", 32, 8, 128, 0}, std::tuple{"sm80", 71, 1, 64, 0}));

}  // namespace
}  // namespace autokernel
