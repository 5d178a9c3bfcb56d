#include <future>
#include <set>

#include "model_test.hpp"
#include "src/model/cut_watch.hpp"

namespace autokernel::model {
namespace {

class Http : public ModelTest, public ::testing::WithParamInterface<std::string> {
 protected:
  Http() {
    set(key_variable(), kKey);
    options.name = GetParam();
    options.patience.retry_unit = Seconds(1e-4);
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

  Reply ask(Provider& provider) {
    return provider.ask(prompt, [&](const std::string& line) { notices += line; });
  }

  Reply ask() {
    const auto provider = make_provider(options);
    provider->charge_to(&*budget);
    return ask(*provider);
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
  std::optional<Budget> budget{std::in_place};
  std::string notices;
};

INSTANTIATE_TEST_SUITE_P(Each, Http, ::testing::Values("anthropic", "openai", "responses"),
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

TEST_P(Http, AnUnlistedModelThatNeedsAKeyCountsAtTheDearestPrice) {
  options.model = "homemade";
  server->add_reply("a");
  server->add_reply("b");
  const Reply guessed = ask();
  EXPECT_DOUBLE_EQ(guessed.cost_usd.value(), 0.045);
  EXPECT_TRUE(guessed.is_estimate);
  options.prices = Prices{1, 2, 3, 4};
  EXPECT_DOUBLE_EQ(ask().cost_usd.value(), 0.0082);
}

TEST_P(Http, TheCapFallsToWhatTheBudgetPaysFor) {
  options.prices = Prices{.output = 100};
  budget.emplace(1.0);
  server->add({.text = "a", .reports_usage = false});
  EXPECT_TRUE(ask().is_estimate);
  EXPECT_NEAR(server->prompts().at(0).output_cap, 10'000, 1);
  EXPECT_NEAR(budget->spent().estimated_usd, 1, 1e-3);
  EXPECT_EQ(ask().kind, Reply::Kind::over_budget);
  EXPECT_EQ(server->prompts().size(), 1);
}

TEST_P(Http, TheCapDoesNotFallBelowWhatRepliesTake) {
  options.prices = Prices{.output = 10};
  for (const bool reports_usage : {true, false}) {
    budget.emplace(1.0);
    const auto provider = make_provider(options);
    provider->charge_to(&*budget);
    server->add({.text = "a", .output_tokens = 58'000, .reports_usage = reports_usage});
    EXPECT_EQ(ask(*provider).text, "a");
    EXPECT_EQ(ask(*provider).kind, Reply::Kind::over_budget);
  }
}

TEST_P(Http, AServerThatIgnoresTheCapPassesTheBudgetOnceAtMost) {
  options.prices = Prices{.output = 100};
  options.max_output_tokens = 1000;
  budget.emplace(5.0);
  server->add({.text = "a", .output_tokens = 30'000});
  ask();
  EXPECT_EQ(ask().kind, Reply::Kind::over_budget);
}

TEST_P(Http, AKeylessServerWithoutUsageGivesNoCounts) {
  clear_provider_variables();
  set("OPENROUTER_API_KEY", kKey);
  serve({.reports_usage = false});
  options.model = "homemade";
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
  EXPECT_THAT(notices, AllOf(HasSubstr("HTTP 429"), HasSubstr("next try in")));
  // Only Anthropic's protocol counts tokens before a stream ends.
  EXPECT_EQ(reply.tokens.value().input, is_anthropic() ? 4000 : 1000);
  // Each of the three broken streams may have run to the cap.
  EXPECT_NEAR(reply.cost_usd.value(), is_anthropic() ? 3.88 : 1.93, 0.01);
  EXPECT_TRUE(reply.is_estimate);
}

TEST_P(Http, StopsIfNoReplyWasEverWhole) {
  for (int i = 0; i < 9; ++i) server->add_fault(Fault::no_stop_reason);
  EXPECT_THAT(ask_error(), HasSubstr("without a stop reason"));
  EXPECT_EQ(server->prompts().size(), 5);
}

TEST_P(Http, WaitsOutAnythingOnceItHasAnsweredAndPaysNothingForIt) {
  const auto provider = make_provider(options);
  server->add_reply("first");
  const Reply first = ask(*provider);
  const std::vector<RawResponse> faults{{400, R"({"error":{"message":"effort is not supported"}})"},
                                        {401, "<html>Proxy sign-in</html>"},
                                        {401, R"({"error":{"message":"User not found."}})"},
                                        {402, "<html>Deployment paused</html>"},
                                        {403, "<html>Your key is invalid here</html>"},
                                        {404, R"({"error":{"code":"model_not_found"}})"},
                                        {302, "", {{"location", "/login"}}},
                                        {200, "<html>Back soon</html>"},
                                        {200, R"({"status":"maintenance"})"},
                                        {500, "", {{"x-should-retry", "false"}}}};
  for (const RawResponse& fault : faults) {
    for (int i = 0; i < (fault.status == 400 ? 3 : 7); ++i) server->add_raw(fault);
    server->add_reply("again");
    const Reply reply = ask(*provider);
    EXPECT_EQ(reply.text, "again") << fault.body;
    EXPECT_EQ(reply.cost_usd, first.cost_usd) << fault.body;
  }
  server->add_fault(Fault::no_credit);
  EXPECT_THAT(error_of([&] { ask(*provider); }), HasSubstr("Add credit"));
}

TEST_P(Http, HandsBackAPromptThatAWorkingServerAlwaysFailsOn) {
  options.has_answered = true;
  options.patience.retry_unit = Seconds(1e-6);
  for (const auto& [status, tries] : std::map<int, int>{{403, 12}, {500, 12}, {503, 14}}) {
    serve({.key = kKey});
    for (int i = 0; i < 13; ++i) server->add_raw({status, "<html>No</html>"});
    server->add_reply("at last");
    EXPECT_EQ(ask().kind, status == 503 ? Reply::Kind::complete : Reply::Kind::rejected);
    EXPECT_EQ(server->prompts().size(), tries);
  }
}

TEST_P(Http, APromptIsNotTooLongIfLongerOnesWereAnswered) {
  const auto provider = make_provider(options);
  server->add_reply("first");
  ask(*provider);
  prompt.user += " and its history";
  server->add_fault(Fault::prompt_too_long);
  EXPECT_EQ(ask(*provider).kind, Reply::Kind::prompt_too_long);
  prompt.user = "short";
  server->add_fault(Fault::prompt_too_long);
  server->add_reply("again");
  EXPECT_EQ(ask(*provider).text, "again");
}

TEST_P(Http, AFailureThatComesLateMayHaveBeenBilled) {
  options.patience.free_failure = Seconds(0);
  const std::vector<std::pair<RawResponse, bool>> failures{
      {{502, "<html>Bad gateway</html>"}, true},
      {{200, "data: {\"error\":{\"code\":500}}\n\n"}, true},
      {{429}, false},
      {{503}, false}};
  for (const auto& [failure, is_charged] : failures) {
    server->add_raw(failure);
    server->add_reply("whole");
    EXPECT_EQ(ask().cost_usd > 0.64, is_charged) << failure.status;
  }
}

TEST_P(Http, AGatewaysEarlyFailureCostsWhatTheModelCanHaveWrittenMeanwhile) {
  options.patience.free_gateway_failure = Seconds(0);
  options.prices = Prices{.output = 1e6};
  const auto provider = make_provider(options);
  server->add({.text = "slow", .thinking_time = Seconds(0.02), .output_tokens = 500});
  ask(*provider);
  server->add_fault(Fault::gateway_page);
  server->add({.text = "whole", .output_tokens = 2});
  const Stopwatch watch;
  const Reply reply = ask(*provider);
  EXPECT_TRUE(reply.is_estimate);
  EXPECT_GT(reply.cost_usd, 2);
  EXPECT_LT(reply.cost_usd, 2 + 2 * 500 / 0.02 * watch.elapsed().count());
}

TEST_P(Http, AServerThatHasGoneIsAnErrorOnlyBeforeANight) {
  server.reset();
  options.model = "claude-opus-5";
  EXPECT_THAT(verify_error(), AllOf(HasSubstr("cannot reach"), HasSubstr("--base-url")));
  options.has_answered = true;
  EXPECT_EQ(verify_error(), "no error");
  options.earlier_model = std::exchange(options.model, "");
  const auto provider = make_provider(options);
  provider->verify();
  EXPECT_EQ(provider->model(), "claude-opus-5");
  provider->charge_to(&*budget);
  int tries = 0;
  EXPECT_THROW(provider->ask(prompt,
                             [&](const std::string&) {
                               if (++tries == 9) request_stop();
                             }),
               Stopped);
  EXPECT_EQ(budget->spent().usd, 0);
}

TEST_P(Http, GivesUpARequestThatMakesNoProgress) {
  options.patience.progress = Seconds(0.1);
  for (const Fault fault : {Fault::stall, Fault::keep_alives}) {
    server->add_fault(fault);
    server->add_reply("at last");
    notices.clear();
    server->add_reply("at last");  // In case a loaded machine makes the second try stall too.
    EXPECT_EQ(ask().text, "at last");
    EXPECT_THAT(notices, HasSubstr("nothing came"));
    serve({.key = kKey});
  }
}

TEST_P(Http, ChangesTheFieldsThatAServerRefuses) {
  options.effort = "max";
  for (const bool names_field : {true, false}) {
    serve({.fallback = [&](const RecordedRequest& request) -> ScriptStep {
      const auto has = [&](const char* text) {
        return request.body.find(text) != std::string::npos;
      };
      if (has("\"max\"")) return {.raw = RawResponse{400, "Unsupported effort"}};
      if (request.output_cap > 32'000)
        return {.raw = RawResponse{400, "64010 tokens exceed the context"}};
      if (request.output_cap > 16'000) return {.raw = RawResponse{400, "max_tokens is too large"}};
      if (!has("stream_options") && !has("cache_control")) return {"fine"};
      return {.raw = RawResponse{422, names_field ? "No stream_options or cache_control" : "No"}};
    }});
    options.has_answered = !names_field;  // As in a night that is resumed.
    const auto provider = make_provider(options);
    EXPECT_EQ(ask(*provider).text, "fine");
    if (!names_field) EXPECT_EQ(ask(*provider).text, "fine");
    const std::size_t tries = server->prompts().size();
    EXPECT_EQ(ask(*provider).text, "fine");
    EXPECT_EQ(server->prompts().size(), tries + 1);
  }
  EXPECT_THAT(notices, HasSubstr("xhigh"));
}

TEST_P(Http, ABlipBeforeTheFirstReplyCostsNeitherTheCacheNorTheCounts) {
  const auto provider = make_provider(options);
  for (int i = 0; i < 3; ++i) server->add_raw({400, "No"});
  for (const char* text : {"a", "b"}) {
    server->add_reply(text);
    EXPECT_EQ(ask(*provider).text, text);
  }
  EXPECT_EQ(server->prompts().back().body, server->prompts().front().body);
}

TEST_P(Http, AFinalAnswerIsNotAskedForAgain) {
  const std::vector<std::tuple<Fault, Reply::Kind, std::string>> answers{
      {Fault::cut_off, Reply::Kind::cut_off, "--max-output-tokens"},
      {Fault::refusal, Reply::Kind::refused, is_anthropic() ? "frontier_llm: This" : "declined"},
      {Fault::prompt_too_long, Reply::Kind::prompt_too_long, "HTTP 400"}};
  for (const auto& [fault, kind, words] : answers) {
    server->add_fault(fault);
    const Reply reply = ask();
    EXPECT_EQ(reply.kind, kind);
    EXPECT_THAT(reply.detail, HasSubstr(words));
    EXPECT_EQ(reply.text.empty(), fault != Fault::cut_off);
    EXPECT_EQ(reply.cost_usd.has_value(), fault == Fault::cut_off || fault == Fault::refusal);
  }
  EXPECT_EQ(notices, "");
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
  EXPECT_EQ(notices, "");
}

TEST_P(Http, AnEchoedKeyGoesNoFurther) {
  const std::string key = kKey;
  server->add_raw({500, "\x1b[2J" + key.substr(0, 20) + "..."});
  server->add_raw({400, std::string(370, '.') + key});
  server->add_reply("the key is " + key);
  EXPECT_EQ(ask().text, "the key is [key]");
  EXPECT_THAT(notices, AllOf(Not(HasSubstr("sk-test")), Not(HasSubstr("\x1b"))));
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

RawResponse reply_counted_as(int counted) {
  return {200,
          fmt::format(
              R"({{"type":"message","stop_reason":"stop","content":[{{"type":"text","text":"a"}}],)"
              R"("choices":[{{"message":{{"content":"a"}},"finish_reason":"stop"}}],)"
              R"("object":"response","status":"completed","output":[{{"type":"message",)"
              R"("content":[{{"type":"output_text","text":"a"}}]}}],)"
              R"("usage":{{"input_tokens":{0},"prompt_tokens":{0}}}}})",
              counted)};
}

TEST_P(Http, NoticesAPromptThatWasSilentlyCut) {
  prompt.user.assign(19'000, 'x');
  for (const auto& [counted, was_cut] : std::map<int, bool>{
           {100, false}, {2000, true}, {2050, true}, {4096, true}, {4700, false}, {8192, false}}) {
    server->add_raw(reply_counted_as(counted));
    EXPECT_EQ(ask().fitting_prompt_bytes.has_value(), was_cut) << counted;
  }
}

TEST_P(Http, NoticesACountThatIsStuckAtAContextLength) {
  const auto provider = make_provider(options);
  for (const int bytes : {14'000, 15'000}) {
    prompt.user.assign(bytes, 'x');
    server->add_raw(reply_counted_as(4096));
    EXPECT_EQ(ask(*provider).fitting_prompt_bytes.has_value(), bytes == 15'000);
  }
}

TEST(CutWatch, NoticesAConversationThatLosesItsFirstMessages) {
  const auto last_fit = [](const std::vector<std::size_t>& counts) {
    CutWatch watch;
    Prompt prompt{"", std::string(40'000, 'x')};
    std::optional<std::size_t> fit;
    for (const std::size_t count : counts) {
      fit = watch.fitting_bytes(prompt, count);
      prompt.turns.push_back({.calls = {{.result = std::string(12'000, 'x')}}});
    }
    return fit;
  };
  EXPECT_EQ(last_fit({11'000, 15'000, 12'000}), 52'500);
  EXPECT_FALSE(last_fit({11'000, 15'000, 18'000}));
  EXPECT_FALSE(last_fit({11'000, 25'000, 18'000})) << "only its thinking was dropped";
  EXPECT_FALSE(last_fit({11'000, 3'300, 3'400})) << "what was cached is not counted";
  EXPECT_FALSE(last_fit({10'000, 10'000, 10'000}));
}

TEST_P(Http, StopsInsideATransferAndCountsIt) {
  serve({.fallback = [](const RecordedRequest&) {
    request_stop();
    return ScriptStep{.fault = Fault::stall};
  }});
  EXPECT_THROW(ask(), Stopped);
  EXPECT_GT(budget->spent().estimated_usd, 0.64);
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
  clear_provider_variables();
  serve({.models = {"local.gguf"}, .loading_lookups = 3});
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

TEST_F(OneProtocol, AServerThatRefusesTheCacheIsStillAskedForItsCounts) {
  for (const char* complaint : {"Unknown field prompt_cache_options", "No"}) {
    const ReplyServer server({.fallback = [&](const RecordedRequest& request) -> ScriptStep {
      if (request.body.find("prompt_cache") == std::string::npos) return {"fine"};
      return {.raw = RawResponse{400, complaint}};
    }});
    const ProviderOptions options{.base_url = server.url(),
                                  .patience = {.retry_unit = Seconds(1e-4)}};
    EXPECT_EQ(make_provider(options)->ask({"system", "user"}, {}).text, "fine");
    EXPECT_THAT(server.prompts().back().body, HasSubstr("include_usage")) << complaint;
  }
}

TEST_F(OneProtocol, ThinkingThatIsCountedApartIsNotTrustedToKeepToALowerCap) {
  ReplyServer server;
  for (const int thinking : {500, 57'000}) {
    server.add_raw(
        {200,
         fmt::format(R"({{"choices":[{{"message":{{"content":"a"}},"finish_reason":"stop"}}],)"
                     R"("usage":{{"prompt_tokens":9,"completion_tokens":500,"total_tokens":{}}}}})",
                     509 + thinking)});
  }
  const auto provider = make_provider({.base_url = server.url(), .prices = Prices{.output = 10}});
  Budget budget(1.0);
  provider->charge_to(&budget);
  for (const auto kind : {Reply::Kind::complete, Reply::Kind::complete, Reply::Kind::over_budget})
    EXPECT_EQ(provider->ask({"system", "user"}, {}).kind, kind);
}

TEST_F(OneProtocol, OpenRouterReportsItsOwnCost) {
  ReplyServer server({.key = kKey, .models = {"vendor/model"}});
  server.add_raw({200, R"(data: {"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}],)"
                       R"("usage":{"prompt_tokens":9,"completion_tokens":1,"cost":0.25}})"});
  set("OPENROUTER_API_KEY", kKey);
  set("OPENROUTER_BASE_URL", server.url());
  ProviderOptions options{
      .name = "openai", .model = "vendor/model:nitro", .base_url = server.url()};
  const auto verified = make_provider(options);
  verified->verify();
  EXPECT_EQ(server.requests().at(0).path, "/v1/key");
  // Of its published prices, only the one above the dearest listed counts.
  EXPECT_THAT(verified->describe(), HasSubstr("--price 10,1,20,180 "));
  options.model = "vendor/model";
  const auto provider = make_provider(options);
  EXPECT_TRUE(provider->knows_cost());
  EXPECT_EQ(provider->ask({"system", "user"}, {}).cost_usd, 0.25);
}

}  // namespace
}  // namespace autokernel::model
