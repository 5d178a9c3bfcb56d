// Experiments with tools, through the real command line and a fake judge.
#ifdef AUTOKERNEL_HAS_REPLY_SERVER

#include <fmt/format.h>

#include <csignal>

#include "product.hpp"
#include "reply_server.hpp"
#include "search/fakes.hpp"

namespace autokernel {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

ScriptCall edit_call(const std::string& from, const std::string& to) {
  return {"edit", fmt::format(R"({{"old_text":"{}","new_text":"{}"}})", from, to)};
}

const ScriptCall kHalve = edit_call("us = 100;", "us = 50;");
const ScriptCall kSubmit{"submit", R"({"hypothesis":"Halve <it>.","note":"It paid."})"};

class Conversation : public Product {
 protected:
  Conversation() { write_kernel_folder(path("start"), kernel_with("us = 100;")); }

  static std::string toy_run(const std::string& flags) {
    return "toy_autokernel run --device 0 --from start --run r " + flags;
  }

  std::string run(const std::string& flags = "--experiments 1",
                  const std::string& provider = "openai") const {
    return toy_run(
        fmt::format("--provider {} --base-url {} --model toy {}", provider, server_.url(), flags));
  }

  Experiment experiment(int id) const { return read_run(path("r")).value().at(id); }
  RecordedRequest request(int index) const { return server_.prompts().at(index); }

  void expect_halved() const {
    EXPECT_THAT(statuses("r"), ElementsAre(Status::baseline, Status::kept));
    EXPECT_EQ(read_kernel_folder(path("r/best")), kernel_with("us = 50;"));
    EXPECT_FALSE(fs::exists(path("r/pending")));
  }

  std::function<std::optional<ScriptStep>(const RecordedRequest&)> script_ =
      [](const RecordedRequest&) { return std::nullopt; };
  ReplyServer server_{
      {.fallback = [this](const RecordedRequest& asked) { return script_(asked); }}};
};

class EachProtocol : public Conversation, public testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Conversation, EachProtocol,
                         testing::Values("anthropic", "openai", "responses"),
                         [](const auto& info) { return info.param; });

TEST_P(EachProtocol, AKillLosesNoTurnAndAPersonCanReadThemAll) {
  server_.add({.text = "Try <b>\x1b[31m.", .calls = {kHalve, {"bench"}}});
  script_ = [this](const RecordedRequest&) {
    write_file(path("asked"), "");
    return ScriptStep{.fault = Fault::stall};
  };
  const std::string command = run("--experiments 1 --price 0,0,0,10", GetParam());
  output_of(
      command +
          " &\nwhile [ ! -e asked ] && kill -0 $!; do sleep 0.01; done; kill -KILL $!; wait $!",
      128 + SIGKILL);
  server_.add({.calls = {kSubmit}});
  output_of(command);

  expect_halved();
  ASSERT_EQ(server_.prompts().size(), 3);
  EXPECT_EQ(request(2).body, request(1).body);
  EXPECT_EQ(request(2).thoughts, 1);
  EXPECT_THAT(request(2).answer, HasSubstr("2.00"));
  EXPECT_EQ(experiment(1).hypothesis, "Halve <it>.");
  EXPECT_EQ(experiment(1).usage.output_tokens, 1000);
  EXPECT_THAT(output_of("autokernel show 1 --run r"),
              AllOf(HasSubstr("Try <b>"), HasSubstr("<result name=\"bench\">"),
                    HasSubstr("+us = 50;"), Not(HasSubstr("\x1b"))));
  EXPECT_THAT(
      read_file(path("r/report.html")),
      AllOf(HasSubstr("Try &lt;b&gt;"), HasSubstr("&lt;result name="), Not(HasSubstr("Try <b>"))));
}

TEST_P(EachProtocol, AConfusedModelGetsErrorsAndHarmsNothing) {
  const std::vector<ScriptCall> confused{{"shell", R"({"command":"touch made"})"},
                                         {"", ""},
                                         {"edit", "{\"file\": "},
                                         {"edit", std::string(5000, '[')},
                                         {"edit", R"({"file":"../../made.cu","content":"x"})"},
                                         {"read", R"({"file":"../run.json"})"},
                                         {"bench", R"({"sizes":7})"},
                                         kSubmit};
  server_.add({.calls = confused});
  server_.add({.calls = std::vector(200, ScriptCall{"read"})});
  script_ = [](const RecordedRequest&) { return ScriptStep{.calls = {{"read"}}}; };
  output_of(run("--experiments 1 --turns 6", GetParam()));

  ASSERT_EQ(server_.prompts().size(), 6);
  EXPECT_EQ(output_of("sed '/^# Turn 2/q' r/experiments/0001/conversation.md | grep -c '^<error'"),
            fmt::format("{}\n", confused.size()));
  EXPECT_EQ(output_of("grep -c '^Not run: a reply may' r/experiments/0001/conversation.md"),
            "184\n");
  EXPECT_THAT(request(0).user, HasSubstr("at most 16 calls"));
  EXPECT_THAT(request(2).answer, Not(HasSubstr("Replies left")));
  EXPECT_THAT(request(5).answer, HasSubstr("Replies left for this experiment: 1."));
  EXPECT_EQ(experiment(1).status, Status::model_error);
  EXPECT_THAT(experiment(1).reason, HasSubstr("--turns"));
  EXPECT_EQ(output_of("diff -r start r/best && find . -name 'made*'"), "");
}

TEST_F(Conversation, WhatWasPaidForIsJudgedWhenTheDollarsRunOut) {
  server_.add({.text = "Halve it.", .calls = {kHalve}});
  script_ = [](const RecordedRequest&) { return ScriptStep{.calls = {{"compile"}}}; };
  output_of(run("--experiments 1 --price 0,0,0,500 --experiment-usd 1"));
  expect_halved();
  ASSERT_EQ(server_.prompts().size(), 4);
  EXPECT_THAT(request(2).answer, Not(HasSubstr("nearly spent")));
  EXPECT_THAT(request(3).answer, HasSubstr("nearly spent"));
  EXPECT_THAT(experiment(1).hypothesis,
              AllOf(HasSubstr("--experiment-usd"), HasSubstr("Halve it.")));
}

TEST_F(Conversation, AnyOtherEndHasTheWorkingCopyJudgedToo) {
  const std::string summary = reply_changing("us = 100;", "us = 50;");
  for (const ScriptStep& last : std::vector<ScriptStep>{
           {.fault = Fault::prompt_too_long},
           {.fault = Fault::cut_off, .calls = {edit_call("us = 50;", "us = 1;")}},
           {.fault = Fault::refusal},
           {.text = ""},
           {.text = summary},
           {.output_tokens = 64'000, .calls = {{"compile"}}}}) {
    fs::remove_all(path("r"));
    server_.add({.calls = {kHalve}});
    server_.add(last);
    output_of(run("--experiments 1 --price 0,0,0,10 --budget-usd 0.65"));
    expect_halved();
  }
}

TEST_F(Conversation, NeitherHalfOfAChangeNorAThoughtIsSubmitted) {
  server_.add(
      {.text = "<think>Perhaps so:", .calls = {edit_call("us = 100;", "us = 1;"), kSubmit}});
  server_.add(
      {.calls = {edit_call("us = 100;", "us = 70;"), edit_call("us = 7;", "us = 50;"), kSubmit}});
  server_.add({.calls = {edit_call("us = 70;", "us = 50;"), kSubmit}});
  output_of(run());
  expect_halved();
  EXPECT_THAT(request(1).answer, HasSubstr("inside your thinking"));
  EXPECT_THAT(request(2).answer, HasSubstr("an earlier call of this reply failed"));
}

TEST_F(Conversation, OneThatTheServerCannotReadDoesNotHoldUpTheNight) {
  server_.add({.calls = {kHalve}});
  script_ = [](const RecordedRequest&) {
    return ScriptStep{.raw = RawResponse{500, "Template error"}};
  };
  output_of("TOY_RETRY_SECONDS=0.00001 " + run("--experiments 1 --hours 0.01"));
  expect_halved();
  EXPECT_EQ(server_.prompts().size(), 17);
}

TEST_F(Conversation, ARepairIsAConversationAboutTheRejectedKernel) {
  server_.add({.calls = {edit_call("us = 100;", "us = 50; WRONG"), kSubmit}});
  server_.add({.calls = {edit_call(" WRONG", ""), kSubmit}});
  output_of(run());
  expect_halved();
  EXPECT_THAT(request(1).user,
              AllOf(HasSubstr("The last rows are wrong"), HasSubstr("experiment: 29")));
  EXPECT_THAT(output_of("autokernel show 1 --run r"), HasSubstr("# Repair 1"));
  // What was submitted can be handed in again.
  output_of("mv r first && " + run("--experiments 0") +
            " && ! toy_autokernel try first/experiments/0001/reply.md --run r --device 0");
  EXPECT_EQ(experiment(1).status, Status::incorrect);
}

TEST_F(Conversation, ServersAndModelsWithoutToolsKeepWorking) {
  const std::vector<std::pair<ScriptStep, std::string>> answers_to_tools{
      {{.raw = RawResponse{400, R"({"error":"toy does not support tools"})"}}, ""},
      {{.fault = Fault::bad_request}, ""},
      {{.text = "I would call a tool."}, ""},
      {{.fault = Fault::prompt_too_long}, ""},
      {{.fault = Fault::no_credit}, "--no-tools"}};
  for (const auto& [answer, flag] : answers_to_tools) {
    fs::remove_all(path("r"));
    script_ = [answer = answer](const RecordedRequest& asked) {
      return asked.tools.empty() ? ScriptStep{reply_changing("us = 100;", "us = 50;")} : answer;
    };
    output_of(run("--experiments 1 " + flag));
    expect_halved();
    EXPECT_THAT(server_.prompts().back().system, Not(HasSubstr("`submit`")));
  }
}

const std::string kHalveInText =
    "<call name=\"edit\">\n{\"file\": \"kernel.cu\"}\n<text name=\"content\">\n// A toy.\nus = "
    "50;\n"
    "</text>\n</call>\n<call name=\"bench\">\n</call>\n";
const std::string kSubmitInText = "<call name=\"submit\">\n" + kSubmit.arguments + "\n</call>\n";

TEST_F(Conversation, StepsThroughFiles) {
  const auto step = [&] {
    return split_lines(output_of(toy_run("--steps s --parallel 2 --experiments 3") +
                                 " > log && sed -n 's/^Awaiting  //p' log | sort"));
  };
  const std::vector<std::string> first = step();
  ASSERT_EQ(first.size(), 2);
  EXPECT_EQ(step(), first);
  const fs::path folder = path(first[0]).parent_path();
  EXPECT_THAT(read_file(folder / "01.prompt.md"),
              AllOf(HasSubstr("us = 100;"), HasSubstr("## bench")));

  write_file(path(first[0]), "\xEF\xBB\xBF" + replace_all(kHalveInText, "\n", "\r\n"));
  write_file(path(first[1]), "\n");
  const std::vector<std::string> second = step();
  EXPECT_THAT(second, ElementsAre(replace_all(first[0], "01.reply", "02.reply"), first[1]));
  EXPECT_THAT(read_file(folder / "02.prompt.md"), HasSubstr("2.00"));

  write_file(path(second[0]), kSubmitInText);
  write_file(path(second[1]), reply_changing("us = 100;", "us = 200;"));
  const std::vector<std::string> third = step();
  ASSERT_EQ(third.size(), 1);
  EXPECT_THAT(read_file(path(third[0]).parent_path() / "01.prompt.md"), HasSubstr("It paid."));
  EXPECT_THAT(read_file(path("log")), HasSubstr("Night     continues"));

  write_file(path(third[0]), "<call name=\"read\">\n</call>\n");
  write_file(path(step().at(0)), "Note: Nothing is left.");
  EXPECT_THAT(step(), IsEmpty());
  EXPECT_THAT(statuses("r"), testing::UnorderedElementsAre(Status::baseline, Status::kept,
                                                           Status::not_faster, Status::bad_edit));
  EXPECT_THAT(read_file(path("log")), HasSubstr("measured afresh"));
}

TEST_F(Conversation, LowerLimitsLoseNoReplyAndNothingIsMeasuredUnread) {
  const auto step = [&](const std::string& limits) {
    return split_lines(output_of(toy_run("--steps s --parallel 2 " + limits) +
                                 " > log && sed -n 's/^Awaiting  //p' log"));
  };
  for (const std::string& reply : step("--experiments 2"))
    write_file(path(reply), "<call name=\"read\">\n</call>\n");
  for (const std::string& reply : step("--experiments 2")) write_file(path(reply), kHalveInText);
  EXPECT_THAT(step("--experiments 1 --turns 1"), IsEmpty());
  EXPECT_THAT(read_file(path("log")), HasSubstr("leave 1 experiment unfinished"));
  EXPECT_THAT(statuses("r"), ElementsAre(Status::baseline, Status::kept));
  EXPECT_THAT(output_of("autokernel show 1 --run r"), HasSubstr("Not run, since"));
}

TEST_F(Conversation, StepsCountATunedExperimentAsOneCallDoes) {
  const std::string step = toy_run("--steps s --experiments 2") + " | sed -n 's/^Awaiting  //p'";
  write_file(path(split_lines(output_of(step)).at(0)),
             replace_all(kHalveInText, "us = 50;", "constexpr int us = 50;  // knob: 25 50") +
                 kSubmitInText);
  EXPECT_EQ(output_of(step), "");
  EXPECT_EQ(output_of(step), "");
  EXPECT_THAT(statuses("r"), ElementsAre(Status::baseline, Status::kept, Status::kept));
  EXPECT_THAT(output_of("autokernel show 1 --run r"), HasSubstr("Not run, since"));
}

TEST_F(Conversation, ACommandGetsToolsOnlyIfAsked) {
  write_file(path("first"), kHalveInText);
  write_file(path("second"), kSubmitInText);
  const std::string command = toy_run(
      "--experiments 1 --repairs 0 --command 'cat > asked; "
      "if grep -q \"^<result\" asked; then cat second; else cat first; fi'");
  output_of(command);
  EXPECT_THAT(read_file(path("asked")), Not(HasSubstr("<call")));
  fs::remove_all(path("r"));
  output_of(command + " --turns 5");
  expect_halved();
}

}  // namespace
}  // namespace autokernel

#endif
