#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <random>

#include "autokernel/store/run_writer.hpp"
#include "autokernel/support/error.hpp"
#include "product.hpp"
#include "src/cli/flag_values.hpp"

namespace autokernel {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(FlagValues, ReadsCountsAndParameters) {
  EXPECT_EQ(parse_count("ID", "0010"), 10);
  Parameters parameters;
  parse_parameter("head_dim = 64", parameters);
  EXPECT_EQ(parameters.at("head_dim"), 64);
  EXPECT_THROW(parse_parameter("head_dim=128", parameters), Error);
}

TEST(FlagValues, AnAmountIsReadWholeOrRefused) {
  const std::vector<std::string> suffixes = {"h", ",5", " 2", "e999", "$"};
  std::mt19937 random(4);
  for (int round = 0; round < 1000; ++round) {
    const double amount = (1 + random() % 100'000) / 100.0;
    const std::string text = fmt::format("{}", amount);
    ASSERT_EQ(parse_amount("--hours", text), amount);
    ASSERT_THROW(parse_amount("--hours", '-' + text), Error);
    ASSERT_THROW(parse_amount("--hours", text + suffixes[random() % suffixes.size()]), Error);
  }
}

TEST_F(Product, PrintsItsVersionAndHelp) {
  EXPECT_EQ(output_of("autokernel --version"), "autokernel " AUTOKERNEL_VERSION "\n");
  EXPECT_THAT(output_of("autokernel run --help"), HasSubstr("--budget-usd"));
  EXPECT_THAT(output_of("autokernel --help"), AllOf(HasSubstr("replay"), Not(HasSubstr("worker"))));
}

TEST_F(Product, RefusesBadInputBeforeTheBaseline) {
  write_file(path("documents/thesis.txt"), "mine");
  write_file(path("replies/1.md"), "a reply");
  write_file(path("knobless/kernel.cu"), "// Nothing to tune.\n");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "name a command"},
      {"fly", "fly"},
      {"run --frobnicate", "run --help"},
      {"run --hours 8h", "--hours takes a number"},
      {"run --hours nan", "--hours takes a number"},
      {"run --experiments=-1", "--experiments takes a whole number"},
      {"run --run ''", "--run"},
      {"run --price 3,15", "IN,CACHE_READ,CACHE_WRITE,OUT"},
      {"run --set head_dim", "name=value"},
      {"run --set colour=1", "colour"},
      {"run --target softmax", "gqa-attn"},
      {"run --device tpu", "cpu"},
      {"run --device 0", "NVIDIA"},
      {"run --from nowhere", "naive"},
      {"run --from knobless", "// knob: 32 64 128"},
      {"run --provider oracle", "anthropic"},
      {"run --model some-model", "needs a provider"},
      {"run --provider sweep --effort low", "does not apply"},
      {"run --replies replies", "no NVIDIA GPU"},
      {"run --replies replies --device cpu", "--allow-host-code"},
      {"run --replies replies --device cpu --allow-host-code --budget-usd 5", "--price"},
      {"run --replies nowhere --device cpu --allow-host-code", "nowhere"},
      {"run --parallel 0", "--parallel takes a whole number"},
      {"run --parallel 4", "does not apply to the sweep provider"},
      {"run --command cat --parallel 65", "at most 64"},
      {"run --command cat --helper-model small", "does not apply to the command provider"},
      {"report", "there is no run"},
      {"run --run documents", "is not a run folder"},
      {"run --run documents/thesis.txt/run", "cannot write"},
      {"check naive", "--device cpu"},
      {"check naive nowhere --device cpu", "nowhere"},
      {"status", "there is no run"},
      {"show", "ID"},
  };
  for (const auto& [flags, message] : cases) expect_refusal("autokernel " + flags, message);
  EXPECT_EQ(output_of("find . -name run.json"), "");
  EXPECT_EQ(output_of("ls documents"), "thesis.txt\n");
}

TEST_F(Product, DoctorFindsTheRehearsalButNoGpu) {
  const json report = json::parse(output_of("autokernel doctor --json"));
  EXPECT_EQ(report["rehearsal"]["ok"], true);
  EXPECT_EQ(report["gpu"]["ok"], false);
  EXPECT_THAT(output_of("autokernel doctor --device 0", 2), HasSubstr("missing"));
}

TEST_F(Product, ChecksAndBenchesSeveralKernels) {
  write_kernel_folder(path("broken"), misspelt());
  const json report = json::parse(
      output_of("autokernel bench broken naive --device cpu --set head_dim=64 --json", 1));
  EXPECT_EQ(report["parameters"]["head_dim"], 64);
  EXPECT_EQ(report["kernels"][0]["verdict"]["outcome"], "compile_error");
  EXPECT_EQ(report["kernels"][1]["verdict"]["runs"].size(), 1);
  EXPECT_THAT(output_of("autokernel check broken --device cpu", 1), HasSubstr("no_such_function"));
}

TEST_F(Product, CalibratesTheNoiseButNoLimitsOnTheCpu) {
  expect_refusal("autokernel calibrate", "--device cpu");
  const ProcessResult result = shell("autokernel calibrate --device cpu --set head_dim=64 --json");
  const json report = json::parse(result.output);
  EXPECT_EQ(result.code, report["passes_against_itself"].get<bool>() ? 1 : 0);
  EXPECT_EQ(report["run"]["limit_bytes_per_second"], 0);
  EXPECT_GE(report["run"]["sizes"][0]["log_speedups"].size(), 3);
}

TEST_F(Product, RehearsesWithNoGpuAndNoKeyThenGuardsTheRun) {
  const std::string run = "results/gqa-attn-rehearsal";
  EXPECT_THAT(output_of("autokernel run --experiments 1"),
              AllOf(HasSubstr("rehearsal on the CPU"), HasSubstr("Provider  sweep"),
                    HasSubstr("autokernel replay"), Not(HasSubstr("\r"))));
  EXPECT_EQ(statuses(run).size(), 2);
  EXPECT_THAT(output_of("autokernel run --hours 1e-15"),
              AllOf(HasSubstr("resumed after experiment 1"), HasSubstr(", 5 experiments")));
  EXPECT_THAT(output_of("autokernel status"), HasSubstr("Set kThreads from"));

  expect_refusal("autokernel run --set head_dim=64", "contradicts the run");
  expect_refusal("autokernel run --device 0 --run " + run, "contradicts the run");
  expect_refusal("autokernel run --target other --run " + run, "contradicts the run");
  write_kernel_folder(path("other"), wrong());
  expect_refusal("autokernel run --from other", "contradicts the run");
  expect_refusal("autokernel show 9", "no experiment 9");
  {
    const RunLock lock(path(run));
    expect_refusal("autokernel run", "another autokernel");
  }
  output_of(fmt::format(R"(sed -i 's/"format": 1/"format": 99/' {}/run.json)", run));
  expect_refusal("autokernel run", "Update autokernel");
}

TEST_F(Product, TriesShowsAndReplaysWithTheRunsOwnParameters) {
  const auto with_line = [](const std::string& line) {
    SourceTree kernel = embedded_tree("kernels/ggml-matvec/naive");
    kernel["kernel.cu"] = replace_all(kernel["kernel.cu"], "  float y =", line + "  float y =");
    return kernel;
  };
  const SourceTree slow = with_line(
      "  for (int i = 0; i < 500 && call.columns == 512 && call.rows <= 32; ++i) __syncwarp();\n");
  write_kernel_folder(path("start"), slow);
  write_file(path("good.md"), replace_all(reply(slow, with_line("")), "\n", "\r\n"));
  write_file(path("bad.diff"), make_diff(with_line(""), with_line("  no_such_function();\n")));
  output_of(
      "autokernel run --device cpu --run r --from start --target ggml-matvec --set type=q8_0 "
      "--experiments 0");
  expect_refusal("autokernel try good.md --run r", "--allow-host-code");
  expect_refusal("autokernel try /dev/null --run r --allow-host-code", "is empty");
  EXPECT_EQ(json::parse(output_of("autokernel try good.md --run r --allow-host-code --json"))["id"],
            1);
  EXPECT_THAT(output_of("autokernel try bad.diff --run r --allow-host-code", 1),
              HasSubstr("no_such_function"));
  EXPECT_THAT(statuses("r"), ElementsAre(Status::baseline, Status::kept, Status::compile_error));
  EXPECT_EQ(output_of("cp -r r/base copy && cd copy && git apply ../r/experiments/0001/change.diff"
                      " && diff -r . ../r/best"),
            "");

  // What follows must work on a run as git would hand it over, and leave it as it is.
  output_of("rm r/run.lock r/results.tsv r/report.html");
  const std::string listing = output_of("ls -lR --full-time r");
  EXPECT_THAT(
      output_of("autokernel show 0001 --run r"),
      AllOf(HasSubstr("An \"idea\""), HasSubstr("--- a/kernel.cu"), Not(HasSubstr("\x1b"))));
  EXPECT_EQ(json::parse(output_of("autokernel status --run r --json"))["best_id"], 1);
  EXPECT_THAT(output_of("autokernel prompt --run r"),
              AllOf(HasSubstr("span_bytes = 272"), HasSubstr("- 2, compile_error")));
  EXPECT_THAT(output_of("autokernel replay --compile-only --run r"), HasSubstr("2 of 2"));
  expect_refusal("autokernel replay 1 --run r", "--allow-host-code");
  EXPECT_THAT(output_of("autokernel replay 1 --run r --allow-host-code"),
              HasSubstr("is confirmed"));
  EXPECT_THAT(output_of("cat $(autokernel report --run r --out page.html)"),
              HasSubstr("An &quot;idea"));
  expect_refusal("autokernel report --run r --out r/run.json", ".html");
  EXPECT_EQ(output_of("ls -lR --full-time r"), listing);

  expect_refusal("autokernel run --run r", "--allow-host-code");
  output_of("sed -i s/compile_error/incorrect/ r/experiments/0002/verdict.json");
  EXPECT_THAT(output_of("autokernel replay 2 --compile-only --run r", 1), HasSubstr("differs"));
}

TEST_F(Product, ASignalLeavesNoCompilerRunning) {
  // It stands in for a compiler whose own child would outlive it.
  write_file(path("bin/c++"), R"(#!/bin/sh
      [ $1 = --version ] && echo 1 && exit
      sleep 60 & echo $! >> ${0%/*}/../pids; wait)");
  const std::string output = output_of(R"sh(chmod +x bin/c++
      PATH=$PWD/bin:$PATH TMPDIR=$PWD autokernel run > log &
      while [ ! -s pids ] && kill -0 $!; do sleep 0.05; done
      kill -TERM $!; wait $!; echo $?
      alive() { for pid in $(cat pids); do grep -s 'State:.[^Z]' /proc/$pid/status; done; }
      for _ in $(seq 100); do [ -z "$(alive)" ] && break; sleep 0.05; done
      alive; true)sh");
  EXPECT_EQ(output, "130\n");
}

TEST_F(Product, StopsOnASignalAndResumesAFolderOfReplies) {
  const std::string run = "toy_autokernel run --device 0 --from naive --run r --repairs 0 ";
  // The command stands in for a model that is still thinking when the signal comes.
  EXPECT_THAT(output_of(run + "--command 'touch asked; sleep 600' &\n"
                              "while [ ! -e asked ] && kill -0 $!; do sleep 0.1; done\n"
                              "kill -TERM $! && wait $!"),
              HasSubstr("interrupted"));

  write_file(path("replies/1.md"), "Nothing to apply.");
  write_file(path("replies/2.md"), reply(naive(), naive_with("rsqrtf(", "TYPO(")));
  output_of(run + "--replies replies --experiments 1");
  EXPECT_THAT(output_of("mv replies moved && " + run + "--replies moved"),
              HasSubstr("no more replies"));
  EXPECT_THAT(statuses("r"),
              ElementsAre(Status::baseline, Status::bad_edit, Status::compile_error));
}

}  // namespace
}  // namespace autokernel
