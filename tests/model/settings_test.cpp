// Hosted addresses appear here only as strings: nothing in this file sends a request.

#include "autokernel/model/listings.hpp"
#include "model_test.hpp"
#include "src/model/protocol.hpp"
#include "src/model/tariff.hpp"

namespace autokernel::model {
namespace {

using ::testing::ElementsAre;
using Settings = ModelTest;

std::string options_error(const ProviderOptions& options) {
  return error_of([&] { make_provider(options); });
}

std::string body_of(const Protocol& protocol, const RequestSettings& settings, Service service) {
  // With its keys in order.
  return nlohmann::json::parse(protocol.request_body({"S", "U"}, settings, service)).dump();
}

TEST_F(Settings, AKeyChoosesTheProvider) {
  set("ANTHROPIC_API_KEY", " \n");
  EXPECT_FALSE(provider_with_key());
  set("OPENROUTER_API_KEY", kKey);
  EXPECT_EQ(provider_with_key(), "openai");
  set("ANTHROPIC_AUTH_TOKEN", kKey);
  EXPECT_EQ(provider_with_key(), "anthropic");
}

TEST_F(Settings, EachKeyGoesToItsOwnAddress) {
  set("ANTHROPIC_API_KEY", "a");
  set("ANTHROPIC_AUTH_TOKEN", "t");
  set("OPENAI_API_KEY", "o");
  set("OPENROUTER_API_KEY", "r");
  set("OPENAI_ORG_ID", "org");
  const Endpoint anthropic = anthropic_endpoint({});
  EXPECT_EQ(anthropic.base_url, "https://api.anthropic.com/v1");
  EXPECT_THAT(anthropic.headers, ElementsAre("anthropic-version: 2023-06-01", "x-api-key: a"));
  const Endpoint openai = openai_endpoint({});
  EXPECT_EQ(openai.base_url, "https://api.openai.com/v1");
  EXPECT_THAT(openai.headers, ElementsAre("authorization: Bearer o", "openai-organization: org"));
  for (const Endpoint& router : {openai_endpoint({.model = "vendor/model"}),
                                 openai_endpoint({.base_url = "https://OpenRouter.ai"})}) {
    EXPECT_EQ(router.base_url, "https://openrouter.ai/api/v1");
    EXPECT_THAT(router.headers, ElementsAre("authorization: Bearer r"));
  }
  EXPECT_THAT(
      openai_endpoint({.name = "openai", .base_url = "https://openrouter.ai.example/v1"}).headers,
      ElementsAre("authorization: Bearer o"));
  EXPECT_THAT(options_error({.name = "openai", .base_url = anthropic.base_url}),
              HasSubstr("--provider anthropic"));
  EXPECT_THAT(options_error({.name = "anthropic", .base_url = openai.base_url}),
              HasSubstr("--provider openai"));
}

TEST_F(Settings, AnAddressAloneGetsNoKeyButItsVendors) {
  set("ANTHROPIC_API_KEY", "a");
  set("OPENAI_API_KEY", "o");
  set("OPENROUTER_API_KEY", "r");
  set("ANTHROPIC_BASE_URL", "https://gateway.example/");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"https://other.example", "no key"},
      {"http://localhost:1/v1/messages", "no key"},
      {"https://api.anthropic.com.example", "no key"},
      {"https://api.anthropic.com", "ANTHROPIC_API_KEY"},
      {"https://gateway.example/v1", "ANTHROPIC_API_KEY"},
      {"https://api.openai.com", "OPENAI_API_KEY"},
      {"https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"}};
  for (const auto& [url, key] : cases) {
    EXPECT_THAT(make_provider({.base_url = url})->describe(), HasSubstr(key)) << url;
  }
}

TEST_F(Settings, AKeyLeavesTheMachineInTheClearOnlyOnRequest) {
  EXPECT_EQ(options_error({.name = "openai", .base_url = "http://lan.example"}), "no error");
  set("OPENAI_API_KEY", kKey);
  for (const char* url :
       {"http://lan.example", "HTTP://api.openai.com", "http://127.0.0.1.example"}) {
    EXPECT_THAT(options_error({.name = "openai", .base_url = url}),
                HasSubstr("--allow-plain-http"));
    EXPECT_TRUE(
        openai_endpoint({.name = "openai", .base_url = url, .allows_plain_http = true}).has_key);
  }
  for (const char* url : {"http://localhost:1", "http://127.0.0.2", "http://[::1]"}) {
    EXPECT_TRUE(openai_endpoint({.name = "openai", .base_url = url}).has_key);
  }
  set("OPENAI_BASE_URL", "http://lan.example");
  EXPECT_THAT(options_error({}), HasSubstr("OPENAI_BASE_URL"));
}

TEST_F(Settings, AWorkspaceGoesWithAnthropicsKey) {
  set("ANTHROPIC_API_KEY", "a");
  set("ANTHROPIC_WORKSPACE_ID", "w");
  EXPECT_EQ(anthropic_endpoint({}).headers.back(), "anthropic-workspace-id: w");
}

TEST_F(Settings, NoKeyStandsInForAnother) {
  set("OPENROUTER_API_KEY", kKey);
  EXPECT_EQ(openai_endpoint({}).service, Service::openrouter);
  EXPECT_THAT(options_error({.name = "anthropic"}), HasSubstr("ANTHROPIC_API_KEY is not set"));
  set("OPENAI_BASE_URL", "https://api.openai.com/v1");
  EXPECT_THAT(options_error({}), HasSubstr("OPENAI_API_KEY is not set"));

  clear_provider_variables();
  set("OPENAI_API_KEY", kKey);
  const ProviderOptions router{.base_url = "https://openrouter.ai/api/v1"};
  EXPECT_THAT(options_error(router), HasSubstr("OPENROUTER_API_KEY is not set"));
  set("OPENAI_API_KEY", "sk-or-1");
  EXPECT_TRUE(openai_endpoint(router).has_key);
  EXPECT_THAT(options_error({}), HasSubstr("Move it"));
}

TEST_F(Settings, BaseUrlsAreCompletedOnlyWhereThatIsUnambiguous) {
  set("OPENAI_API_BASE", "http://localhost:1");
  EXPECT_EQ(openai_endpoint({}).base_url, "http://localhost:1/v1");
  EXPECT_EQ(openai_endpoint({.base_url = " http://[::1]:2/v1/chat/completions/ "}).base_url,
            "http://[::1]:2/v1");
  EXPECT_EQ(openai_endpoint({.base_url = "https://a.example/v1beta/openai/"}).base_url,
            "https://a.example/v1beta/openai");
  EXPECT_EQ(anthropic_endpoint({.base_url = "https://a.example/anthropic/"}).base_url,
            "https://a.example/anthropic/v1");
}

TEST_F(Settings, AMalformedAddressOrKeyIsNamedAndNotShown) {
  for (const char* url : {"secret:8080", "file:///secret", "http://", "http://me:secret@a.example",
                          "http://a.example/?key=secret", "secret"}) {
    set("OPENAI_BASE_URL", url);
    EXPECT_THAT(options_error({.name = "openai"}),
                AllOf(HasSubstr("OPENAI_BASE_URL"), Not(HasSubstr("secret"))));
  }
  set("ANTHROPIC_API_KEY", "secret\r\nx: y");
  EXPECT_THAT(options_error({}), AllOf(HasSubstr("line break"), Not(HasSubstr("secret"))));
}

TEST_F(Settings, OptionsMustBeCompleteAndBelongTogether) {
  EXPECT_THAT(options_error({}), HasSubstr("ANTHROPIC_API_KEY"));
  EXPECT_THAT(options_error({.name = "claude"}), HasSubstr("Use anthropic"));
  EXPECT_THAT(options_error({.name = "command"}), HasSubstr("--command"));
  EXPECT_THAT(options_error({.name = "files"}), HasSubstr("--replies"));
  EXPECT_THAT(options_error({.name = "openai", .replies = "x"}), HasSubstr("--replies does not"));
  EXPECT_THAT(options_error({.effort = "low", .command = "x"}), HasSubstr("--effort does not"));
  EXPECT_THAT(options_error({.name = "anthropic", .effort = "none"}), HasSubstr("Use low"));
  EXPECT_THAT(options_error({.name = "openai", .max_output_tokens = 0}), HasSubstr("positive"));
}

TEST(RequestBody, AnthropicsCachesTheSystemPart) {
  EXPECT_EQ(body_of(kAnthropicMessages, {"m"}, Service::anthropic),
            R"({"max_tokens":64000,"messages":[{"content":"U","role":"user"}],"model":"m",)"
            R"("stream":true,"system":[{"cache_control":{"ttl":"1h","type":"ephemeral"},)"
            R"("text":"S","type":"text"}]})");
  EXPECT_THAT(body_of(kAnthropicMessages, {"claude-opus-4-8", "high"}, Service::anthropic),
              AllOf(HasSubstr(R"("thinking":{"type":"adaptive"})"),
                    HasSubstr(R"("output_config":{"effort":"high"})")));
}

TEST(RequestBody, ChatSendsEachServerOnlyWhatItTakes) {
  EXPECT_EQ(body_of(kOpenAiChat, {"m", "", 9}, Service::other),
            R"({"max_tokens":9,"messages":[{"content":"S","role":"system"},)"
            R"({"content":"U","role":"user"}],"model":"m","stream":true,)"
            R"("stream_options":{"include_usage":true}})");
  EXPECT_THAT(body_of(kOpenAiChat, {"m", "low", 9, true}, Service::openai),
              AllOf(HasSubstr(R"("max_completion_tokens":9)"), HasSubstr("prompt_cache_key"),
                    HasSubstr(R"("reasoning_effort":"low")")));
  EXPECT_THAT(body_of(kOpenAiChat, {"gpt-6.2-sol", "", 9}, Service::other),
              HasSubstr("prompt_cache_breakpoint"));
  EXPECT_THAT(body_of(kOpenAiChat, {"anthropic/m"}, Service::openrouter),
              AllOf(HasSubstr(R"("content":[{"cache_control")"), HasSubstr("session_id")));
}

TEST(Prices, OnlyAListedModelOrItsSnapshotHasOne) {
  EXPECT_EQ(list_prices("claude-opus-5").value().input, 5);
  EXPECT_EQ(list_prices("claude-haiku-4-5-20251001").value().input, 1);
  for (const char* model : {"", "claude-opus-5-7", "gpt-5.5-pro", "claude-opus-5-20"}) {
    EXPECT_FALSE(list_prices(model)) << model;
  }
}

TEST(Prices, ALongPromptCostsMore) {
  EXPECT_EQ(list_prices("gpt-6.2-sol", 272'000).value().input, 2);
  EXPECT_EQ(list_prices("gpt-6.2-sol", 272'001).value().input, 4);
  EXPECT_EQ(list_prices("gpt-6.2-sol", 272'001).value().output, 15);
}

TEST(Prices, TheFlagTakesExactlyFourNumbers) {
  EXPECT_DOUBLE_EQ(cost_usd({1'000'000, 100'000, 10'000, 1000}, parse_prices("1, 2,3.0,4")), 1.234);
  for (const char* text :
       {"", "1,2,3", "1,2,3,4,", "1,2,3,-4", "1,2,3,nan", "$1,2,3,4", "1,,3,4"}) {
    EXPECT_THAT(error_of([&] { parse_prices(text); }), HasSubstr("IN,CACHE_READ")) << text;
  }
}

}  // namespace
}  // namespace autokernel::model
