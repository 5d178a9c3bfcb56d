#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "autokernel/support/files.hpp"
#include "autokernel/support/text.hpp"
#include "test_python.hpp"

// One session of `autokernel mcp` with the real harness, for the CPU's suite and the GPU's.
namespace autokernel {

inline std::string mcp_call(int id, const std::string& tool, const nlohmann::json& arguments = {}) {
  return nlohmann::json{{"jsonrpc", "2.0"},
                        {"id", id},
                        {"method", "tools/call"},
                        {"params", {{"name", tool}, {"arguments", arguments}}}}
             .dump() +
         '\n';
}

/// By id, as JSON. Every line must be a message.
inline std::map<std::string, nlohmann::json> mcp_answers(const std::string& output) {
  std::map<std::string, nlohmann::json> answers;
  for (const std::string& line : split_lines(output)) {
    const auto answer = nlohmann::json::parse(line);
    answers[answer.at("id").dump()] = answer;
  }
  return answers;
}

inline std::string mcp_text(const nlohmann::json& answer) {
  return answer.at("result").at("content").at(0).at("text");
}

/// On rmsnorm, from the naive kernel, which so many shuffles must make plainly slower. Their lanes
/// differ, or ptxas would drop them. The test's Python may bring nvdisasm.
inline void expect_every_tool_to_work(const std::string& flags, int shuffles) {
  using testing::AllOf;
  using testing::AnyOf;
  using testing::ContainsRegex;
  using testing::HasSubstr;
  using testing::Not;
  const std::vector<std::pair<std::string, nlohmann::json>> calls = {
      {"read", {{"file", "task.md"}}},
      {"edit",
       {{"old_text", "  const float scale"},
        {"new_text",
         fmt::format("  AK_MARK(call, \"summed\");\n  for (int i = 0; i < {}; ++i) squares = "
                     "__shfl_sync(~0U, threadIdx.x % 32 == i % 32 ? squares : 0.0f, i % 32);"
                     "\n  const float scale",
                     shuffles)}}},
      {"compile", {}},
      {"check", {{"sizes", {"rows_1"}}}},
      {"bench", {}},
      {"profile", {}},
      {"profile", {{"view", "counters"}}},
      {"disassemble", {}},
      {"disassemble", {{"entry_point", "rmsnorm"}, {"first_line", 23}, {"last_line", 26}}},
      {"submit", {{"hypothesis", "Shuffle for nothing."}}}};
  std::string input;
  for (int id = 0; const auto& [tool, arguments] : calls) input += mcp_call(id++, tool, arguments);
  const TemporaryFolder folder;
  const std::string script = R"sh(
      PATH=$PATH:$("$1" -c 'import site; print(site.getsitepackages()[0])')/nvidia/cu13/bin
      exec "$2" mcp --run "$3" --target rmsnorm --from naive )sh";
  const ProcessResult server = run_process(
      {.command = {"sh", "-c", script + flags, "sh", test_python(),
                   fs::path(AUTOKERNEL_BINARY_DIR) / "autokernel", folder.path() / "run"},
       .environment = environment_where([](auto name) { return !name.ends_with("KEY"); }),
       .input = input});
  ASSERT_TRUE(server.succeeded()) << server.errors;
  std::vector<std::string> texts;
  for (const auto& [id, answer] : mcp_answers(server.output)) texts.push_back(mcp_text(answer));
  ASSERT_EQ(texts.size(), calls.size());
  for (const int i : {2, 3, 4, 5, 6, 7}) std::cout << texts[i] << "\n\n";

  EXPECT_THAT(texts[0], HasSubstr("The kernel contract"));
  // Its `weight` does not have that role, so a dependent launch may not read it early.
  EXPECT_THAT(texts[0], HasSubstr("`x`, `residual`, `weight`, `sum`, `out`. The harness checks"));
  EXPECT_THAT(texts[2], ContainsRegex("Used [0-9]+ registers"));
  EXPECT_THAT(texts[3], HasSubstr("Correct at rows_1."));
  EXPECT_THAT(texts[4], AllOf(ContainsRegex(R"(rows_1 \| [0-9.]+ \| [0-9.]+ \| 0\.[0-9]+x)"),
                              HasSubstr("would not pass")));
  EXPECT_THAT(texts[5], AllOf(HasSubstr("the previous call ends"), HasSubstr("| start | 4 |"),
                              HasSubstr("| summed | 1 |"), HasSubstr("| end | 4 |")));
  EXPECT_THAT(texts[6], AnyOf(HasSubstr("| rows_1 | `rmsnorm` |"), HasSubstr("CPU device has none"),
                              HasSubstr("not installed"), HasSubstr("ERR_NVGPUCTRPERM")));
  EXPECT_THAT(texts[9], HasSubstr("Experiment 1: not_faster"));
  EXPECT_THAT(read_file(folder.path() / "run/results.tsv"), HasSubstr("\tShuffle for nothing.\t"));
  if (texts[7].find("nvdisasm is not installed") != std::string::npos)
    GTEST_SKIP() << "All but `disassemble` works, which needs nvdisasm.";
  EXPECT_THAT(texts[7], AllOf(ContainsRegex("loop .*kernel.cu:2[34].* LDG"),
                              Not(HasSubstr("autokernel_plan"))));
  EXPECT_THAT(texts[8], AllOf(HasSubstr(" LDG"), HasSubstr(" FFMA"), Not(HasSubstr(" STG"))));
}

}  // namespace autokernel
