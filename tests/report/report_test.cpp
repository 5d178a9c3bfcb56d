#include "autokernel/report/report.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "autokernel/store/run_writer.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Verdict timed(double us, std::optional<double> speedup = {}) {
  const TimedRun run{
      {{.name = "small", .bytes = 1e6, .candidate_us = us, .share_of_limit = 15 / us}}, speedup};
  return {.runs = {run, run}};
}

class Report : public testing::Test {
 protected:
  Report() {
    writer_.start({.target = "toy", .sizes = {"small"}, .from = "naive"}, {{"kernel.cu", "\n"}});
    record({.score = 1, .verdict = timed(100)});
  }

  void record(Experiment experiment, const std::string& diff = "") {
    if (!diff.empty()) experiment.source_hash = "hash";
    writer_.record(std::move(experiment), diff, {}, "slot");
  }

  void keep(const std::string& hypothesis, double speedup, const std::string& diff = "") {
    const Experiment& best = writer_.run().best();
    const double score = best.score.value() * speedup;
    record({.parent = best.id,
            .status = Status::kept,
            .score = score,
            .hypothesis = hypothesis,
            .model = "m",
            .usage = {.output_tokens = 700, .cost_usd = 1.25},
            .verdict = timed(100 / score, speedup)},
           diff);
  }

  std::string page() const { return report_page(writer_.run()); }

  TemporaryFolder folder_;
  RunWriter writer_{folder_.path()};
};

TEST_F(Report, ShowsABaselineAlone) {
  EXPECT_THAT(page(), AllOf(HasSubstr("<b>0 of 0</b>"), HasSubstr("No tokens"),
                            Not(HasSubstr("nan")), Not(HasSubstr("helped most"))));
}

TEST_F(Report, ShowsTheGainTheStepsAndTheCost) {
  keep("Small step", 1.25,
       "--- a/kernel.cu\n+++ b/kernel.cu\n@@ -1,2 +1,2 @@\n same\n---i;\n+++i;\n");
  keep("Large step", 4);
  record({.parent = 2, .status = Status::refused, .reason = "Declined"});
  EXPECT_THAT(page(), AllOf(HasSubstr("<b>5.00×</b>"), HasSubstr("<b>2 of 3</b>"),
                            HasSubstr("<b>$2.50</b>"), HasSubstr("<td>1400"),
                            HasSubstr("50 GB/s<td>75%"), HasSubstr("<dd>Declined"),
                            HasSubstr("\"removed\">---i;\n</span><span class=\"added\">+++i;")));
  EXPECT_LT(page().find("</a> Large step"), page().find("</a> Small step"));

  writer_.record_gain({.id = 2, .run = timed(21, 4.8).runs[0]});
  EXPECT_THAT(page(), AllOf(HasSubstr("<b>4.80×</b>"), HasSubstr("afresh"), HasSubstr("<td>21.0")));
}

TEST_F(Report, SurvivesALostDiff) {
  keep("Step", 2, "+line\n");
  fs::remove(folder_.path() / "experiments/0001/change.diff");
  EXPECT_THAT(page(), HasSubstr("cannot be read"));
}

TEST_F(Report, NoTextBecomesMarkup) {
  keep("Step", 2, "+line\n");
  const auto page_with = [&](const std::string& text) {
    auto run = writer_.run();
    Experiment& step = run.experiments.back();
    run.info.target = run.info.from = run.experiments.front().machine.name = text;
    step.hypothesis = step.note = step.reason = step.model = step.utc = text;
    step.attempts = {{.reason = text}, {.reason = text}};
    write_file(run.experiment_folder(1) / "change.diff", '+' + text);
    return report_page(run);
  };
  const auto markup_of = [](std::string html) {
    std::erase_if(html, [](char c) { return c != '<' && c != '>' && c != '"' && c != '\x1b'; });
    return html;
  };
  const std::vector<std::string> pieces = {"<script>", "</pre>", "\"", "&lt;", "<!--",
                                           "\x1b[2J",  "\xC3",   "{}", " "};
  const std::string expected = markup_of(page_with("plain"));
  std::mt19937 random(6);
  for (int round = 0; round < 100; ++round) {
    std::string text = "a";
    for (auto count = random() % 20; count > 0; --count) text += pieces[random() % pieces.size()];
    const std::string html = page_with(text);
    ASSERT_EQ(markup_of(html), expected) << text;
    ASSERT_EQ(html, valid_utf8(html));
  }
  EXPECT_THAT(page_with("a &lt; b"), HasSubstr("a &amp;lt; b"));
}

TEST_F(Report, IsKeptCurrentAndNeverEndsTheRun) {
  std::string notices;
  {
    LiveReport report(writer_.run(), [&](const std::string& text) { notices += text; });
    fs::create_directories(report_path(writer_.run()) / "in the way");
    report.refresh();
    EXPECT_THAT(notices, HasSubstr("out of date"));
    fs::remove_all(report_path(writer_.run()));
    keep("Step", 2);
  }
  EXPECT_EQ(read_file(report_path(writer_.run())), page());
}

}  // namespace
}  // namespace autokernel
