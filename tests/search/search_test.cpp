#include "autokernel/support/text.hpp"
#include "search_fixture.hpp"

namespace autokernel {
namespace {

TEST_F(Search, ANoteOfAHundredWordsReachesThePromptWhole) {
  std::string note;
  for (int i = 0; i < 99; ++i) note += "pipeline ";
  model_.add("Note: " + note + "last\n");
  model_.add("Note: Done.\n");
  search({.repairs = 0});
  EXPECT_THAT(model_.prompts.at(1).user, HasSubstr(note + "last"));
}

TEST_F(Search, KeepsWhatIsFasterAndMultipliesScores) {
  model_.add(reply_changing(kStart, "us = 50;"));
  model_.add(reply_changing("us = 50;", "us = 80;"));
  model_.add(reply_changing("us = 50;", "us = 80;"));
  model_.add(reply_changing("us = 50;", "us = 20;"));
  EXPECT_EQ(search(), Ending::out_of_replies);

  EXPECT_THAT(statuses(), ElementsAre(kept, not_faster, duplicate, kept));
  EXPECT_EQ(experiment(2).score, std::nullopt);
  EXPECT_EQ(experiment(4).parent, 1);
  EXPECT_EQ(experiment(4).score, 5);
  EXPECT_EQ(read_kernel_folder(folder_.path() / "best"), kernel_with("us = 20;"));
  EXPECT_EQ(rebuild_kernel(lab_->run(), 2), kernel_with("us = 80;"));
  EXPECT_THAT(file("notes.md"), HasSubstr("2 (not_faster): Remember us = 80;"));
  EXPECT_THAT(file("notes.md"), HasSubstr("```text\n- 1 "));
  EXPECT_THAT(
      model_.prompts.back().user,
      AllOf(HasSubstr("// A toy.\nus = 50;"),
            HasSubstr("| only | 50.0 | 20 TFLOP/s, 2% of limit | `work`: 300 x 100 threads, "
                      "room for 2 (8 warps) on a multiprocessor, 1.50 waves |"),
            HasSubstr("40 registers"), HasSubstr("- 2, not_faster, 0.625x: Try us = 80;"),
            HasSubstr("By size: only 0.625x"), HasSubstr("Remember us = 50;")));
  EXPECT_EQ(model_.prompts.back().system, model_.prompts.front().system);
}

TEST_F(Search, SeedsAreFreshAndReachNoPrompt) {
  model_.add(reply_changing(kStart, "us = 50; WRONG"));
  model_.add(reply_changing("us = 50; WRONG", "us = 50;"));
  search();
  model_.add(reply_changing("us = 50;", "us = 40;"));
  search();

  std::set<std::uint64_t> seeds(judge_.seeds.begin(), judge_.seeds.end());
  EXPECT_EQ(seeds.size(), 4);
  for (const std::uint64_t seed : seeds) {
    for (const Prompt& prompt : model_.prompts) {
      EXPECT_THAT(prompt.joined(), AllOf(Not(HasSubstr(std::to_string(seed))),
                                         Not(HasSubstr(fmt::format("{:x}", seed)))));
    }
  }
}

TEST_F(Search, RepairsApplyToTheLatestKernelThatExisted) {
  model_.add(reply_changing("no such line at all", "us = 1;"));
  model_.add(reply_changing(kStart, "us = 50; TYPO"));
  model_.add(reply_changing("nor this one here", "us = 2;"));
  model_.add(reply_changing("us = 50; TYPO", "us = 50;"));
  search();

  EXPECT_THAT(statuses(), ElementsAre(kept));
  EXPECT_THAT(model_.prompts[1].user, AllOf(HasSubstr("files that you were shown"),
                                            HasSubstr("-no such line"), HasSubstr("included: 3")));
  EXPECT_THAT(model_.prompts[2].user,
              AllOf(HasSubstr("files of the rejected kernel"), HasSubstr("TYPO is undefined"),
                    HasSubstr("// A toy.\nus = 50; TYPO"), Not(HasSubstr("not be applied"))));
  EXPECT_THAT(model_.prompts[3].user,
              AllOf(HasSubstr("files of the rejected kernel"), HasSubstr("not be applied")));
  EXPECT_THAT(file("experiments/0001/change.diff"), HasSubstr("-us = 100;\n+us = 50;\n"));
  EXPECT_EQ(file("experiments/0001/prompt-4.md"), model_.prompts[3].joined());
  EXPECT_EQ(experiment(1).usage.cost_usd, 4);
}

TEST_F(Search, StopsRepairingAtTheLimit) {
  model_.add(reply_changing(kStart, "us = 50; TYPO"));
  model_.add(reply_changing("us = 50; TYPO", "us = 50; WRONG"));
  model_.add("No edit here.");
  search({.repairs = 1});
  EXPECT_THAT(statuses(), ElementsAre(incorrect, bad_edit));
}

TEST_F(Search, GivingUpKeepsTheFailure) {
  model_.add(reply_changing(kStart, "us = 50; WRONG"));
  model_.add("Hypothesis: None.\n\nNote: A dead end.");
  model_.add(reply_changing(kStart, "us = 60;"));
  search();

  EXPECT_THAT(statuses(), ElementsAre(incorrect, kept));
  EXPECT_EQ(experiment(1).hypothesis, "Try us = 50; WRONG");
  EXPECT_EQ(experiment(1).reason, "The last rows are wrong.");
  EXPECT_EQ(experiment(1).note, "A dead end.");
  EXPECT_EQ(rebuild_kernel(lab_->run(), 1), kernel_with("us = 50; WRONG"));
}

TEST_F(Search, NeverAppliesACutOffReply) {
  model_.add(reply_changing(kStart, "us = 50;"), Reply::Kind::cut_off);
  model_.add(reply_changing(kStart, "us = 50; TYPO"));
  model_.add(reply_changing("us = 50; TYPO", "us = 50;"), Reply::Kind::cut_off);
  search();
  EXPECT_THAT(statuses(), ElementsAre(model_error, compile_error));
  EXPECT_EQ(lab_->best_kernel(), kernel_with(kStart));
}

TEST_F(Search, ShortensAPromptThatIsTooLongAndThenNamesTheSetting) {
  model_.replies.push_back({Reply::Kind::prompt_too_long});
  model_.add(reply_changing(kStart, "us = 50;"));
  model_.replies.push_back({Reply::Kind::prompt_too_long});
  EXPECT_THAT([&] { search(); }, ThrowsMessage<Error>(HasSubstr("context length")));
  EXPECT_THAT(statuses(), ElementsAre(kept));
  EXPECT_LT(model_.prompts[1].bytes(), model_.prompts[0].bytes());
}

TEST_F(Search, StopsOnAServerThatCutsEvenTheShortestPrompt) {
  for (int count = 0; count < 9; ++count) {
    model_.replies.push_back({.text = "Note: What kernel?", .fitting_prompt_bytes = 7000});
  }
  EXPECT_THAT([&] { search({.repairs = 0}); },
              ThrowsMessage<Error>(HasSubstr("OLLAMA_CONTEXT_LENGTH")));
  EXPECT_EQ(model_.prompts.size(), 2);
}

TEST_F(Search, AnUnexplainedRejectionShortensPromptsForAWhile) {
  model_.add(reply_changing(kStart, "us = 200;"));
  for (int count = 0; count < 6; ++count) model_.replies.push_back({Reply::Kind::rejected});
  for (int count = 0; count < 6; ++count) model_.add(reply_changing(kStart, "us = 200;"));
  EXPECT_EQ(search(), Ending::out_of_replies);
  EXPECT_EQ(statuses().size(), 7);
  EXPECT_LT(model_.prompts[7].bytes(), model_.prompts[0].bytes());
  EXPECT_GT(model_.prompts.back().bytes(), model_.prompts[0].bytes());
}

TEST_F(Search, FailuresInARowEndOnlyANightThatHadNoGoodReply) {
  for (int count = 0; count < 8; ++count) model_.add("", Reply::Kind::refused);
  EXPECT_EQ(search(), Ending::model_failures);
  EXPECT_THAT(statuses(), ElementsAre(refused, refused, refused, refused));
  EXPECT_EQ(experiment(3).reason, "the detail");

  model_.replies.push_front({.text = reply_changing(kStart, "us = 50;")});
  model_.add(reply_changing("us = 50;", "us = 25;"));
  EXPECT_EQ(search(), Ending::out_of_replies);
  EXPECT_EQ(experiment(10).status, kept);
}

TEST_F(Search, DollarsAndHoursCountUntilTheNightIsEnded) {
  for (int count = 0; count < 9; ++count) model_.add(reply_changing(kStart, "us = 200;"));
  EXPECT_EQ(search({.experiments = 0}), Ending::experiments);
  EXPECT_FALSE(read_night(lab_->run()).is_under_way);
  EXPECT_EQ(search({.experiments = 2}), Ending::experiments);
  EXPECT_EQ(search({.budget_usd = 3.5}), Ending::budget);
  EXPECT_EQ(statuses().size(), 3);

  write_night(folder_.path(), {.is_under_way = true, .seconds = 7200});
  EXPECT_EQ(search({.hours = 2}), Ending::hours);
  write_file(folder_.path() / "night.json", "");
  EXPECT_EQ(search({.budget_usd = 3.5}), Ending::budget);
  EXPECT_EQ(statuses().size(), 3);

  end_night(lab_->run());
  EXPECT_EQ(search({.budget_usd = 3.5}), Ending::budget);
  EXPECT_EQ(statuses().size(), 6);
}

TEST_F(Search, TheWaitBeforeTheSearchCountsTowardsTheHours) {
  model_.add(reply_changing(kStart, "us = 50;"));
  EXPECT_EQ(search({.hours = 2, .waited = Seconds(7200)}), Ending::hours);
  EXPECT_THAT(statuses(), ElementsAre());
  EXPECT_GE(read_night(lab_->run()).seconds, 7200);
}

TEST_F(Search, ASpentBudgetBuysNoRepair) {
  model_.add(reply_changing(kStart, "us = 50; TYPO"));
  model_.add(reply_changing("us = 50; TYPO", "us = 50;"));
  EXPECT_EQ(search({.budget_usd = 1}), Ending::budget);
  EXPECT_THAT(statuses(), ElementsAre(compile_error));
}

TEST_F(Search, AStopLosesNoReplyAndRepeatsNoFailedCheck) {
  model_.add(reply_changing(kStart, "us = 50; WRONG"));
  model_.add(reply_changing("us = 50; WRONG", "us = 50;"));
  const std::deque<Reply> all_replies = model_.replies;
  model_.on_ask = [&] {
    if (model_.replies.size() == 1) request_stop();
  };
  EXPECT_EQ(search(), Ending::interrupted);
  EXPECT_THAT(statuses(), ElementsAre());

  withdraw_stop();
  FakeProvider from_the_start;
  from_the_start.replies = all_replies;
  from_the_start.add("A reply that was added later.");
  EXPECT_EQ(count_replies_used(lab_->run(), from_the_start, "fake"), 2);

  search();
  EXPECT_THAT(statuses(), ElementsAre(kept));
  EXPECT_EQ(model_.prompts.size(), 2);
  EXPECT_EQ(judge_.seeds.size(), 3);
  EXPECT_EQ(experiment(1).usage.cost_usd, 2);
}

TEST_F(Search, RetriesTheHarnessThenStopsWithTheReplySaved) {
  open();
  int failures_left = 8;
  judge_.on_call = [&] {
    if (failures_left-- > 0) throw Error("the card fell off the bus");
  };
  model_.add(reply_changing(kStart, "us = 50;"));
  EXPECT_THAT([&] { search(); }, ThrowsMessage<Error>(HasSubstr("fell off")));
  search();
  EXPECT_THAT(statuses(), ElementsAre(kept));
}

TEST_F(Search, AKernelThatBreaksTheHarnessCostsOneRow) {
  model_.add(reply_changing(kStart, "us = 50; POISON"));
  model_.add(reply_changing(kStart, "us = 60;"));
  search({.repairs = 0});
  EXPECT_THAT(statuses(), ElementsAre(crashed, kept));
}

TEST_F(Search, ABestKernelThatKeepsFailingCostsNoCandidateItsVerdict) {
  open(kStart + " FLAKY");
  model_.add(reply_changing(kStart + " FLAKY", "us = 50;"));
  EXPECT_THAT([&] { search(); }, ThrowsMessage<Error>(HasSubstr("mend a copy of best/")));
  EXPECT_THAT(statuses(), ElementsAre());
}

TEST_F(Search, SaysOnceThatAnExportsBuildGoesUnchecked) {
  judge_.export_check = "not checked, because nvcc was not found.";
  model_.add(reply_changing(kStart, "us = 50;"));
  search();
  EXPECT_THAT(statuses(), ElementsAre(kept));
  EXPECT_EQ(notices_,
            "A second build, to look for races, is not checked, because nvcc was not found.");
}

TEST_F(Search, ReadsSteerBeforeEveryPromptAndExpandsNothingInIt) {
  model_.add(reply_changing(kStart, "us = 50; TYPO"));
  model_.add(reply_changing("us = 50; TYPO", "us = 50;"));
  model_.on_ask = [&] { write_file(folder_.path() / "steer.md", "\xEF\xBB\xBFUse {{files}}\r\n"); };
  search();
  EXPECT_THAT(model_.prompts[0].user, Not(HasSubstr("Directions")));
  EXPECT_THAT(model_.prompts[1].user, HasSubstr("\nUse {{files}}\n"));
}

TEST_F(Search, ThePromptStaysBounded) {
  open();
  auto run = lab_->run();
  for (int id = 1; id <= 1000; ++id) {
    const std::string text = fmt::format("<{}>", id) + std::string(2000, 'x');
    run.experiments.push_back({.id = id,
                               .parent = 0,
                               .status = id == 7 ? kept : incorrect,
                               .score = 1,
                               .hypothesis = text,
                               .note = text,
                               .reason = text});
  }
  const std::string user = experiment_prompt({run, target_, lab_->best_kernel()}).user;
  EXPECT_LT(user.size(), 44 << 10);
  EXPECT_THAT(user, AllOf(HasSubstr("<7>"), Not(HasSubstr("<8>")), HasSubstr("<950>"),
                          HasSubstr("<1000>")));
}

TEST_F(Search, ANewMachineGetsANewBaseline) {
  model_.add(reply_changing(kStart, "us = 50;"));
  search();
  judge_.card.name = "Card B";
  judge_.slowness = 3;
  model_.add(reply_changing("us = 50;", "us = 25;"));
  search();
  search();

  EXPECT_THAT(statuses(), ElementsAre(kept, baseline, kept));
  EXPECT_DOUBLE_EQ(experiment(3).score.value(), 4);
  EXPECT_EQ(rebuild_kernel(lab_->run(), 3), kernel_with("us = 25;"));
  EXPECT_THAT(model_.prompts[1].user, AllOf(HasSubstr("| 150.0 |"), Not(HasSubstr("2.000x"))));

  judge_.card.is_cpu = true;
  EXPECT_THAT([&] { open(); }, ThrowsMessage<Error>(HasSubstr("cannot share")));
}

TEST_F(Search, AFailedBaselineLeavesNoRun) {
  EXPECT_EQ(open("us = 100; WRONG").outcome, Outcome::incorrect);
  EXPECT_FALSE(read_run(folder_.path()));
  EXPECT_EQ(open().outcome, Outcome::passed);
}

TEST_F(Search, ResumingRebuildsDerivedFilesAndSavesEditsToBest) {
  open();
  judge_candidate(*lab_, queue_reply(reply_changing(kStart, "us = 50;")));
  const std::string table = file("results.tsv");
  fs::remove(folder_.path() / "results.tsv");
  write_kernel_folder(folder_.path() / "best", kernel_with("us = 1;"));

  open();
  EXPECT_EQ(file("results.tsv"), table);
  EXPECT_EQ(lab_->best_kernel(), kernel_with("us = 50;"));
  EXPECT_THAT(file("best-edited-1/kernel.cu"), HasSubstr("us = 1;"));
  EXPECT_THAT(notices_, HasSubstr("best-edited-1"));
}

TEST_F(Search, AChangedDiffIsNoticed) {
  open();
  judge_candidate(*lab_, queue_reply(reply_changing(kStart, "us = 50;")));
  const fs::path diff = folder_.path() / "experiments/0001/change.diff";
  write_file(diff, replace_all(read_file(diff), "50", "40"));
  EXPECT_THAT([&] { open(); }, ThrowsMessage<Error>(HasSubstr("0001/change.diff was changed")));
}

TEST_F(Search, SweepFindsTheBestKnobsAcrossResumesAndRepeatsNothing) {
  const std::string knobs =
      "constexpr int a_us = {};  // knob: 30 20 10\nconstexpr int b_us = {};  // knob: 5, 9, 7";
  open(fmt::format(fmt::runtime(knobs), 30, 9));
  while (search_knobs(*lab_, {.experiments = 1}) == Ending::experiments) open();

  EXPECT_EQ(lab_->best_kernel(), kernel_with(fmt::format(fmt::runtime(knobs), 10, 5)));
  EXPECT_THAT(statuses(), ElementsAre(kept, kept, kept, not_faster, not_faster, not_faster));
  EXPECT_EQ(experiment(1).hypothesis, "Set a_us from 30 to 20.");
}

}  // namespace
}  // namespace autokernel
