#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "autokernel/store/ledger.hpp"
#include "autokernel/store/run_writer.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const SourceTree kBase = {{"kernel.cu", "first\n"}};
const SourceTree kFaster = {{"kernel.cu", "second\n"}};

TimedRun timed_run(std::optional<double> small_us, std::optional<double> large_us,
                   std::optional<double> speedup = {}) {
  return {
      {{.name = "small", .candidate_us = small_us}, {.name = "large", .candidate_us = large_us}},
      speedup};
}

std::vector<std::string> cells_of(const std::string& row) {
  return split_lines(replace_all(row, "\t", "\n") + '\n');
}

class Store : public testing::Test {
 protected:
  Store() {
    writer_->start({.target = "toy", .parameters = {{"width", 4}}, .sizes = {"small", "large"}},
                   kBase);
    record({.score = 1,
            .source_hash = hash_tree(kBase),
            .verdict = Verdict{.runs = {timed_run(10, 100)}}});
  }

  const Experiment& record(Experiment experiment, const std::vector<Exchange>& exchanges = {}) {
    return writer_->record(std::move(experiment), "", exchanges, "slot");
  }

  void keep_faster_large_size() {
    record({.parent = 0,
            .status = Status::kept,
            .score = 1.5,
            .source_hash = hash_tree(kFaster),
            .verdict = Verdict{.runs = {timed_run({}, 41, 1.6), timed_run({}, 44, 1.5)}}});
  }

  void edit_file(const fs::path& name, std::string_view from, std::string_view to) {
    write_file(folder_ / name, replace_all(read_file(folder_ / name), from, to));
  }

  TemporaryFolder temporary_;
  fs::path folder_ = temporary_.path() / "run";
  std::optional<RunWriter> writer_{folder_};
};

TEST_F(Store, ReadsBackWhatItRecorded) {
  record({.parent = 0,
          .status = Status::incorrect,
          .hypothesis = "tiles \xFF",
          .usage = {.output_tokens = 7, .cost_usd = 0.25},
          .attempts = {{"hash", Status::bad_edit, "no match"}}},
         {{.prompt = "ask", .reply = "answer"}, {.prompt = "mend", .reply = "mended"}});

  const auto run = read_run(folder_).value();
  EXPECT_EQ(run.info.parameters.at("width"), 4);
  EXPECT_EQ(run.at(1).status, Status::incorrect);
  EXPECT_EQ(run.at(1).hypothesis, "tiles \uFFFD");
  EXPECT_EQ(run.at(1).attempts.at(0).reason, "no match");
  EXPECT_EQ(run.total_usage().cost_usd, 0.25);
  EXPECT_EQ(run.total_usage().input_tokens, std::nullopt);
  EXPECT_EQ(read_file(folder_ / "experiments/0001/prompt.md"), "ask");
  EXPECT_EQ(read_file(folder_ / "experiments/0001/reply-2.md"), "mended");
  EXPECT_THAT([&] { run.at(2); }, ThrowsMessage<Error>(HasSubstr("its last is 1")));
}

TEST_F(Store, RecordingTakesOverTheJournalAndDropsLeftovers) {
  const fs::path pending = pending_folder(folder_, "slot");
  write_journal(pending, {.exchanges = {{.reply = "r", .failure = Status::refused}}});
  write_file(pending / "change.diff", "from a record that was killed half way");
  EXPECT_EQ(read_journal(pending).exchanges.at(0).failure, Status::refused);

  record({.parent = 0, .status = Status::refused});
  writer_.reset();
  EXPECT_FALSE(fs::exists(folder_ / "pending"));
  EXPECT_FALSE(fs::exists(folder_ / "experiments/0001/change.diff"));
  EXPECT_FALSE(fs::exists(folder_ / "experiments/0001/journal.json"));
}

TEST_F(Store, PassesOverCopiesAndFoldersWithoutAVerdict) {
  fs::copy(folder_ / "experiments/0000", folder_ / "experiments/0000 (copy)");
  write_file(folder_ / "experiments/0001/reply.md", "unfinished");
  write_file(folder_ / "experiments/.DS_Store", "");
  EXPECT_EQ(read_run(folder_)->experiments.size(), 1);
  EXPECT_EQ(record({.parent = 0, .status = Status::refused}).id, 2);
}

TEST_F(Store, LeavesUnmeasuredCellsEmpty) {
  keep_faster_large_size();
  const auto rows = split_lines(results_table(writer_->run()));
  EXPECT_THAT(
      cells_of(rows.at(0)),
      ElementsAre("id", "utc", "parent", "status", "score", "speedup_1", "speedup_2", "hypothesis",
                  "reason", "us_small", "us_large", "model", "input_tokens", "cache_read_tokens",
                  "cache_write_tokens", "output_tokens", "cost_usd", "seconds"));
  EXPECT_THAT(cells_of(rows.at(2)),
              ElementsAre("1", testing::EndsWith("Z"), "0", "kept", "1.5000", "1.6000", "1.5000",
                          "", "", "", "44.00", "", "", "", "", "", "", "0.0"));
}

TEST_F(Store, CarriesTimesForwardButNotAcrossABaseline) {
  keep_faster_large_size();
  auto timings = writer_->run().best_timings();
  EXPECT_EQ(timings.at(0).candidate_us, 10);
  EXPECT_EQ(timings.at(1).candidate_us, 44);

  record({.parent = 1, .score = 1, .verdict = Verdict{.runs = {timed_run({}, 70)}}});
  timings = writer_->run().best_timings();
  ASSERT_EQ(timings.size(), 1);
  EXPECT_EQ(timings[0].candidate_us, 70);
  EXPECT_EQ(writer_->run().since_baseline().size(), 1);
}

TEST_F(Store, MovesAnEditedBestAsideAndReplacesAnOlderOne) {
  EXPECT_FALSE(writer_->write_best(kBase));
  keep_faster_large_size();
  EXPECT_FALSE(writer_->write_best(kFaster));

  for (const std::string edit : {"mine\n", "mine again\n"}) {
    write_file(folder_ / "best/kernel.cu", edit);
    EXPECT_EQ(read_file(writer_->write_best(kFaster).value() / "kernel.cu"), edit);
    EXPECT_EQ(read_kernel_folder(folder_ / "best"), kFaster);
  }
}

TEST_F(Store, DoesNotMistakeAHalfWrittenBestForAnEdit) {
  const SourceTree before = {{"kernel.cu", "old\n"}, {"a.cuh", "old\n"}};
  const SourceTree after = {{"kernel.cu", "new\n"}, {"a.cuh", "new\n"}};
  write_kernel_folder(folder_ / "best", {{"kernel.cu", "old\n"}, {"a.cuh", "new\n"}});
  write_file(folder_ / "best/kernel.cu.123.partial", "ne");
  writer_.emplace(folder_);
  EXPECT_FALSE(writer_->write_best(after, before));
  EXPECT_EQ(read_kernel_folder(folder_ / "best"), after);
  EXPECT_FALSE(fs::exists(folder_ / "best/kernel.cu.123.partial"));
}

TEST_F(Store, AGainHoldsOnlyForTheBestThatWasMeasured) {
  writer_->record_gain({.id = 0, .run = timed_run(1, 2, 3)});
  EXPECT_EQ(read_run(folder_)->gain.value().run.speedup, 3);
  keep_faster_large_size();
  EXPECT_FALSE(writer_->run().gain);
  EXPECT_FALSE(read_run(folder_)->gain);
}

TEST_F(Store, RefusesASecondWriterUntilTheFirstIsGone) {
  EXPECT_THAT([&] { RunWriter{folder_}; }, ThrowsMessage<Error>(HasSubstr("another autokernel")));
  writer_.reset();
  EXPECT_TRUE(RunWriter(folder_).has_started());
}

TEST_F(Store, StartsAfreshInAFolderThatHoldsOnlyDirections) {
  write_file(temporary_.path() / "new/steer.md", "Look at decode.");
  EXPECT_FALSE(RunWriter(temporary_.path() / "new").has_started());
  EXPECT_THAT([&] { RunWriter{temporary_.path()}; },
              ThrowsMessage<Error>(HasSubstr("is not a run folder")));
  EXPECT_FALSE(fs::exists(temporary_.path() / "run.lock"));
}

TEST_F(Store, StartsOverAStartThatWasKilledButOverNoLaterRecord) {
  record({.parent = 0, .status = Status::refused});
  writer_.reset();
  fs::rename(folder_ / "run.json", folder_ / "starting.json");
  EXPECT_THAT([&] { RunWriter{folder_}; }, ThrowsMessage<Error>(HasSubstr("is not a run folder")));
  fs::remove_all(folder_ / "experiments/0001");
  writer_.emplace(folder_);
  writer_->start({.target = "other"}, kFaster);
  EXPECT_EQ(record({.score = 1}).id, 0);
  EXPECT_EQ(read_run(folder_)->info.target, "other");
}

TEST_F(Store, KeepsAReplyThatArrivesAfterTheFolderWasRenamed) {
  const fs::path moved = temporary_.path() / "moved";
  fs::rename(folder_, moved);
  write_journal(pending_folder(folder_, "slot"), {.exchanges = {{.reply = "paid for"}}});
  EXPECT_THAT([&] { record({.parent = 0}); }, ThrowsMessage<Error>(HasSubstr("was moved")));
  writer_.reset();
  EXPECT_FALSE(fs::exists(folder_));
  EXPECT_EQ(read_journal(pending_folder(moved, "slot")).exchanges.at(0).reply, "paid for");
}

TEST_F(Store, AcceptsUnknownFieldsButNotANewerFormat) {
  edit_file("experiments/0000/verdict.json", "\"utc\":", "\"branch\": 3, \"utc\":");
  EXPECT_TRUE(read_run(folder_));
  edit_file("run.json", "\"format\": 1", "\"format\": 2");
  EXPECT_THAT([&] { read_run(folder_); }, ThrowsMessage<Error>(HasSubstr("Update autokernel")));
}

TEST_F(Store, NamesARecordThatIsCutAnywhere) {
  const fs::path path = folder_ / "experiments/0000/verdict.json";
  const std::string whole = read_file(path);
  for (std::size_t length = 0; length + 2 < whole.size(); length += 37) {
    write_file(path, whole.substr(0, length));
    EXPECT_THAT([&] { read_run(folder_); },
                ThrowsMessage<Error>(HasSubstr("0000/verdict.json is damaged")));
  }
}

TEST_F(Store, RefusesAChainThatLoops) {
  keep_faster_large_size();
  edit_file("experiments/0001/verdict.json", "\"parent\": 0", "\"parent\": 1");
  EXPECT_THAT([&] { read_run(folder_); }, ThrowsMessage<Error>(HasSubstr("does not follow")));
}

TEST_F(Store, RefusesAScoreThatCannotBe) {
  keep_faster_large_size();
  edit_file("experiments/0001/verdict.json", "\"score\": 1.5", "\"score\": 0");
  EXPECT_THAT([&] { read_run(folder_); }, ThrowsMessage<Error>(HasSubstr("does not follow")));
}

TEST(TsvCell, KeepsPlainTextAndDefusesTheRest) {
  EXPECT_EQ(tsv_cell("Use 128-bit loads"), "Use 128-bit loads");
  EXPECT_EQ(tsv_cell(" =1+1"), "'=1+1");
  EXPECT_EQ(tsv_cell("\"a\"\tb\r\nc"), R"("""a"" b c")");
}

TEST(TsvCell, AnyTextStaysOneInertCell) {
  const std::vector<std::string> pieces = {"\t",   "\n",   "\r",     "\"",  "=", "+",
                                           "-",    "@",    ",",      ";",   " ", "a",
                                           "\x1b", "\xC3", "\u2028", {'\0'}};
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    for (auto count = random() % 8; count > 0; --count) text += pieces[random() % pieces.size()];
    std::string cell = tsv_cell(text);
    ASSERT_EQ(cell, single_line(cell));
    if (cell.starts_with('"')) {
      ASSERT_TRUE(cell.size() > 2 && cell.ends_with('"')) << cell;
      cell = cell.substr(1, cell.size() - 2);
      ASSERT_EQ(replace_all(cell, "\"\"", "").find('"'), std::string::npos) << cell;
    } else {
      ASSERT_EQ(cell.find_first_of("\",;"), std::string::npos) << cell;
    }
    ASSERT_NE(cell.find_first_of("=+-@"), 0) << cell;
  }
}

}  // namespace
}  // namespace autokernel
