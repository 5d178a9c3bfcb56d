#ifdef AUTOKERNEL_HAS_REPLY_SERVER

#include <fmt/format.h>

#include "product.hpp"
#include "reply_server.hpp"
#include "search/fakes.hpp"

namespace autokernel {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

const std::string kKey = "dummy-key-3f9a1c77e2";

/// The parameter is the variable that holds the key, which names the provider.
class OverHttp : public Product, public testing::WithParamInterface<std::string> {
 protected:
  std::string run(const std::string& flags, const std::string& key = kKey) const {
    return fmt::format("{}={} toy_autokernel run --provider {} --base-url {} --run r {}",
                       GetParam(), key, GetParam()[0] == 'A' ? "anthropic" : "openai",
                       server_.url(), flags);
  }

  ReplyServer server_{{.key = kKey, .models = {"test-model"}}};
};

TEST_P(OverHttp, RefusesBeforeATokenIsSpent) {
  const std::string on_cpu = "--device cpu --allow-host-code ";
  expect_refusal(run("--model test-model"), "nothing was spent");
  expect_refusal(run(on_cpu + "--model test-model", "dummy-but-wrong"), GetParam());
  expect_refusal(run(on_cpu + "--model test-modle"), "test-modle");
  expect_refusal(
      fmt::format("{}={} autokernel run --base-url {} {}", GetParam(), kKey, server_.url(), on_cpu),
      "--base-url alone sends none");
  EXPECT_THAT(server_.requests().back().headers,
              Not(testing::Contains(testing::Pair(testing::_, HasSubstr(kKey)))));
  EXPECT_EQ(server_.prompts().size(), 0);
  EXPECT_FALSE(fs::exists(path("r/run.json")));
}

TEST_P(OverHttp, RunsTheWholeLoopAndResumesAfterTheKeyFails) {
  const SourceTree slow = kernel_with("us = 100;");
  const SourceTree typo = kernel_with("us = 50; TYPO");
  const SourceTree fast = kernel_with("us = 50;");
  write_kernel_folder(path("start"), slow);
  server_.add_fault(Fault::rate_limit);
  server_.add_reply(reply(slow, typo));
  server_.add_fault(Fault::bad_key);
  const std::string command =
      run("--device 0 --from start --model test-model --price 1,1,1,10 "
          "--experiments 3 2>&1");
  std::string output = output_of(command, 2);
  EXPECT_THAT(output, HasSubstr("the same command resumes"));

  server_.add_reply(reply(typo, fast));
  server_.add_reply(reply(fast, kernel_with("us = 40; WRONG")));
  server_.add_reply("Note: That was a dead end.");
  server_.add_fault(Fault::refusal);
  output += output_of(command);

  EXPECT_THAT(statuses("r"),
              ElementsAre(Status::baseline, Status::kept, Status::incorrect, Status::refused));
  EXPECT_EQ(read_kernel_folder(path("r/best")), fast);
  EXPECT_THAT(server_.prompts().at(3).user, HasSubstr("TYPO is undefined"));
  const Usage usage = read_run(path("r"))->at(1).usage;
  EXPECT_EQ(usage.output_tokens, 2 * ScriptStep{}.output_tokens);
  EXPECT_GT(usage.cost_usd, 0.01);
  EXPECT_THAT(output, AllOf(HasSubstr("$50"),
                            HasSubstr(server_.url() + "/v1, with the key in " + GetParam()),
                            HasSubstr("Night     continues"), HasSubstr("measured afresh"),
                            Not(HasSubstr(kKey)), Not(HasSubstr("\x1b"))));
  EXPECT_EQ(output_of("grep -rl " + kKey + " .", 1), "");
}

INSTANTIATE_TEST_SUITE_P(Keys, OverHttp, testing::Values("ANTHROPIC_API_KEY", "OPENAI_API_KEY"),
                         [](const auto& key) { return key.param; });

}  // namespace
}  // namespace autokernel

#endif
