#include "autokernel/agent/prompt.hpp"
#include "search_fixture.hpp"

namespace autokernel {
namespace {

class Playbook : public Search, public testing::WithParamInterface<int> {};

TEST_P(Playbook, HoldsOnlyWhatTheDeviceCanUse) {
  const int capability = GetParam();
  judge_.card.is_cpu = capability == 0;
  judge_.card.capability = capability == 0 ? 80 : capability;
  target_.cpu_sizes = target_.gpu_sizes;
  open();
  const auto run = read_run(folder_.path()).value();
  const std::string text = experiment_prompt({run, target_, kernel_with(kStart)}).system;
  const std::string playbook = text.substr(text.find("# Playbook"));
  const auto says = [&](const char* words) { return playbook.find(words) != std::string::npos; };
  EXPECT_EQ(says("mma.sync"), capability != 0);
  EXPECT_EQ(says("TMA"), capability >= 90);
  EXPECT_EQ(says("wgmma"), capability == 90);
  EXPECT_EQ(says("shared::cta"), capability == 120);
  EXPECT_EQ(says("## Ampere"), capability == 80 || capability == 86);
  EXPECT_EQ(says("## Ada"), capability == 89);
  EXPECT_EQ(says("## Hopper"), capability == 90);
  EXPECT_EQ(says("## Consumer Blackwell"), capability == 120);
  EXPECT_FALSE(says("{{"));
}

INSTANTIATE_TEST_SUITE_P(Sm, Playbook, testing::Values(0, 80, 86, 89, 90, 100, 120),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace autokernel
