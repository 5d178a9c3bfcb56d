// Long soaks, and the speed of the search with a fake judge and a loopback server. It takes
// minutes:
//   cmake --build build --target nights && build/tests/nights
#include "cli/night.hpp"

namespace autokernel {
namespace {

TEST_F(Night, LongSoak) {
  soak(500, 20);
}

TEST_F(PaidNight, ManySeeds) {
  expect_nights_within_budget(60);
}

TEST_F(Night, EightInParallelAreFiveTimesAsFast) {
  thinking_seconds_ = 2;
  const auto per_hour = [&](int parallel, int count) {
    const Stopwatch watch;
    output_of("TOY_JUDGE_SECONDS=0.2 " +
              run(fmt::format("--repairs 0 --parallel {} --experiments {}", parallel, count)));
    return count * 3600 / watch.elapsed().count();
  };
  const double alone = per_hour(1, 40);
  const double together = per_hour(8, 200);
  fmt::print("{:.0f} and {:.0f} experiments an hour: {:.2f} times\n", alone, together,
             together / alone);
  EXPECT_GT(together, 5 * alone);
}

TEST_F(Night, AThousandExperimentsStayFlat) {
  Stopwatch watch;
  int next = 100;
  on_request_ = [&](const RecordedRequest& request) {
    if (request.user.find("needs a repair") != std::string::npos ||
        !fs::exists(path(fmt::format("r/experiments/{:04}", next))))
      return;
    const std::string status =
        read_file(fmt::format("/proc/{}/status", trim(read_file(path("pid")))));
    fmt::print("{:>4} experiments: {:.1f} ms each, prompt {} bytes, memory {} KiB\n", next,
               watch.elapsed().count() * 10, request.system.size() + request.user.size(),
               std::stoi(status.substr(status.find("VmRSS:") + 6)));
    watch = {};
    next += 100;
  };
  output_of(run("--experiments 1001 & echo $! > pid; wait $!"));
  for (const std::string command : {"status", "report"}) {
    watch = {};
    output_of("autokernel " + command + " --run r");
    fmt::print("{}: {:.2f} s\n", command, watch.elapsed().count());
    EXPECT_LT(watch.elapsed().count(), 1);
  }
}

TEST_F(Product, FourAreThreeAndAHalfTimesAsFastAsOne) {
  // Reply n changes line n, and every tenth is a gain, which overtakes what is being judged.
  std::string text;
  for (int part = 0; part < 200; ++part) {
    text += fmt::format("int part{}_us = 1000;\n", part);
    write_file(
        path(fmt::format("replies/{}", part)),
        reply_changing(fmt::format("int part{}_us = 1000;", part),
                       fmt::format("int part{}_us = {};", part, part % 10 == 0 ? 500 : 2000)));
  }
  write_kernel_folder(path("start"), kernel_with(text));
  write_file(path("model"),
             "n=0; until mkdir $1/$n 2> /dev/null; do n=$((n + 1)); done; cat replies/$n");
  const auto per_hour = [&](int workers, int count) {
    std::string launchers;
    for (int worker = 0; worker < workers; ++worker) launchers += " --launcher env";
    const Stopwatch watch;
    output_of(
        fmt::format("mkdir asked{0} && TOY_JUDGE_SECONDS=2 toy_autokernel run --run r{0} "
                    "--from start --command 'sh model asked{0}' --experiments {1}{2}",
                    workers, count, launchers));
    const double rate = count * 3600 / watch.elapsed().count();
    const auto run = read_run(path(fmt::format("r{}", workers))).value();
    int kept = 0;
    for (const Experiment& experiment : run.experiments) {
      kept += experiment.status == Status::kept ? 1 : 0;
      // A gain on a side branch need not catch up with the best kernel.
      if (!experiment.hypothesis.ends_with("= 500;") || experiment.move != Move::improve) continue;
      EXPECT_EQ(experiment.status, Status::kept) << experiment.id;
    }
    EXPECT_GT(kept, count / 20);
    return rate;
  };
  const double one = per_hour(1, 50);
  const double four = per_hour(4, 200);
  fmt::print("{:.0f} and {:.0f} experiments an hour: {:.2f} times\n", one, four, four / one);
  EXPECT_GT(four, 3.5 * one);
}

}  // namespace
}  // namespace autokernel
