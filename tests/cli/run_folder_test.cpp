#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <span>

#include "autokernel/lab/lab.hpp"
#include "autokernel/store/ledger.hpp"
#include "product.hpp"
#include "search/fakes.hpp"

namespace autokernel {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

const fs::path kFormatOne = fs::path(AUTOKERNEL_SOURCE_DIR) / "tests/fixtures/format-1";

class RunFolder : public Product {
 protected:
  /// As `r`.
  void copy_fixture(const std::string& name) const {
    fs::copy(kFormatOne / name, path("r"), fs::copy_options::recursive);
  }

  /// As `r`, where a judge that sees no fault has kept each of the lines in turn.
  void record_toy_run(const std::vector<std::string>& lines) const {
    struct BlindJudge : FakeJudge {
      Verdict check(const SourceTree& kernel, std::uint64_t) override {
        return {.code_hash = hash_tree(kernel)};
      }
    } judge;
    const Target target = load_target("gqa-attn");
    RunWriter writer(path("r"));
    Lab lab(writer, {{&judge}}, target, {});
    lab.start(kernel_with(lines.front()), "toy");
    for (const std::string& line : std::span(lines).subspan(1)) submit_line(lab, line);
  }

  const std::string toy_run_ = "toy_autokernel run --device 0 --run r ";
};

class FormatOne : public RunFolder, public testing::WithParamInterface<const char*> {};

TEST_P(FormatOne, OpensWhole) {
  copy_fixture(GetParam());
  const auto run = read_run(path("r")).value();
  EXPECT_EQ(results_table(run), read_text(path("r/results.tsv")));
  EXPECT_EQ(notes_page(run), read_text(path("r/notes.md")));
  EXPECT_EQ(run.gain.has_value(), fs::exists(path("r/gain.json")));
  const int best = run.best().id;
  EXPECT_EQ(nlohmann::json::parse(output_of("autokernel status --run r --json"))["best_id"], best);
  const std::string page = output_of("cat $(autokernel report --run r --out page.html)");
  for (const Experiment& experiment : run.experiments) {
    EXPECT_THAT(output_of(fmt::format("autokernel show {} --run r", experiment.id)),
                AllOf(HasSubstr(experiment.hypothesis), HasSubstr(run.diff(experiment))));
    EXPECT_THAT(page, HasSubstr(fmt::format("id=\"e{}\"", experiment.id)));
  }
  EXPECT_THAT(output_of("autokernel prompt --run r"),
              HasSubstr(read_text(path("r/best/kernel.cu"))));
  output_of("autokernel replay --compile-only --run r");
  output_of("autokernel export --run r --out exported --no-bench --capability 90");
  EXPECT_THAT(read_text(path("exported/card.json")), HasSubstr(run.best().source_hash));
  if (!run.info.machine.is_cpu) return;

  EXPECT_THAT(output_of(fmt::format("autokernel replay {} --run r --allow-host-code", best)),
              HasSubstr("is confirmed"));
  output_of("autokernel run --run r --allow-host-code --experiments 0");
  EXPECT_EQ(read_run(path("r"))->best().source_hash, run.best().source_hash);
  EXPECT_THAT(read_text(path("r/results.tsv")), testing::StartsWith(results_table(run)));
}

INSTANTIATE_TEST_SUITE_P(Runs, FormatOne,
                         testing::Values("cpu-replies", "cpu-own-target", "h100-rmsnorm"));

TEST_F(RunFolder, AKernelThatReplayOrExportFindsWrongIsTakenBack) {
  copy_fixture("cpu-replies");
  // As if a weaker harness had kept the kernel of experiment 2.
  output_of(R"(sed -i 's/"status": "incorrect"/"status": "kept"/; s/"score": null/"score": 20/' \
               r/experiments/0002/verdict.json; mv r original)");
  for (const std::string command : {"replay 2", "export --out exported"}) {
    EXPECT_THAT(
        output_of(
            "rm -rf r; cp -r original r; autokernel " + command + " --run r --allow-host-code", 1),
        AllOf(HasSubstr("Wrong     experiment 2"), HasSubstr("Best      experiment 1")));
    EXPECT_THAT(statuses("r"), ElementsAre(Status::baseline, Status::kept, Status::retracted));
    EXPECT_THAT(read_text(path("r/results.tsv")), HasSubstr("\tretracted\t"));
  }
  EXPECT_FALSE(fs::exists(path("exported")));
}

TEST_F(RunFolder, ARunThatEndsOnAWrongKernelFallsBackAndExitsWithOne) {
  record_toy_run({"us = 100;", "us = 80;", "us = 50; WRONG", "us = 40; WRONG"});
  EXPECT_THAT(output_of(toy_run_ + "--experiments 0", 1),
              AllOf(HasSubstr("Wrong     experiment 3"), HasSubstr("1.250x")));
  EXPECT_EQ(read_kernel_folder(path("r/best")), kernel_with("us = 80;"));
  EXPECT_EQ(nlohmann::json::parse(output_of("autokernel status --run r --json"))["retracted_ids"],
            nlohmann::json({2, 3}));
  EXPECT_THAT(output_of("autokernel show 3 --run r"), HasSubstr("The last rows are wrong."));
  EXPECT_THAT(read_text(path("r/report.html")), HasSubstr("retracted, as a later check"));
  EXPECT_THAT(read_text(path("r/run.json")), Not(HasSubstr("seed")));
  output_of(toy_run_ + "--experiments 0");
}

TEST_F(RunFolder, ARunWithNoSoundKernelExportsNothing) {
  record_toy_run({"us = 100; WRONG", "us = 50; WRONG"});
  EXPECT_THAT(output_of(toy_run_ + "--experiments 0", 1),
              AllOf(HasSubstr("none is left"), Not(HasSubstr("Export"))));
  EXPECT_THAT(output_of("autokernel export --run r --out exported --no-bench", 1),
              HasSubstr("none is left"));
  EXPECT_FALSE(fs::exists(path("exported")));
}

TEST_F(RunFolder, RunsNoStrangeCodeNativelyWhateverItsRecordsClaim) {
  copy_fixture("cpu-replies");
  output_of(R"(sed -i 's/"provider": "files"/"provider": "sweep"/' r/experiments/*/verdict.json
               sed -i 's/"from": "slow"/"from": "naive"/' r/run.json)");
  for (const char* command : {"run", "replay 0", "replay 1"})
    expect_refusal(fmt::format("autokernel {} --run r", command), "--allow-host-code");
}

TEST_F(RunFolder, RunsNoStrangeAncestorOfAShippedKernelNatively) {
  {
    RunWriter writer(path("r"));
    writer.start({.target = "gqa-attn", .machine = {.is_cpu = true}}, {}, nullptr);
    writer.record({}, "", {}, "slot");
    const std::vector<SourceTree> line{{}, wrong(), naive_with("= 128;", "= 64;"), naive()};
    for (int id = 1; id < 4; ++id) {
      writer.record({.parent = id - 1,
                     .status = id == 3 ? Status::kept : Status::not_faster,
                     .score = 1,
                     .source_hash = hash_tree(line[id])},
                    make_diff(line[id - 1], line[id]), {}, "slot");
    }
  }
  expect_refusal("autokernel run --run r --experiments 0", "--allow-host-code");
}

TEST_F(RunFolder, RunsNothingPendingNativelyWithoutConsent) {
  const std::string sweep = "autokernel run --target rmsnorm --device cpu --experiments 0 --run r";
  output_of(sweep + " && mkdir -p r/pending/lane-0 && echo {} >r/pending/lane-0/journal.json");
  expect_refusal(sweep, "--allow-host-code");
}

TEST_F(RunFolder, HasNoFileWrittenWhereItsJournalSays) {
  record_toy_run({"us = 100;"});
  SourceTree kernel = kernel_with("us = 50;");
  kernel["../../outside.h"] = "";
  write_journal(pending_folder(path("r"), "try-1"), {.kernel = kernel});
  EXPECT_THAT(shell(toy_run_ + "--experiments 0").errors, HasSubstr("no kernel can have"));
  EXPECT_FALSE(fs::exists(path("outside.h")));
}

TEST_F(RunFolder, HasNoLinkFollowed) {
  record_toy_run({"us = 100;"});
  write_file(path("private/journal.json"), "a secret");
  for (const char* name : {"pending/direct", "pending", "retractions", "experiments/0001",
                           "base/x.h", "target/kernels/other", "run.lock"}) {
    output_of(
        fmt::format("rm -rf c; cp -r r c; mkdir -p c/pending; rm -rf c/{0}; "
                    "ln -s $PWD/private c/{0}",
                    name));
    const ProcessResult result = shell("toy_autokernel run --device 0 --run c --experiments 0");
    EXPECT_EQ(result.code, 2) << name;
    EXPECT_THAT(result.errors, HasSubstr("a link is never followed")) << name;
  }
  output_of(R"(rm -r r/best; ln -s ../private r/best
      for name in steer.md gain.json digest.json results.tsv notes.md report.html; do
        ln -sf ../private/journal.json r/$name; done)");
  EXPECT_THAT(output_of("autokernel prompt --run r"), Not(HasSubstr("a secret")));
  output_of(toy_run_ + "--experiments 0");
  EXPECT_EQ(output_of("ls private; cat private/*"), "journal.json\na secret");
}

TEST_F(RunFolder, IsNotBlockedByAFileThatCanBeRebuilt) {
  record_toy_run({"us = 100;", "us = 80;"});
  output_of(
      "cd r; rm -r best results.tsv; mkdir results.tsv; touch best gain.json "
      "digest.json profile.json night.json");
  EXPECT_THAT(output_of(toy_run_ + "--experiments 0"), HasSubstr("1.250x"));
  EXPECT_EQ(read_kernel_folder(path("r/best")), kernel_with("us = 80;"));
}

TEST_F(RunFolder, KeepsAPartialFileThatIsNotItsOwn) {
  record_toy_run({"us = 100;"});
  output_of("touch r/thesis.zip.partial; " + toy_run_ + "--experiments 0");
  EXPECT_TRUE(fs::exists(path("r/thesis.zip.partial")));
}

TEST_F(RunFolder, ThatHasNoRoomOrWhoseOutputHasNoneSaysSo) {
  record_toy_run({"us = 100;"});
  expect_refusal("autokernel status --run r --json > /dev/full", "no room");
  expect_refusal("ulimit -f 1; autokernel report --run r", "has room");
}

TEST_F(RunFolder, WithoutItsExperimentsIsNotStartedOver) {
  record_toy_run({"us = 100;", "us = 80;"});
  fs::remove_all(path("r/experiments"));
  expect_refusal(toy_run_ + "--target rmsnorm --experiments 0", "experiments/ is missing");
  expect_refusal("autokernel status --run r", "experiments/ is missing");
  EXPECT_EQ(read_kernel_folder(path("r/best")), kernel_with("us = 80;"));
}

TEST_F(RunFolder, ThatIsRenamedWhileLiveStopsInOnePiece) {
  record_toy_run({"us = 100;"});
  write_file(path("reply.md"), reply_changing("us = 100;", "us = 50;"));
  const ProcessResult result = shell(toy_run_ + "--command 'mv r moved; cat reply.md'");
  EXPECT_EQ(result.code, 2);
  EXPECT_THAT(result.errors, HasSubstr("/moved: name that with --run"));
  EXPECT_FALSE(fs::exists(path("r")));
  EXPECT_THAT(statuses("moved"), ElementsAre(Status::baseline));
}

TEST_F(RunFolder, TakesAnEditedCopyAsAFileOrAsADiff) {
  record_toy_run({"us = 100;"});
  write_file(path("new.cu"), "\xEF\xBB\xBF// A toy.\r\nus = 90;");
  output_of("toy_autokernel try new.cu --run r");
  output_of(R"(for us in 80 70; do
      sed "s/= .*;/= $us;/" r/best/kernel.cu > new.cu
      if [ $us = 80 ]; then diff -u $PWD/r/best/kernel.cu new.cu; else git diff --no-index r/best/kernel.cu new.cu; fi > d
      toy_autokernel try d --run r || exit; done)");
  EXPECT_EQ(read_kernel_folder(path("r/best")), kernel_with("us = 70;"));
}

TEST_F(RunFolder, IsServedRepliesInTheOrderOfTheirNumbersWithoutLeftovers) {
  record_toy_run({"us = 100;"});
  write_file(path("replies/1.md"), reply_changing("us = 100;", "us = 90;"));
  write_file(path("replies/2.md"), reply_changing("us = 90;", "us = 80;"));
  write_file(path("replies/10.md"), reply_changing("us = 80;", "us = 70;"));
  for (const char* name : {"1.md.bak", "#1.md#", "1.md.orig", "1.md:Zone.Identifier", "Thumbs.db"})
    write_file(path("replies") / name, "left over");
  output_of(toy_run_ + "--replies replies");
  EXPECT_THAT(statuses("r"),
              ElementsAre(Status::baseline, Status::kept, Status::kept, Status::kept));
}

TEST_F(RunFolder, ATemporaryFolderOutlivesAKillOnlyUntilTheNextCommand) {
  write_file(path("tmp/autokernel-scratch-killed/file"), "");
  write_file(path("tmp/autokernel-scratch-living/file"), "");
  write_kernel_folder(path("broken"), misspelt());
  output_of(
      "TMPDIR=$PWD/tmp flock -s tmp/autokernel-scratch-living "
      "autokernel check broken --device cpu",
      1);
  EXPECT_EQ(output_of("ls tmp"), "autokernel-scratch-living\n");
}

}  // namespace
}  // namespace autokernel
