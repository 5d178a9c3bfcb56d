#include <future>
#include <set>

#include "autokernel/model/backoff.hpp"
#include "model_test.hpp"

namespace autokernel::model {
namespace {

class Http : public ModelTest, public ::testing::WithParamInterface<std::string> {
 protected:
  Http() {
    set(key_variable(), kKey);
    options.name = GetParam();
    options.patience.sleep = [this](Seconds wait) { waits.push_back(wait.count()); };
    serve({.key = kKey});
  }

  static bool is_anthropic() { return GetParam() == "anthropic"; }
  static const char* key_variable() {
    return is_anthropic() ? "ANTHROPIC_API_KEY" : "OPENAI_API_KEY";
  }

  void serve(const ReplyServerOptions& server_options) {
    server = std::make_unique<ReplyServer>(server_options);
    options.base_url = server->url();
  }

  Reply ask() {
    return make_provider(options)->ask(prompt, [&](const std::string& line) { notices += line; });
  }

  std::string ask_error() {
    return error_of([&] { ask(); });
  }

  std::string verify_error() {
    return error_of([&] { make_provider(options)->verify(); });
  }

  Prompt prompt{"the rules", "the kernel"};
  ProviderOptions options;
  std::unique_ptr<ReplyServer> server;
  std::vector<double> waits;
  std::string notices;
};

INSTANTIATE_TEST_SUITE_P(Both, Http, ::testing::Values("anthropic", "openai"),
                         [](const auto& info) { return info.param; });

TEST_P(Http, ReturnsTheTextTheTokensAndTheCost) {
  server->add_reply("A reply that spans several events → done\n");
  const Reply reply = ask();
  EXPECT_EQ(reply.kind, Reply::Kind::complete);
  EXPECT_EQ(reply.text, "A reply that spans several events → done\n");
  EXPECT_EQ(reply.tokens.value().input, 1000);
  EXPECT_EQ(reply.tokens.value().cache_read, 2000);
  EXPECT_EQ(reply.tokens.value().cache_write, 400);
  EXPECT_EQ(reply.tokens.value().output, 500);
  EXPECT_DOUBLE_EQ(reply.cost_usd.value(), is_anthropic() ? 0.0176 : 0.0082);
  EXPECT_EQ(reply.detail + notices, "");

  const RecordedRequest request = server->prompts().at(0);
  EXPECT_EQ(request.model, is_anthropic() ? "claude-opus-5-6" : "gpt-6.2-sol");
  EXPECT_EQ(request.system, "the rules");
  EXPECT_EQ(request.user, "the kernel");
}

TEST_P(Http, AnUnknownModelHasNoCostUntilItIsGivenAPrice) {
  options.model = "homemade";
  server->add_reply("a");
  server->add_reply("b");
  EXPECT_FALSE(make_provider(options)->knows_cost());
  EXPECT_FALSE(ask().cost_usd);
  options.prices = Prices{1, 2, 3, 4};
  EXPECT_TRUE(make_provider(options)->knows_cost());
  EXPECT_DOUBLE_EQ(ask().cost_usd.value(), 0.0082);
}

TEST_P(Http, AKeylessServerWithoutUsageGivesNoCounts) {
  clear_provider_variables();
  set("OPENROUTER_API_KEY", kKey);
  serve({.reports_usage = false});
  server->add_reply("text");
  const Reply reply = ask();
  EXPECT_EQ(reply.text, "text");
  EXPECT_FALSE(reply.tokens || reply.cost_usd);
  const auto headers = server->prompts().at(0).headers;
  EXPECT_FALSE(headers.contains("authorization") || headers.contains("x-api-key"));
}

TEST_P(Http, TriesAgainAfterEachPassingFault) {
  for (const Fault fault :
       {Fault::rate_limit, Fault::overloaded, Fault::gateway_page, Fault::error_in_stream,
        Fault::dropped_connection, Fault::no_stop_reason}) {
    server->add_fault(fault);
  }
  server->add_reply("whole");
  const Reply reply = ask();
  EXPECT_EQ(reply.kind, Reply::Kind::complete);
  EXPECT_EQ(reply.text, "whole");
  ASSERT_EQ(waits.size(), 6);
  EXPECT_DOUBLE_EQ(waits.front(), 0.02);
  EXPECT_TRUE(std::ranges::is_sorted(waits));
  EXPECT_THAT(notices, AllOf(HasSubstr("HTTP 429"), HasSubstr("next try in")));
  // Only Anthropic's protocol counts tokens before a stream ends.
  EXPECT_EQ(reply.tokens.value().input, is_anthropic() ? 4000 : 1000);
  EXPECT_GE(reply.cost_usd.value(), is_anthropic() ? 0.04 : 0.008);
}

TEST_P(Http, GivesUpOnAReplyThatKeepsBreaking) {
  for (int i = 0; i < 9; ++i) server->add_fault(Fault::no_stop_reason);
  const Reply reply = ask();
  EXPECT_EQ(reply.kind, Reply::Kind::failed);
  EXPECT_EQ(reply.text, "");
  EXPECT_THAT(reply.detail, HasSubstr("without a stop reason"));
  EXPECT_EQ(server->prompts().size(), Backoff::kBrokenTries);
}

TEST_P(Http, AServerThatHasGoneIsAnOutageDuringARunAndAnErrorBeforeIt) {
  server.reset();
  options.patience.outage = Seconds(3600);
  EXPECT_EQ(ask().kind, Reply::Kind::failed);
  EXPECT_GT(waits.size(), 30);
  EXPECT_THAT(verify_error(), AllOf(HasSubstr("cannot reach"), HasSubstr("--base-url")));
}

TEST_P(Http, TimesOutOnSilenceAndNotOnALongReply) {
  options.patience.silence = Seconds(0.5);
  server->add_fault(Fault::stall);
  server->add({.text = "worth the wait", .thinking_time = Seconds(0.7)});
  EXPECT_EQ(ask().text, "worth the wait");
  EXPECT_THAT(notices, HasSubstr("nothing arrived"));
}

TEST_P(Http, AFinalAnswerIsNotAskedForAgain) {
  const std::vector<std::tuple<Fault, Reply::Kind, std::string>> answers{
      {Fault::cut_off, Reply::Kind::cut_off, "--max-output-tokens"},
      {Fault::refusal, Reply::Kind::refused, is_anthropic() ? "frontier_llm: This" : "declined"},
      {Fault::prompt_too_long, Reply::Kind::prompt_too_long, "HTTP 400"},
      {Fault::bad_request, Reply::Kind::failed, "not valid"}};
  for (const auto& [fault, kind, words] : answers) {
    server->add_fault(fault);
    const Reply reply = ask();
    EXPECT_EQ(reply.kind, kind);
    EXPECT_THAT(reply.detail, HasSubstr(words));
    EXPECT_EQ(reply.text.empty(), fault != Fault::cut_off);
    EXPECT_EQ(reply.cost_usd.has_value(), fault == Fault::cut_off || fault == Fault::refusal);
  }
  EXPECT_TRUE(waits.empty());
}

TEST_P(Http, StopsAtOnceWhenNoRequestCouldSucceed) {
  server->add_fault(Fault::bad_key);
  EXPECT_THAT(ask_error(), AllOf(HasSubstr(key_variable()), Not(HasSubstr(kKey))));
  server->add_fault(Fault::no_credit);
  EXPECT_THAT(ask_error(), HasSubstr("Add credit"));
  server->add_raw({400, R"({"error":{"message":"effort is not supported"}})"});
  EXPECT_THAT(ask_error(), HasSubstr("--effort"));
  serve({.models = {"another"}});
  EXPECT_THAT(ask_error(), HasSubstr("--model"));
  EXPECT_TRUE(waits.empty());
}

TEST_P(Http, AnEchoedKeyGoesNoFurther) {
  const std::string key = kKey;
  server->add_raw({500, "\x1b[2J" + key.substr(0, 20) + "..."});
  server->add_raw({400, std::string(370, '.') + key});
  server->add_reply("the key is " + key);
  const std::string detail = ask().detail;
  EXPECT_THAT(detail + notices, AllOf(Not(HasSubstr("sk-test")), Not(HasSubstr("\x1b"))));
  EXPECT_EQ(ask().text, "the key is [key]");
}

TEST_P(Http, FollowsNoRedirect) {
  const ReplyServer elsewhere;
  server->add_raw({307, "", {{"location", elsewhere.url() + "/v1/messages"}}});
  EXPECT_THAT(ask_error(), HasSubstr("redirects"));
  EXPECT_TRUE(elsewhere.requests().empty());
}

TEST_P(Http, ToleratesUntidySettingsAndPrompts) {
  set(key_variable(), std::string(" ") + kKey + "\r\n");
  prompt.user = "not UTF-8: \xFF";
  for (const char* suffix : {"/", "/v1", "/v1/"}) {
    options.base_url = server->url() + suffix;
    server->add_reply("fine");
    EXPECT_EQ(ask().text, "fine") << suffix;
  }
}

TEST_P(Http, WarnsOfAPromptThatWasSilentlyCut) {
  prompt.user.assign(100'000, 'x');
  server->add_reply("text");
  ask();
  EXPECT_THAT(notices, HasSubstr("OLLAMA_CONTEXT_LENGTH"));
}

TEST_P(Http, StopsInsideATransfer) {
  server->add_fault(Fault::stall);
  expect_prompt_stop([&] { ask(); });
}

TEST_P(Http, StopsInsideAWait) {
  options.patience = {};
  server->add_raw({429, "", {{"retry-after", "600"}}});
  expect_prompt_stop([&] { ask(); });
}

TEST_P(Http, ServesSeveralThreadsAtOnce) {
  const std::set<std::string> texts{"a", "b", "c", "d"};
  const auto provider = make_provider(options);
  std::vector<std::future<Reply>> pending;
  for (const std::string& text : texts) {
    server->add({.text = text, .thinking_time = Seconds(0.05)});
    pending.push_back(std::async(std::launch::async, [&] { return provider->ask(prompt, {}); }));
  }
  std::set<std::string> received;
  for (std::future<Reply>& reply : pending) received.insert(reply.get().text);
  EXPECT_EQ(received, texts);
}

TEST_P(Http, VerifyFindsAWrongKeyOrModelWithoutAPrompt) {
  serve({.key = kKey, .models = {"alpha", "beta", "gamma:latest"}});
  for (const char* model : {"beta", "gamma"}) {
    options.model = model;
    EXPECT_EQ(verify_error(), "no error");
  }
  options.model = "betta / 2?";
  EXPECT_THAT(verify_error(), AllOf(HasSubstr("--model"), HasSubstr("it lists beta")));
  set(key_variable(), "sk-wrong-key");
  EXPECT_THAT(verify_error(), AllOf(HasSubstr("rejected the key"), Not(HasSubstr("sk-wrong"))));
  clear_provider_variables();
  EXPECT_THAT(verify_error(), AllOf(HasSubstr("needs a key"), HasSubstr(key_variable())));
  EXPECT_TRUE(server->prompts().empty());
}

TEST_P(Http, VerifyToleratesAServerThatListsNoModels) {
  serve({.has_models_endpoint = false});
  EXPECT_EQ(verify_error(), "no error");
}

TEST_P(Http, VerifyChoosesAServersOnlyModel) {
  serve({.models = {"local.gguf"}});
  const auto provider = make_provider(options);
  provider->verify();
  EXPECT_EQ(provider->model(), "local.gguf");
  EXPECT_FALSE(provider->knows_cost());
}

using OneProtocol = ModelTest;

TEST_F(OneProtocol, AnthropicsOutputCapFitsTheModel) {
  ReplyServer server;
  server.add_reply("text");
  ProviderOptions options{.name = "anthropic", .model = "small", .base_url = server.url()};
  const auto provider = make_provider(options);
  provider->verify();
  provider->ask({"system", "user"}, {});
  EXPECT_THAT(server.prompts().at(0).body, HasSubstr(R"("max_tokens":8192)"));
  options.max_output_tokens = 9000;
  EXPECT_THAT(error_of([&] { make_provider(options)->verify(); }), HasSubstr("at most 8192"));
}

TEST_F(OneProtocol, OpenRouterReportsItsOwnCost) {
  ReplyServer server({.key = kKey, .models = {"vendor/model"}});
  server.add_raw({200, R"(data: {"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}],)"
                       R"("usage":{"prompt_tokens":9,"completion_tokens":1,"cost":0.25}})"});
  set("OPENROUTER_API_KEY", kKey);
  set("OPENROUTER_BASE_URL", server.url());
  ProviderOptions options{
      .name = "openai", .model = "vendor/model:nitro", .base_url = server.url()};
  make_provider(options)->verify();
  EXPECT_EQ(server.requests().at(0).path, "/v1/key");
  options.model = "vendor/model";
  const auto provider = make_provider(options);
  EXPECT_TRUE(provider->knows_cost());
  EXPECT_EQ(provider->ask({"system", "user"}, {}).cost_usd, 0.25);
}

}  // namespace
}  // namespace autokernel::model
