// The built-in targets of a Llama-style model, on a GPU.
#include "autokernel/spec/scored_shapes.hpp"
#include "gpu_fixture.hpp"
#include "harness/kernel_cases.hpp"

namespace autokernel {
namespace {

class Decoder : public Gpu {
 protected:
  /// With the self-test. No shape means the target's own.
  static void expect_tuned_kernel_to_pass(Target target,
                                          const std::vector<std::string>& shapes = {},
                                          const std::string& kernel = "sm80") {
    if (probe_machine({}).capability < 80) GTEST_SKIP() << "The tuned kernel needs Ampere.";
    set_shapes(target, shapes);
    const Verdict verdict =
        make_judge(target, {.self_test = true})->check(target.kernels.at(kernel), kSeed);
    EXPECT_EQ(to_string(verdict.outcome), "passed") << verdict.reason;
  }
};

TEST_F(Decoder, PassesAsLlama) {
  expect_tuned_kernel_to_pass(load_target("decoder-layer"));
}

TEST_F(Decoder, PassesInFp16WithBiasesAndHeadNorms) {
  const Parameters all = {{"fp16", 1}, {"head_dim", 64}, {"group", 7}, {"bias", 1}, {"qk_norm", 1}};
  expect_tuned_kernel_to_pass(load_target("decoder-layer", all),
                              {"batch=2,hidden=896,intermediate=4864,kv_heads=2"});
}

TEST_F(Decoder, PassesWithItsOutputHead) {
  expect_tuned_kernel_to_pass(load_target("output-head"));
}

TEST_F(Decoder, PassesAroundAPrefillsProducts) {
  expect_tuned_kernel_to_pass(load_target("prefill-rope", {{"qk_norm", 1}}), {}, "naive");
  expect_tuned_kernel_to_pass(load_target("prefill-swiglu", {{"fp16", 1}}), {}, "naive");
}

}  // namespace
}  // namespace autokernel
