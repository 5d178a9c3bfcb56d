#include "autokernel/store/run_writer.hpp"
#include "every_tool.hpp"
#include "product.hpp"

namespace autokernel {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Mcp : public Product {
 protected:
  Mcp() { write_file(path("start/kernel.cu"), "// A toy.\nus = 100;\n"); }

  std::map<std::string, nlohmann::json> session(const std::string& input) const {
    write_file(path("input"), input);
    return mcp_answers(output_of(server_ + " < input"));
  }

  static std::string replacing(int id, const std::string& from, const std::string& to) {
    return mcp_call(id, "edit", {{"old_text", from}, {"new_text", to}});
  }

  const std::string server_ = "toy_autokernel mcp --run run --device 0 --from start";
};

TEST_F(Mcp, TheOfficialClientDoesAnExperiment) {
  if (!test_python_has("mcp")) GTEST_SKIP() << "pip install -r tests/requirements.txt";
  EXPECT_THAT(output_of(fmt::format("'{}' '{}/tests/cli/mcp_client.py' {}", test_python(),
                                    AUTOKERNEL_SOURCE_DIR, server_)),
              AllOf(HasSubstr("read edit compile disassemble check bench profile submit\n"),
                    HasSubstr("read True There is no file"), HasSubstr("2.000x"),
                    HasSubstr("submit False Experiment 1: kept")));
  EXPECT_THAT(read_file(path("run/results.tsv")), HasSubstr("Half the time \U0001F680"));
  EXPECT_THAT(output_of("autokernel show 1 --run run"), HasSubstr("would pass"));
}

TEST_F(Mcp, EveryToolWorksOnTheCpuBehindALauncher) {
  expect_every_tool_to_work("--device cpu --allow-host-code --launcher env", 100);
}

TEST_F(Mcp, TheHandshakeAndBadMessagesTouchNoRun) {
  const std::string long_line = '"' + std::string(5 << 20, 'x') + "\"\n";
  write_file(path("input"),
             "\xEF\xBB\xBF"
             R"({"id": "a", "method": "initialize", "params": {"protocolVersion": "2025-03-26"}})"
             "\r\n\r\n"
             R"({"method": "notifications/initialized"}
                {"id": 1, "method": "initialize", "params": 7}
                {"id": 2, "method": "server/discover"}
                {"id": 3, "method": "tools/call", "params": {"name": 5}}
                {"id": 4}
                {"id": {}, "method": "ping"}
                [{"id": 5, "method": "ping"}]
                {"id": 6, "method": "pi)"
             "\xFF\n" +
                 std::string(100'000, '[') + '\n' + long_line + R"({"id": 7, "method": "ping"})");
  std::vector<std::string> answers;
  for (const std::string& line : split_lines(output_of(server_ + " < input"))) {
    const auto answer = nlohmann::json::parse(line);
    answers.push_back(answer["id"].dump() + ' ' +
                      (answer.contains("error") ? answer["error"]["code"].dump()
                                                : answer["result"].value("protocolVersion", "")));
  }
  EXPECT_THAT(answers, ElementsAre("\"a\" 2025-03-26", "1 2025-11-25", "2 -32601", "3 -32602",
                                   "4 -32600", "null -32600", "null -32600", "null -32700",
                                   "null -32700", "null -32600", "7 "));
  EXPECT_FALSE(fs::exists(path("run")));
}

TEST_F(Mcp, TheWorkingCopyOutlivesTheServerAndAFailure) {
  session(replacing(1, "100;", "50; WRONG"));
  auto answers = session(mcp_call(1, "submit", {{"hypothesis", "First."}}));
  EXPECT_THAT(mcp_text(answers["1"]), AllOf(HasSubstr("1: incorrect"), HasSubstr("still has")));
  answers = session(mcp_call(1, "submit", {{"hypothesis", "Its answer was lost."}}));
  EXPECT_THAT(mcp_text(answers["1"]), AllOf(HasSubstr("not changed"), HasSubstr("1: incorrect")));
  answers =
      session(replacing(1, " WRONG", "") + mcp_call(2, "submit", {{"hypothesis", "Mended."}}) +
              mcp_call(3, "submit", {{"hypothesis", "Again."}}));
  EXPECT_THAT(mcp_text(answers["3"]), AllOf(HasSubstr("has not changed"), HasSubstr("2: kept")));
  EXPECT_THAT(statuses("run"), ElementsAre(Status::baseline, Status::incorrect, Status::kept));
  EXPECT_EQ(read_file(path("run/best/kernel.cu")), "// A toy.\nus = 50;\n");
  EXPECT_THAT(read_file(path("run/experiments/0002/reply.md")), HasSubstr("+us = 50;\n"));
  EXPECT_EQ(read_run(path("run")).value().at(2).provider, "mcp");
  EXPECT_THAT(pending_slots(path("run"), ""), ElementsAre());

  const std::string said = mcp_text(answers["2"]);
  const int line = std::stoi(said.substr(said.rfind(' ')));
  answers = session(mcp_call(1, "read", {{"file", "task.md"}, {"first_line", line}}));
  EXPECT_THAT(mcp_text(answers["1"]),
              AllOf(HasSubstr("us = 50;"), HasSubstr("Mended."), Not(HasSubstr("# Headers"))));
}

TEST_F(Mcp, TheAgentNeverSeesAFailingCase) {
  const std::string line = "us = 50; WRONG AT A HIDDEN SIZE";
  write_file(path("input"), replacing(1, "us = 100;", line) + mcp_call(2, "check") +
                                mcp_call(3, "submit", {{"hypothesis", "h"}}) +
                                mcp_call(4, "read", {{"file", "task.md"}, {"first_line", 400}}));
  EXPECT_THAT(output_of(server_ + " < input"),
              AllOf(HasSubstr("1: incorrect"), Not(HasSubstr("secret"))));
  write_file(path("start/kernel.cu"), line);
  EXPECT_THAT(output_of("rm -r run; " + server_ + " < input"),
              AllOf(HasSubstr("starting kernel is rejected"), Not(HasSubstr("secret"))));
}

TEST_F(Mcp, ItAnswersAPingDuringACallAndSkipsACancelledOne) {
  write_file(path("input"), mcp_call(1, "check") + replacing(2, "100", "50") +
                                R"({"method": "notifications/cancelled", "params": {"requestId": 2}}
                                   {"id": 3, "method": "ping"})");
  const auto lines = split_lines(output_of("TOY_JUDGE_SECONDS=0.3 " + server_ + " < input"));
  EXPECT_THAT(lines, ElementsAre(HasSubstr("\"id\":3"), HasSubstr("Correct at")));
  EXPECT_THAT(pending_slots(path("run"), ""), ElementsAre());
}

TEST_F(Mcp, TheAnswerToACallThatTimedOutIsNotLost) {
  // Each call is cancelled at the first word of its progress.
  const auto after_timeout = [&](const std::string& slow, const std::string& next) {
    auto call = nlohmann::json::parse(slow);
    call["params"]["_meta"]["progressToken"] = "token";
    write_file(path("slow"), call.dump() + '\n');
    write_file(path("next"), R"({"method": "notifications/cancelled", "params": {"requestId": 1}})"
                             "\n" +
                                 next);
    return output_of("rm -f in out; mkfifo in out; TOY_JUDGE_SECONDS=2.5 " + server_ +
                     R"( < in > out & exec 3> in 4< out; cat slow >&3; read -r progress <&4
                     echo "$progress"; cat next >&3; exec 3>&-; cat <&4)");
  };
  session(replacing(1, "100;", "50;"));
  EXPECT_THAT(after_timeout(mcp_call(1, "submit", {{"hypothesis", "h"}}), mcp_call(2, "compile")),
              AllOf(HasSubstr(R"("progressToken":"token")"), HasSubstr("1: kept"),
                    HasSubstr("It compiles"), Not(HasSubstr(R"("id":1)"))));
  session(replacing(1, "50;", "25;"));
  EXPECT_THAT(after_timeout(mcp_call(1, "submit", {{"hypothesis", "h"}}),
                            mcp_call(2, "submit", {{"hypothesis", "h"}})),
              AllOf(HasSubstr("2: kept"), HasSubstr(R"("isError":false)")));
}

TEST_F(Mcp, ItJudgesWhatTryQueuesAndEndsOnASignal) {
  write_file(path("input"), mcp_call(1, "compile"));
  write_file(path("mine.cu"), "us = 10;\n");
  EXPECT_THAT(output_of("mkfifo in out; " + server_ + R"( < in > out &
      exec 3> in 4< out; cat input >&3; read -r answer <&4
      toy_autokernel try mine.cu --run run; kill $!; wait $!; echo "ended with $?")"),
              AllOf(HasSubstr("The run is live"), HasSubstr("1: kept"), HasSubstr("with 130")));
}

TEST_F(Mcp, ItRespectsTheLockAndAsksForConsent) {
  session(mcp_call(1, "compile"));
  {
    const RunLock lock(path("run"));
    const nlohmann::json answer = session(replacing(1, "100", "50"))["1"];
    EXPECT_EQ(answer["result"]["isError"], true);
    EXPECT_THAT(mcp_text(answer), HasSubstr("another autokernel is using run"));
  }
  EXPECT_THAT(pending_slots(path("run"), ""), ElementsAre());
  expect_refusal("autokernel mcp --run new --device cpu < input", "--allow-host-code");
  EXPECT_THAT(output_of("autokernel mcp --run new --allow-host-code < input"),
              HasSubstr("no NVIDIA GPU was found"));
  EXPECT_FALSE(fs::exists(path("new")));
}

}  // namespace
}  // namespace autokernel
