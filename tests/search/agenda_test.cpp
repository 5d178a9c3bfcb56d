// One night over several targets.
#include <atomic>

#include "autokernel/store/plan_run.hpp"
#include "landscape.hpp"
#include "search_fixture.hpp"

namespace autokernel {
namespace {

/// A plan whose targets are landscapes, each with the same time at all of its sizes.
struct ModelNight {
  struct Part {
    Part(const fs::path& folder, int seed, const Target& target, Lab* sibling)
        : judge(seed), writer(folder), lab(writer, {{&judge}}, target, {}, Seconds(0), sibling) {}

    LandscapeJudge judge;
    RunWriter writer;
    Lab lab;
    std::string why_set_aside;
  };

  explicit ModelNight(int seed = 0) : seed(seed), model(seed) { whole.folder = folder.path(); }

  Part& add(double share, double us, double least_us) {
    const std::string name = fmt::format("part-{}", parts.size());
    const auto part = std::make_shared<Part>(whole.folder / name, seed, target,
                                             parts.empty() ? nullptr : &parts.front()->lab);
    const LandscapeKernel kernel{{us, us, us, us}, {least_us, least_us, least_us, least_us}};
    part->lab.start({{"kernel.cu", kernel.text()}}, "toy");
    whole.plan.targets.push_back({.name = name, .share = share});
    whole.runs.emplace_back(part, &part->writer.run());
    return *parts.emplace_back(part);
  }

  Ending search(Provider& provider, const Limits& limits) {
    Agenda agenda(whole.account(), {});
    for (std::size_t index = 0; index < parts.size(); ++index) {
      agenda.items.push_back(
          {&parts[index]->lab, [this, index] { return gain_of_part(whole, index).spare; },
           [this, index](const auto& why) { parts[index]->why_set_aside = why; }});
    }
    return search_with_model(agenda, {provider, "fake"}, limits);
  }

  int tried(int index) const { return static_cast<int>(whole.runs[index]->experiments.size()) - 1; }

  TemporaryFolder folder;
  Target target = landscape_target();
  int seed;
  LandscapeModel model;
  PlanRun whole;
  std::vector<std::shared_ptr<Part>> parts;
};

void add_a_models_parts(ModelNight& night) {
  night.add(0.50, 103, 101);  // At the card's limit.
  night.add(0.25, 300, 110);
  night.add(0.02, 300, 110);
  night.add(0.01, 300, 110);
}

TEST(Landscape, ANightOverAModelGainsMoreThanAnEvenSplit) {
  double steered = 0;
  double even = 0;
  for (int seed = 0; seed < landscape_seeds(); ++seed) {
    ModelNight night(seed);
    add_a_models_parts(night);
    EXPECT_EQ(night.search(night.model, {.experiments = 24}), Ending::experiments);
    EXPECT_EQ(night.tried(0) + night.tried(1) + night.tried(2) + night.tried(3), 24);
    EXPECT_GT(night.tried(1), night.tried(0));
    steered += gain_of_model(night.whole).speedup / landscape_seeds();

    ModelNight split(seed);
    add_a_models_parts(split);
    for (const auto& part : split.parts)
      search_with_model(part->lab, {split.model, "fake"}, {.experiments = 6});
    even += gain_of_model(split.whole).speedup / landscape_seeds();
  }
  fmt::print("{:.3f}x, and {:.3f}x split evenly\n", steered, even);
  EXPECT_GT(steered - 1, 1.2 * (even - 1));
}

std::string slower_kernel(int number) {
  const double us = 900 + number;
  return "kernel.cu\n```cuda\n" + LandscapeKernel{{us, us, us, us}, {}}.text() + "```\n";
}

TEST(Agenda, MovesOnFromWhatHasStalledAndKeepsOneBudgetOverResumes) {
  ModelNight night;
  night.add(0.6, 300, 300);
  night.add(0.1, 300, 300);
  FakeProvider model;
  for (int number = 0; number < 20; ++number) model.add(slower_kernel(number));
  night.search(model, {.experiments = 3, .budget_usd = 10});
  EXPECT_EQ(night.tried(0), 3);
  EXPECT_EQ(night.search(model, {.budget_usd = 10, .parallel = 3}), Ending::budget);
  EXPECT_EQ(model.prompts.size(), 10);
  EXPECT_GE(night.tried(1), 2);
  EXPECT_GT(night.tried(0), night.tried(1));
  EXPECT_EQ(account_usage(night.whole.account()).cost_usd, 10);

  write_file(night.whole.folder / "night.json", "damaged");
  EXPECT_EQ(night.search(model, {.budget_usd = 10}), Ending::budget);
  EXPECT_EQ(model.prompts.size(), 10);
}

TEST(Agenda, LendsACardToOneTargetAtATime) {
  ModelNight night;
  std::atomic<int> on_card = 0;
  std::atomic<int> clashes = 0;
  FakeProvider model;
  for (int number = 0; number < 6; ++number) model.add(slower_kernel(number));
  for (int count = 0; count < 3; ++count) {
    night.add(0.3, 300, 300).judge.on_call = [&] {
      clashes += on_card++;
      sleep_unless_stopped(Seconds(0.03));
      --on_card;
    };
  }
  night.search(model, {.experiments = 6, .parallel = 6});
  EXPECT_THAT((std::array{night.tried(0), night.tried(1), night.tried(2)}), ElementsAre(2, 2, 2));
  EXPECT_EQ(clashes, 0);
}

TEST(Agenda, GoesOnWithoutATargetThatFailsUntilNoneIsLeft) {
  ModelNight night;
  const auto fail = [] { throw Error("out of memory"); };
  night.add(0.6, 300, 110).judge.on_call = fail;
  night.add(0.1, 300, 110);
  EXPECT_EQ(night.search(night.model, {.experiments = 3}), Ending::experiments);
  EXPECT_EQ(night.parts[0]->why_set_aside, "out of memory");
  EXPECT_EQ(night.tried(1), 3);
  EXPECT_EQ(pending_slots(night.whole.runs[0]->folder, "").size(), 1) << "its reply was paid for";

  night.parts[1]->judge.on_call = fail;
  EXPECT_THROW(night.search(night.model, {}), Error);
}

TEST(Agenda, ABlipCostsNoTargetThatHasYetToBeAnswered) {
  ModelNight night;
  for (int count = 0; count < 3; ++count) night.add(0.3, 300, 300);
  FakeProvider model;
  model.add(slower_kernel(0));
  for (int count = 0; count < 20; ++count) model.replies.push_back({Reply::Kind::rejected});
  for (int number = 1; number < 6; ++number) model.add(slower_kernel(number));
  EXPECT_EQ(night.search(model, {.experiments = 6}), Ending::experiments);
  for (int index = 0; index < 3; ++index) {
    EXPECT_EQ(night.parts[index]->why_set_aside, "");
    EXPECT_EQ(night.tried(index), 2);
  }
}

TEST(Agenda, ATargetThatIsAlwaysRefusedDoesNotHoldUpAResumedNight) {
  ModelNight night;
  night.add(0.4, 300, 300);
  night.add(0.2, 300, 300);
  write_night(night.whole.folder, {.is_under_way = true, .answered_by = "-"});
  FakeProvider model;
  for (int count = 0; count < 3; ++count) model.add("", Reply::Kind::refused);
  night.search(model, {.experiments = 3});
  EXPECT_GT(night.tried(1), 0);
}

TEST(Agenda, TheModelsTimeCountsOursOnlyWhereItBeatsTheProfile) {
  ModelNight night;
  night.add(0.4, 200, 200);
  ModelPlan& plan = night.whole.plan;
  plan.step_us = 10'000;
  // The model takes 1000, 500, 250 and 100 us a call, and ours 200.
  for (const double calls : {1, 2, 4, 10}) plan.targets[0].shapes.push_back({{}, calls, 0.1});
  EXPECT_EQ(gain_of_model(night.whole).after_us, 10'000) << "it was timed on another card";
  plan.card = "Card A";
  const ModelGain gain = gain_of_model(night.whole);
  EXPECT_NEAR(gain.after_us.value(), 10'000 - 800 - 2 * 300 - 4 * 50, 1e-6);
  EXPECT_NEAR(gain.headroom.value(), 8400.0 / (8400 - 7 * 99), 1e-6);
}

TEST(Agenda, OnAnotherCardTheModelsTimeGoesByPyTorchs) {
  ModelNight night;
  night.add(0.4, 200, 200)
      .writer.record_peers({"Card A",
                            utc_now(),
                            {.timings = {{.size = "s0", .peer = "eager", .us = 400},
                                         {.size = "s1", .peer = "eager", .us = 100}}}});
  const PartGain gain = gain_of_part(night.whole, 0);
  EXPECT_EQ(gain.rival, PartGain::Rival::pytorch);
  EXPECT_NEAR(gain.saved, 0.05, 1e-9);
}

}  // namespace
}  // namespace autokernel
