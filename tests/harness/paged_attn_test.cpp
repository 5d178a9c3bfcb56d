// paged-attn on the CPU device, with few heads. tests/export/paged runs its tuned kernel too.
#include "harness/paged_cases.hpp"

namespace autokernel {
namespace {

TEST(PagedAttention, PassesItsKernelsAndRefusesMistakes) {
  const Target target =
      load_target("paged-attn", {{"q_heads", 10}, {"kv_heads", 5}, {"head_dim", 96}, {"fp16", 1}});
  const auto judge = make_judge(target, {.device = {DeviceId::kCpu}});
  // Emulated tensor cores lose the first timed run, which spares the dear part of the check.
  const Verdict verdict =
      judge->compare(target.kernels.at("sm80"), target.kernels.at("naive"), kSeed, {});
  EXPECT_EQ(to_string(verdict.outcome), "not_faster") << verdict.reason;
  expect_paged_mistakes_to_be_refused(*judge);
}

/// Before Hopper, the routine that ptxas calls for a divergent shuffle may take 8 bytes of stack.
void expect_no_spill(int capability, const Parameters& parameters) {
  const Target target = load_target("paged-attn", parameters);
  const Verdict verdict =
      compile_only(target, target.kernels.at(capability == 90 ? "sm90" : "sm80"), capability);
  EXPECT_THAT(
      verdict.compiler_log,
      testing::AllOf(
          testing::HasSubstr(" 0 bytes spill"),
          testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes spill|[0-9]{2} bytes stack|C75"))))
      << capability << testing::PrintToString(parameters) << verdict.reason;
}

// AUTOKERNEL_TEST_SAMPLE=all tries Ampere to Blackwell, which takes a minute and a half.
TEST(PagedAttention, CompilesWithNoSpill) {
  const char* sample = std::getenv("AUTOKERNEL_TEST_SAMPLE");
  if (sample == nullptr || std::string_view(sample) != "all") return expect_no_spill(90, {});
  for (const int capability : {80, 86, 89, 90, 100, 120}) {
    expect_no_spill(capability, {});
    expect_no_spill(capability, {{"q_heads", 64}, {"head_dim", 64}});
    expect_no_spill(capability, {{"kv_heads", 32}, {"head_dim", 96}, {"fp16", 1}});
    expect_no_spill(capability, {{"q_heads", 28}, {"kv_heads", 4}, {"fp16", 1}});
    expect_no_spill(capability, {{"q_heads", 16}, {"head_dim", 256}});
  }
}

}  // namespace
}  // namespace autokernel
