#include "autokernel/agent/tools.hpp"

#include <future>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "autokernel/edit/edit.hpp"
#include "autokernel/support/text.hpp"
#include "search_fixture.hpp"

namespace autokernel {
namespace {

class Tools : public Search {
 protected:
  Tools() {
    target_.gpu_sizes.off_grid.clear();
    open();
    begin(lab_->best_kernel());
  }

  void begin(const SourceTree& start) { bench_.emplace(*lab_, start, start); }

  std::string answer(const std::string& tool, const nlohmann::json& arguments = {}) {
    const ToolResult result = bench_->call(tool, arguments.is_null() ? "" : arguments.dump());
    EXPECT_FALSE(result.is_error) << result.text;
    return result.text;
  }

  std::string refusal(const std::string& tool, const std::string& arguments) {
    const SourceTree before = bench_->kernel();
    const ToolResult result = bench_->call(tool, arguments);
    EXPECT_TRUE(result.is_error) << shorten(arguments, 200) << '\n' << result.text;
    EXPECT_FALSE(result.submission);
    EXPECT_EQ(bench_->kernel(), before);
    return result.text;
  }

  void replace(const std::string& from, const std::string& to) {
    answer("edit", {{"old_text", from}, {"new_text", to}});
  }

  std::optional<Workbench> bench_;
};

TEST_F(Tools, EachWayToEditChangesOnlyTheWorkingCopy) {
  replace("100", "95");
  replace("us = 95;  \n", "us = 90; \t\n");
  answer("edit", {{"file", "tile.cuh"}, {"content", "\xEF\xBB\xBFint a;\r\nint a;"}});
  answer("edit",
         {{"file", "./tile.cuh"}, {"old_text", "a;"}, {"new_text", "b;"}, {"replace_all", true}});
  // As a model sends it that fills every argument.
  answer("edit", {{"diff", make_diff(kernel_with("us = 90;"), kernel_with("us = 80;"))},
                  {"file", ""},
                  {"content", nullptr},
                  {"old_text", ""},
                  {"restore", false}});
  SourceTree expected = kernel_with("us = 80;");
  expected["tile.cuh"] = "int b;\nint b;\n";
  EXPECT_EQ(bench_->kernel(), expected);
  EXPECT_THAT(answer("read", {{"file", "changes.diff"}}), HasSubstr("-us = 100;\n+us = 80;"));
  EXPECT_EQ(lab_->best_kernel(), kernel_with(kStart));
  answer("edit", {{"restore", true}});
  EXPECT_EQ(bench_->kernel(), kernel_with(kStart));
}

TEST_F(Tools, AnEditThatMayMeanSomethingElseIsRefused) {
  answer("edit", {{"file", "a.h"}, {"content", "}\n}\n}\n"}});
  replace("100", "95");
  EXPECT_THAT(refusal("edit", R"({"file":"a.h","old_text":"}\n}","new_text":"x"})"),
              HasSubstr("2 times"));
  EXPECT_THAT(refusal("edit", R"({"content":"us = 95;","new_text":"us = 90;"})"),
              HasSubstr("needs `old_text`"));
  EXPECT_THAT(refusal("edit", R"({"file":"a.h","restore":true})"), HasSubstr("other files"));
  refusal("edit", R"({"file":"a.h","diff":"@@ -1 +1 @@\n-us = 95;\n+us = 90;\n"})");
  answer("edit", {{"file", "kernel.cu"}, {"diff", "@@ -1 +1 @@\n-us = 95;\n+us = 90;\n"}});
}

TEST_F(Tools, ALongFileIsReadWholeInParts) {
  std::string content;
  for (int i = 0; i < 5000; ++i) content += fmt::format("int variable_{};\n", i);
  answer("edit", {{"file", "long.h"}, {"content", content}});
  std::string read;
  int parts = 0;
  for (std::size_t lines = 0; lines < 5000 && parts < 100; ++parts) {
    for (const std::string& line :
         split_lines(answer("read", {{"file", "long.h"}, {"first_line", lines + 1}}))) {
      if (line.starts_with(fmt::format("{}\t", lines + 1))) {
        read += line.substr(line.find('\t') + 1) + '\n';
        ++lines;
      }
    }
  }
  EXPECT_EQ(read, content);
  EXPECT_GT(parts, 3);
}

TEST_F(Tools, NoNameReachesTheDiskOrTheTargetsOwnFiles) {
  const TemporaryFolder elsewhere;
  write_file(elsewhere.path() / "secret.h", "SECRET");
  fs::create_symlink(elsewhere.path() / "secret.h", folder_.path() / "best/link.h");
  for (const std::string& name :
       {(elsewhere.path() / "secret.h").string(), std::string("../secret.h"),
        std::string("sizes.cuh"), std::string("autokernel/../sizes.cuh"), std::string("link.h"),
        std::string("target.json"), std::string("autokernel/target.cuh"),
        std::string("run.json")}) {
    EXPECT_THAT(refusal("read", nlohmann::json{{"file", name}}.dump()), Not(HasSubstr("SECRET")));
    if (is_kernel_file_name(name)) continue;
    refusal("edit", nlohmann::json{{"file", name}, {"content", "x"}}.dump());
  }
  refusal("edit", R"({"file": "autokernel/kernel.cuh", "content": "x"})");
  refusal("edit", R"({"diff": "--- /dev/null\n+++ b/../out.h\n@@ -0,0 +1 @@\n+x\n"})");
  EXPECT_EQ(read_file(elsewhere.path() / "secret.h"), "SECRET");
  EXPECT_THAT(answer("read", {{"file", "autokernel/ptx/sm80.cuh"}}), HasSubstr("asm"));
  EXPECT_THAT(answer("read"), AllOf(HasSubstr("kernel.cu (2 lines)"), HasSubstr("playbook.md")));
}

TEST_F(Tools, EachMistakeIsNamedAndQuickly) {
  std::string many_keys = "{";
  for (int i = 0; i < 100'000; ++i) many_keys += fmt::format("\"k{}\":0,", i);
  const std::string huge(kKernelLimitBytes, 'x');
  const Stopwatch watch;
  for (const auto& [tool, arguments, words] : std::vector<std::array<std::string, 3>>{
           {"shell", "{}", "The tools are: read, edit,"},
           {"read", "{\"file\": ", "not one valid JSON object"},
           {"read", std::string(100'000, '['), "not one valid JSON object"},
           {"read", many_keys + "\"k\":0}", "not one valid JSON object"},
           {"read", std::string(kReplyLimitBytes + 1, ' '), "over 2 MiB"},
           {"read", R"({"path": "kernel.cu"})", "no argument `path`"},
           {"read", R"({"first_line": -1})", "a whole number"},
           {"read", R"({"first_line": 3})", "has 2 lines"},
           {"edit", "{}", "exactly one of"},
           {"edit", R"({"old_text": "100"})", "needs `new_text`"},
           {"edit", R"({"old_text": "7", "new_text": ""})", "is not in kernel.cu"},
           {"edit", R"({"old_text": "0", "new_text": "1"})", "2 times"},
           {"edit", R"({"content": "a\u0000b\nc\n"})", "NUL"},
           {"edit", R"({"content": ")" + huge + "\"}", "past the limit"},
           {"edit", R"({"old_text": " ", "replace_all": true, "new_text": ")" + huge + "\"}",
            "past"},
           {"bench", R"({"sizes": "only"})", "a list of strings"},
           {"bench", R"({"sizes": ["decode_7"]})", "Choose from: only."},
           {"bench", R"({"against": "naive"})", "best or start"},
           {"disassemble", R"({"first_address": "zz"})", "hexadecimal"},
           {"profile", R"({"view": "counters"})", "Nsight Compute is not installed"},
           {"submit", R"({"hypothesis": " "})", "needs `hypothesis`"},
           {"submit", R"({"hypothesis": "h"})", "has not changed"}}) {
    EXPECT_THAT(refusal(tool, arguments), HasSubstr(words));
  }
  EXPECT_LT(watch.elapsed().count(), 30);
}

TEST_F(Tools, RandomCallsHarmNothing) {
  std::mt19937 dice(15);
  const auto pick = [&](const auto& list) { return list[dice() % std::size(list)]; };
  const nlohmann::json values = nlohmann::json::parse(R"([
      "kernel.cu", "a.h", "A.h", "../a.h", "/a.h", ".h", "only", ["only"], ["only", "only"], [], [1],
      "us = 5;", "toy", " ", "\n", "\r", "\u001b[2J", "\ufeff", "é", "TYPO", "WRONG", "POISON", "{}",
      "--- /dev/null\n+++ b/n.h\n@@ -0,0 +1 @@\n+x\n", "start", "counters", "0x10", "", 0, 1, 2, -1,
      1.5, 18446744073709551615, true, false, null, {"file": "a.h"}])");
  const std::string records = file("results.tsv") + file("best/kernel.cu");
  int edits = 0;
  for (int i = 0; i < 2000; ++i) {
    const ToolSpec& tool =
        i % 2 == 0 ? tool_specs()[1] : tool_specs()[dice() % tool_specs().size()];
    const nlohmann::json schema = nlohmann::json::parse(tool.input_schema);
    auto arguments = nlohmann::json::object();
    for (const auto& [name, property] : schema["properties"].items()) {
      if (dice() % 3 == 0) arguments[name] = pick(values);
    }
    std::string text = arguments.dump();
    if (dice() % 8 == 0) text[dice() % text.size()] = static_cast<char>(dice());
    SCOPED_TRACE(tool.name + printable(text));
    const SourceTree before = bench_->kernel();
    const ToolResult result = bench_->call(tool.name, text);
    ASSERT_EQ(result.text, printable(result.text));
    ASSERT_THAT(result.text.size(), AllOf(testing::Gt(0), testing::Le(kToolResultBytes)));
    ASSERT_EQ(result.submission.has_value(), tool.name == "submit" && !result.is_error);
    if (bench_->kernel() == before) continue;
    ++edits;
    ASSERT_TRUE(tool.name == "edit" && !result.is_error);
    ASSERT_TRUE(bench_->kernel().contains("kernel.cu"));
    for (const auto& [name, content] : bench_->kernel()) ASSERT_TRUE(is_kernel_file_name(name));
    // Whatever can be submitted must come back from the run's records.
    const SourceTree start = kernel_with(kStart);
    ASSERT_EQ(apply_exact_diff(start, make_diff(start, bench_->kernel())), bench_->kernel());
    if (edits % 4 == 0) answer("edit", {{"restore", true}});
  }
  EXPECT_GT(edits, 20);
  EXPECT_EQ(file("results.tsv") + file("best/kernel.cu"), records);
  EXPECT_THAT(statuses(), ElementsAre());
}

TEST_F(Tools, AKernelsFaultIsAnAnswerAndNoRecord) {
  replace("100;", "50; TYPO");
  for (const char* tool : {"compile", "disassemble", "check", "bench", "profile"})
    EXPECT_THAT(answer(tool), HasSubstr("TYPO is undefined")) << tool;
  EXPECT_THAT(refusal("submit", R"({"hypothesis": "h"})"), HasSubstr("TYPO is undefined"));
  replace("TYPO", "WRONG");
  EXPECT_THAT(answer("bench"), AllOf(HasSubstr("incorrect: The last rows"), Not(HasSubstr("50"))));
  replace("WRONG", "POISON");
  EXPECT_THAT(refusal("check", "{}"), HasSubstr("the worker made no sense"));
  replace("POISON", "");
  const ToolResult result = bench_->call("submit", R"({"hypothesis": " Half. ", "note": "n"})");
  EXPECT_EQ(result.submission.value().hypothesis, "Half.");
  EXPECT_THAT(statuses(), ElementsAre());
  EXPECT_EQ(std::set(judge_.seeds.begin(), judge_.seeds.end()).size(), judge_.seeds.size());
}

TEST_F(Tools, BenchIsBesideTheBestKernelEvenIfThatHasChanged) {
  replace("100", "50");
  EXPECT_THAT(answer("bench"), AllOf(HasSubstr("| only | 50.00 | 100.00 | 2.000x"),
                                     HasSubstr("would pass"), Not(HasSubstr("`against`"))));
  ASSERT_EQ(submit_line(*lab_, "us = 25;"), kept);
  EXPECT_THAT(answer("bench"),
              AllOf(HasSubstr("| 50.00 | 25.00 | 0.500x"), HasSubstr("would not pass"),
                    HasSubstr("`against`"), HasSubstr("conflicts")));
  EXPECT_THAT(answer("read", {{"file", "kept.diff"}}), HasSubstr("+us = 25;"));
  EXPECT_THAT(answer("bench", {{"against", "start"}}),
              AllOf(HasSubstr("| 50.00 | 100.00 |"), Not(HasSubstr("pass"))));
}

TEST_F(Tools, BenchTimesWhatWouldBeJudgedAfterAMerge) {
  answer("edit", {{"file", "mine.cuh"}, {"content", "// Mine."}});
  ASSERT_EQ(submit_line(*lab_, "us = 25;"), kept);
  EXPECT_THAT(answer("bench"), AllOf(HasSubstr("| 25.00 | 25.00 |"), HasSubstr("merged"),
                                     Not(HasSubstr("`against`"))));
  EXPECT_THAT(answer("bench", {{"against", "start"}}), HasSubstr("| 100.00 | 100.00 |"));
}

TEST_F(Tools, OneExperimentCompilesWhileAnotherHoldsTheOnlyCard) {
  std::promise<void> holds_the_card, has_compiled;
  judge_.on_call = [&] {
    holds_the_card.set_value();
    EXPECT_EQ(has_compiled.get_future().wait_for(Seconds(20)), std::future_status::ready);
  };
  std::thread other([&] {
    const std::lock_guard held(lab_->baton());
    Workbench(*lab_, lab_->best_kernel(), lab_->best_kernel()).call("check", "{}");
  });
  lab_->baton().without([&] { holds_the_card.get_future().wait(); });
  EXPECT_THAT(answer("compile"), HasSubstr("40 registers"));
  has_compiled.set_value();
  lab_->baton().without([&] { other.join(); });
}

}  // namespace
}  // namespace autokernel
