// What a request over HTTP is counted as, and how it is kept within the budget.
#include "http_test.hpp"

namespace autokernel::model {
namespace {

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
