// Requests over HTTP: their faults, retries and stops, and the check before a night.
#include <future>
#include <set>

#include "http_test.hpp"

namespace autokernel::model {
namespace {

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

}  // namespace
}  // namespace autokernel::model
