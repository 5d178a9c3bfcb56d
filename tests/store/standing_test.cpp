#include "autokernel/store/standing.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "autokernel/store/ledger.hpp"
#include "autokernel/store/run_writer.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// The large size counts three times. The best kernel was not timed at the small one.
class RunWithPeers : public testing::Test {
 protected:
  RunWithPeers() {
    writer_.start({.target = "toy", .sizes = {"small", "large"}}, {{"kernel.cu", "\n"}});
    record({.score = 1}, 10, 100);
    record({.parent = 0, .status = Status::kept, .score = 2}, {}, 25);
  }

  void record(Experiment experiment, std::optional<double> small_us, double large_us,
              const std::string& card = "A") {
    SizeTiming large{.name = "large", .candidate_us = large_us};
    large.weight = 3;
    experiment.verdict = Verdict{.runs = {{{{.name = "small", .candidate_us = small_us}, large}}}};
    experiment.machine.name = card;
    writer_.record(std::move(experiment), "", {}, "slot");
  }

  void record_peers() {
    const std::vector<PeerTiming> timings = {{"small", "=eager", 10.1},
                                             {"small", "torch.compile", 12},
                                             {"large", "=eager", 80},
                                             {"large", "torch.compile", 50}};
    writer_.record_peers({.card = "A", .times = {.timings = timings}});
  }

  autokernel::Run stored() const { return read_run(folder_.path()).value(); }

  TemporaryFolder folder_;
  RunWriter writer_{folder_.path()};
};

TEST_F(RunWithPeers, StandsBesideTheFastestPeerAtEachSize) {
  record_peers();
  const Standing standing = best_standing(stored()).value();
  EXPECT_NEAR(standing.ratio, std::pow(1.01 * 2 * 2 * 2, 0.25), 1e-9);
  EXPECT_EQ(describe_advice(standing), "use ours at 1 of 2 sizes");
  EXPECT_EQ(describe_peers(standing), "the best of =eager and torch.compile");

  writer_.record_gain({.id = 1, .run = {{{.name = "large", .candidate_us = 60}}, 1.5}});
  EXPECT_EQ(describe_advice(best_standing(stored()).value()), "keep using PyTorch");
}

TEST_F(RunWithPeers, AddsColumnsAfterTheOthers) {
  const std::vector<std::string> before = split_lines(results_table(stored()));
  record_peers();
  EXPECT_THAT(split_lines(results_table(stored())),
              testing::ElementsAre(before[0] + "\tover_pytorch\tover_pytorch_small\tchoice_small"
                                               "\tover_pytorch_large\tchoice_large",
                                   before[1] + "\t0.5961\t1.0100\t'=eager\t0.5000\ttorch.compile",
                                   before[2] + "\t1.6860\t1.0100\t'=eager\t2.0000\tours"));
}

TEST_F(RunWithPeers, IsNotComparedAcrossCardsOrWithADamagedRecord) {
  record_peers();
  record({.parent = 1, .score = 2}, 1, 1, "B");
  EXPECT_FALSE(best_standing(stored()));
  EXPECT_TRUE(standing_of(stored(), stored().at(1)));
  write_file(folder_.path() / "peers.json", R"({"format": 1, "card": 7)");
  EXPECT_FALSE(stored().peers);
}

}  // namespace
}  // namespace autokernel
