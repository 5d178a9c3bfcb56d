#include "model_test.hpp"

namespace autokernel::model {
namespace {

using Command = ModelTest;
using Files = ModelTest;

Reply ask_command(const std::string& command, const Patience& patience = {}) {
  return make_provider({.command = command, .patience = patience})->ask({"system", "user"}, {});
}

std::string local_verify_error(const ProviderOptions& options) {
  return error_of([&] { make_provider(options)->verify(); });
}

TEST_F(Command, ReadsThePromptAndSeesTheEnvironment) {
  set("OPENAI_SETTING", "inherited");
  const Reply reply = ask_command(R"(tr a-z A-Z; printf ' %s\r\n' "$OPENAI_SETTING")");
  EXPECT_EQ(reply.kind, Reply::Kind::complete);
  EXPECT_EQ(reply.text, "SYSTEM\nUSER inherited\n");
  EXPECT_FALSE(reply.tokens || reply.cost_usd);
}

TEST_F(Command, AFailureCostsOneReplyAndShowsNoKey) {
  set("OPENAI_API_KEY", kKey);
  const std::vector<std::pair<std::string, std::string>> failures{
      {"echo half; echo bad $OPENAI_API_KEY >&2; exit 3", "code 3: bad [key]"},
      {"echo limit reached; exit 1", "limit reached"},
      {"kill -9 $$", "signal 9"},
      {"true", "printed no reply"}};
  for (const auto& [command, words] : failures) {
    const Reply reply = ask_command(command);
    EXPECT_EQ(reply.kind, Reply::Kind::failed);
    EXPECT_EQ(reply.text, "");
    EXPECT_THAT(reply.detail, HasSubstr(words));
  }
  EXPECT_EQ(ask_command("echo $OPENAI_API_KEY").text, "[key]\n");
  set("CLAUDE_CODE_OAUTH_TOKEN", "a-subscription-0123456789");
  EXPECT_EQ(ask_command("echo $CLAUDE_CODE_OAUTH_TOKEN").text, "[key]\n");
  unsetenv("CLAUDE_CODE_OAUTH_TOKEN");
}

TEST(Steps, TakeAReplyWithTheSpacesOfAChatWindow) {
  const TemporaryFolder folder;
  write_file(folder.path() / "a/01.reply.md", "<call\u00A0name=\"check\">\n</call>\n");
  const Prompt prompt{.tools = {{"check", "", "{}"}}, .name = "a"};
  const Reply reply = make_provider({.steps = folder.path()})->ask(prompt, {});
  EXPECT_EQ(reply.turn.value().calls.at(0).name, "check");
}

TEST_F(Command, IsLimitedInTimeAndSize) {
  EXPECT_THAT(ask_command("sleep 60", {.command = Seconds(0.05)}).detail, HasSubstr("ran for"));
  EXPECT_EQ(ask_command("yes").kind, Reply::Kind::cut_off);
  expect_prompt_stop([] { ask_command("sleep 60"); });
}

TEST_F(Command, VerifyFindsMistakesWithoutRunningIt) {
  const TemporaryFolder folder;
  const std::string file = folder.path() / "file";
  for (const char* start : {"touch ", "A=1 touch ", "if true; then :; fi >", "f () { :; }; f >"}) {
    EXPECT_EQ(local_verify_error({.command = start + file}), "no error");
  }
  EXPECT_FALSE(fs::exists(file));
  write_file(file, "not executable");
  EXPECT_THAT(local_verify_error({.command = file}), HasSubstr("permissions"));
  EXPECT_THAT(local_verify_error({.command = "no-such-program -p"}), HasSubstr("no-such-program"));
  EXPECT_THAT(local_verify_error({.command = "echo 'open"}), HasSubstr("quotes"));
  EXPECT_THAT(error_of([] { ask_command("cat | no-such-program"); }), HasSubstr("Install"));
}

TEST_F(Files, AreServedInNameOrderFromWhereTheRunLeftOff) {
  const TemporaryFolder folder;
  for (const char* name : {"3.md", "1.md", "2.md", "2.md~", ".hidden", "0/inside.md"}) {
    write_file(folder.path() / name, std::string(name) + "\r\n");
  }
  const auto provider = make_provider({.replies = folder.path(), .replies_used = 1});
  provider->verify();
  EXPECT_EQ(provider->ask({}, {}).text, "2.md\n");
  EXPECT_EQ(provider->ask({}, {}).text, "3.md\n");
  EXPECT_EQ(provider->ask({}, {}).kind, Reply::Kind::exhausted);

  write_file(folder.path() / "4.md", std::string(kReplyLimitBytes + 1, 'x'));
  EXPECT_EQ(provider->ask({}, {}).kind, Reply::Kind::failed);
  EXPECT_EQ(provider->ask({}, {}).kind, Reply::Kind::exhausted);
}

TEST_F(Files, VerifyFindsAMissingOrEmptyFolder) {
  const TemporaryFolder folder;
  EXPECT_THAT(local_verify_error({.replies = folder.path()}), HasSubstr("no replies"));
  EXPECT_THAT(local_verify_error({.replies = folder.path() / "gone"}), HasSubstr("--replies"));
}

}  // namespace
}  // namespace autokernel::model
