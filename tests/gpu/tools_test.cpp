#include "cli/every_tool.hpp"
#include "gpu_fixture.hpp"

namespace autokernel {
namespace {

using Tools = Gpu;

TEST_F(Tools, AllWorkOverMcp) {
  expect_every_tool_to_work("--device 0", 2000);
}

}  // namespace
}  // namespace autokernel
