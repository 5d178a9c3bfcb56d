// Types, roles, scalars and overlap, on a GPU.
#include "gpu_fixture.hpp"
#include "harness/role_cases.hpp"

namespace autokernel {
namespace {

using Roles = Gpu;

TEST_F(Roles, PassTheSelfTestAndABench) {
  expect_every_role_to_pass(kGpu);
}

TEST_F(Roles, EachFaultIsRefused) {
  expect_each_role_fault_to_be_refused(kGpu, probe_machine({}).capability >= 90);
}

}  // namespace
}  // namespace autokernel
