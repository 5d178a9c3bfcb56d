// Types, roles, scalars and overlap, on a GPU.
#include "gpu_fixture.hpp"
#include "harness/role_cases.hpp"

namespace autokernel {
namespace {

using Roles = Gpu;

TEST_F(Roles, PassTheSelfTestAndABench) {
  const Target target = every_role();
  const Verdict verdict =
      make_judge(target, {.self_test = true})->bench(target.kernels.at("naive"), kSeed, true);
  EXPECT_EQ(to_string(verdict.outcome), "passed") << verdict.reason;
}

TEST_F(Roles, EachFaultIsRefused) {
  expect_each_role_fault_to_be_refused(kGpu, probe_machine({}).capability >= 90);
}

}  // namespace
}  // namespace autokernel
