#include <random>

#include "autokernel/support/text.hpp"
#include "model_test.hpp"
#include "responses.hpp"
#include "src/model/pacer.hpp"
#include "src/model/reply_reader.hpp"
#include "src/model/tariff.hpp"

namespace autokernel::model {
namespace {

constexpr int kSeeds = 40;

std::vector<std::string_view> random_pieces(std::string_view bytes, std::mt19937& random) {
  std::vector<std::string_view> pieces;
  for (const std::size_t longest = 1 + random() % 40; !bytes.empty();) {
    pieces.push_back(bytes.substr(0, 1 + random() % longest));
    bytes.remove_prefix(pieces.back().size());
  }
  return pieces;
}

std::vector<SseEvent> events_of(const std::vector<std::string_view>& pieces) {
  SseParser parser;
  std::vector<SseEvent> events;
  for (const std::string_view piece : pieces) {
    for (const SseEvent& event : parser.feed(piece)) events.push_back(event);
  }
  for (const SseEvent& event : parser.finish()) events.push_back(event);
  return events;
}

Outcome read_pieces(const Protocol& protocol, const std::vector<std::string_view>& pieces) {
  ReplyReader reader(protocol);
  for (const std::string_view piece : pieces) {
    if (reader.feed(piece) == Flow::done) break;
  }
  return reader.finish("");
}

Outcome read_events(const Protocol& protocol, const std::vector<std::string>& events) {
  std::string bytes;
  for (const std::string& data : events) bytes += "data: " + data + "\n\n";
  return read_pieces(protocol, {bytes});
}

std::string random_text(std::mt19937& random, const std::vector<std::string>& words) {
  std::string text;
  for (std::size_t count = 1 + random() % 60; count > 0; --count) {
    text += words[random() % words.size()];
  }
  return text;
}

struct Sample {
  explicit Sample(int seed) : random(seed), is_anthropic(seed % 2 == 0) {
    text = random_text(random, {"x", " ", "\n", "\r\n", "\n\n", "data: ", "[DONE]", "\"", "\\", "é",
                                "→", "🚀", "{\"error\":{}}"});
    const EventStream stream =
        event_stream(is_anthropic ? Dialect::anthropic : Dialect::openai, {text}, {});
    bytes = stream.opening + stream.ping;
    for (const std::string& event : stream.events) bytes += event;
    bytes = replace_all(bytes, "\n", std::array{"\n", "\r\n", "\r"}[seed % 3]);
  }

  Outcome read(std::string_view received) {
    return read_pieces(is_anthropic ? kAnthropicMessages : kOpenAiChat,
                       random_pieces(received, random));
  }

  std::mt19937 random;
  bool is_anthropic;
  std::string text;
  std::string bytes;
};

constexpr const char* kHello = R"({"choices":[{"delta":{"content":"hello"}}]})";

std::string finish_chunk(const std::string& reason) {
  return R"({"choices":[{"delta":{},"finish_reason":")" + reason + R"("}]})";
}

TEST(Sse, ReadsFieldsCommentsAndEveryLineEnd) {
  const std::vector<SseEvent> expected{{"a", "1\n 2"}, {"", ""}, {"error", "x"}, {"", "last"}};
  EXPECT_EQ(events_of({"\xEF\xBB\xBF"
                       "event: a\r\ndata:1\rdata:  2\nid: 7\n\n: comment\n\nevent: unused\n\n"
                       "data\r\rerror: x\n\ndata: last"}),
            expected);
}

TEST(Sse, AnySplitOfAnyBytesGivesTheSameEvents) {
  for (int seed = 0; seed < 10 * kSeeds; ++seed) {
    std::mt19937 random(seed);
    const std::string bytes = random_text(
        random, {"data:", "event:", "error:", ":", " ", "\r", "\n", "\n", "é", "\xEF\xBB\xBF"});
    EXPECT_EQ(events_of(random_pieces(bytes, random)), events_of({bytes})) << "seed " << seed;
  }
}

TEST(ReplyReader, AnySplitGivesTheTextAndTheCounts) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    Sample sample(seed);
    const Outcome outcome = sample.read(sample.bytes);
    EXPECT_EQ(outcome.ending, Ending::complete);
    EXPECT_EQ(outcome.text, sample.text);
    EXPECT_EQ(outcome.metering.tokens.value().input, 1000);
    EXPECT_EQ(outcome.metering.tokens.value().output, 500);
  }
}

TEST(ReplyReader, AStreamCutAnywhereNeverGivesPartOfAReply) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    Sample sample(seed);
    for (int cut = 0; cut < 10; ++cut) {
      const Outcome outcome =
          sample.read(sample.bytes.substr(0, sample.random() % sample.bytes.size()));
      const bool is_whole = outcome.ending == Ending::complete && outcome.text == sample.text;
      EXPECT_TRUE(is_whole || (outcome.ending == Ending::broken && outcome.text.empty())) << seed;
      // The whole reply takes 500 tokens, and the server may have billed them all.
      const Tariff tariff{"m", Prices{.output = 1e6}};
      if (outcome.detail.find("not an event stream") != std::string::npos) continue;
      EXPECT_GE(tariff.charge(outcome.metering, 100, 600).usd, 500) << seed;
    }
  }
}

TEST(ReplyReader, DamagedBytesNeverThrow) {
  for (int seed = 0; seed < 5 * kSeeds; ++seed) {
    Sample sample(seed);
    sample.bytes[sample.random() % sample.bytes.size()] = static_cast<char>(sample.random());
    const Outcome outcome = sample.read(sample.bytes);
    EXPECT_EQ(outcome.text, valid_utf8(outcome.text)) << seed;
  }
}

TEST(ReplyReader, PassesOverWhatItDoesNotKnow) {
  const Outcome chat = read_events(
      kOpenAiChat, {"ping", "[1]", R"({"choices":7,"usage":"x","error":null})",
                    R"({"choices":[{"delta":{"content":5,"reasoning":"no"}}]})", kHello,
                    R"({"choices":[{"delta":{"content":[{"type":"text","text":"!"}]}}]})",
                    finish_chunk("stop"), R"({"usage":{"completion_tokens":1e300}})"});
  EXPECT_EQ(chat.text, "hello!");
  EXPECT_FALSE(chat.metering.tokens);

  const Outcome messages = read_events(
      kAnthropicMessages,
      {R"({"type":"novel"})", R"({"type":"content_block_delta","delta":{"type":"x","text":"no"}})",
       R"({"type":"content_block_start","content_block":{"type":"text","text":"yes"}})",
       R"({"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{}})"});
  EXPECT_EQ(messages.text, "yes");
  EXPECT_FALSE(messages.metering.tokens);
}

TEST(ReplyReader, OnlyANormalStopReasonCompletesAReply) {
  const std::vector<std::pair<std::string, Ending>> endings{
      {finish_chunk("stop"), Ending::complete},
      {finish_chunk("length"), Ending::cut_off},
      {finish_chunk("model_context_window_exceeded"), Ending::cut_off},
      {finish_chunk("content_filter"), Ending::refused},
      {finish_chunk("refusal"), Ending::refused},
      {finish_chunk("tool_calls"), Ending::broken},
      {finish_chunk("insufficient_system_resource"), Ending::broken},
      {R"({"choices":[{"finish_reason":"stop","native_finish_reason":"network_error"}]})",
       Ending::broken},
      {finish_chunk("abort"), Ending::broken},
      {R"({"choices":[]})", Ending::broken},
      {R"({"choices":[{"del)", Ending::broken},
      {R"({"error":{"code":502},"choices":[{"finish_reason":"stop"}]})", Ending::unavailable},
      {R"({"error":{"code":"insufficient_quota"}})", Ending::no_credit},
      {R"({"object":"error","message":"maximum context length is 8"})", Ending::prompt_too_long}};
  for (const auto& [last, ending] : endings) {
    EXPECT_EQ(read_events(kOpenAiChat, {kHello, last, "[DONE]"}).ending, ending) << last;
  }
}

TEST(ReplyReader, AnEmptyReplyIsNone) {
  EXPECT_EQ(read_events(kOpenAiChat, {finish_chunk("stop")}).ending, Ending::rejected);
}

TEST(ReplyReader, ThinkingNeverJoinsTheText) {
  for (
      const std::string delta :
      {R"({"reasoning":"no"})", R"({"content":"no","channel":"analysis"})",
       R"({"content":"no","extra_content":{"google":{"thought":true}}})",
       R"({"content":[{"type":"thinking","text":"no"},{"type":"text","text":"no","thought":true}]})"}) {
    const std::string chunk = R"({"choices":[{"delta":)" + delta + "}]}";
    EXPECT_EQ(read_events(kOpenAiChat, {chunk, kHello, finish_chunk("stop")}).text, "hello");
  }
  EXPECT_EQ(
      read_events(kAnthropicMessages,
                  {R"({"type":"content_block_start","content_block":{"type":"thinking"}})",
                   R"({"type":"content_block_delta","delta":{"type":"text_delta","text":"no"}})",
                   R"({"type":"content_block_start","content_block":{"type":"text","text":"yes"}})",
                   R"({"type":"message_delta","delta":{"stop_reason":"end_turn"}})"})
          .text,
      "yes");
}

TEST(Charge, IsNeverLessThanOddUsageMayHide) {
  // The server bills 10,000 tokens at $2 and 58,000 at $10 a million: $0.60.
  const std::vector<std::pair<std::string, bool>> usages{
      {R"("prompt_tokens":10000,"completion_tokens":58000)", false},
      {R"("prompt_tokens":10000,"completion_tokens":58000,"cost":0)", false},
      {R"("prompt_tokens":10000,"completion_tokens":1000,"total_tokens":68000)", false},
      {R"("prompt_tokens":10000,"completion_tokens":1000,"completion_tokens_details":{"reasoning_tokens":57000})",
       false},
      {R"("prompt_tokens":10000,"completion_tokens":58000,"total_tokens":68000,"completion_tokens_details":{"reasoning_tokens":57000})",
       false},
      {"", true},
      {R"("prompt_tokens":10000)", true},
      {R"("completion_tokens":58000)", true},
      {R"("prompt_tokens":1000,"completion_tokens":58000)", true},
      {R"("prompt_tokens":0,"completion_tokens":0,"total_tokens":0)", true},
      {R"("prompt_tokens":10000,"completion_tokens":-1)", true},
      {R"("prompt_tokens":"10000","completion_tokens":1e18)", true}};
  const Tariff tariff{"gpt-6.2-sol"};
  for (const auto& [usage, is_estimate] : usages) {
    const Outcome outcome =
        read_events(kOpenAiChat, {kHello, finish_chunk("stop"), R"({"usage":{)" + usage + "}}"});
    const Charge charge = tariff.charge(outcome.metering, 40'000, 64'000);
    EXPECT_EQ(charge.is_estimate, is_estimate) << usage;
    EXPECT_GE(charge.usd, 0.6 - 1e-9) << usage;
    EXPECT_LE(charge.usd, (is_estimate ? tariff.ceiling_usd(40'000, 64'000) : 0.6) + 1e-9) << usage;
  }
}

TEST(Charge, AnUnlistedModelCostsWhatIsReportedOrElseTheMost) {
  const auto usd = [](const std::string& more, const std::string& model = "vendor/model") {
    const std::string usage =
        R"({"usage":{"prompt_tokens":10000,"completion_tokens":58000)" + more + "}}";
    const Outcome outcome = read_events(kOpenAiChat, {kHello, finish_chunk("stop"), usage});
    return Tariff{model, {}, true}.charge(outcome.metering, 40'000, 64'000).usd.value();
  };
  EXPECT_DOUBLE_EQ(usd(""), 3);
  EXPECT_DOUBLE_EQ(usd(R"(,"cost":0)"), 3);
  EXPECT_DOUBLE_EQ(usd(R"(,"cost":1e-7)"), 3);
  EXPECT_DOUBLE_EQ(usd(R"(,"cost":0)", "vendor/model:free"), 0);
  EXPECT_DOUBLE_EQ(usd(R"(,"cost":0.03,"is_byok":true)"), 3);
  EXPECT_DOUBLE_EQ(
      usd(R"(,"cost":0,"is_byok":true,"cost_details":{"upstream_inference_cost":0.6})"), 0.6);
  EXPECT_DOUBLE_EQ(usd(R"(,"cost":0.6,"cost_details":{"upstream_inference_cost":0.6})"), 0.6);
}

TEST(Charge, IsAReportedCostAboveTheGivenPriceUnlessThatIsFree) {
  const Metering metering{TokenCounts{.input = 10'000, .output = 1000}, 0.5, true, true};
  const auto usd = [&](double price) {
    return Tariff{"m", Prices{.output = price}}.charge(metering, 40'000, 64'000).usd.value();
  };
  EXPECT_DOUBLE_EQ(usd(10), 0.5);
  EXPECT_DOUBLE_EQ(usd(1000), 1);
  EXPECT_DOUBLE_EQ(usd(0), 0);
}

TEST(Charge, CoversACacheThatAGatewayCountsInAnthropicsWords) {
  const auto usd = [](const std::string& counts) {
    const std::string usage = R"({"usage":{"completion_tokens":100,)" + counts + "}}";
    const Outcome outcome = read_events(kOpenAiChat, {kHello, finish_chunk("stop"), usage});
    return Tariff{"claude-opus-5-6"}.charge(outcome.metering, 40'000, 64'000).usd.value();
  };
  EXPECT_DOUBLE_EQ(usd(R"("prompt_tokens":10000,"cache_creation_input_tokens":9000)"), 0.078);
  EXPECT_DOUBLE_EQ(usd(R"("prompt_tokens":1000,"cache_read_input_tokens":9000)"), 0.0078);
}

TEST(Charge, CoversThinkingThatWasShownAndNotCounted) {
  const std::string thinking =
      R"({"choices":[{"delta":{"reasoning":")" + std::string(20'000, 'x') + R"("}}]})";
  for (const auto& [counted, charged] : std::map<int, int>{{2000, 8000}, {5000, 5000}}) {
    const std::string usage = fmt::format(R"({{"usage":{{"completion_tokens":{}}}}})", counted);
    const Outcome outcome =
        read_events(kOpenAiChat, {thinking, kHello, finish_chunk("stop"), usage});
    EXPECT_EQ((Tariff{"m", Prices{.output = 1e6}}.charge(outcome.metering, 0, 8000).usd), charged);
  }
}

TEST(Charge, CoversEveryAttemptOfAFallback) {
  const Outcome outcome = read_events(
      kAnthropicMessages, {R"({"type":"message_delta","usage":{"output_tokens":10,)"
                           R"("iterations":[{"output_tokens":700},{"output_tokens":10}]}})"});
  EXPECT_EQ(outcome.metering.tokens.value().output, 710);
}

TEST(ReplyReader, AnErrorBeforeAnyOutputIsAnOutage) {
  EXPECT_EQ(
      read_events(kAnthropicMessages, {R"({"type":"message_start"})",
                                       R"({"type":"error","error":{"type":"overloaded_error"}})"})
          .ending,
      Ending::unavailable);
}

TEST(ReplyReader, ReadsABodyThatIsNotAStream) {
  EXPECT_EQ(read_pieces(kOpenAiChat, {R"({"choices":[{"message":{"content":"hi"},)", "\n",
                                      R"("finish_reason":"stop"}]})"})
                .text,
            "hi");
  EXPECT_EQ(read_pieces(kAnthropicMessages, {R"({"type":"message","stop_reason":"end_turn",
                                                "content":[{"type":"text","text":"hi"}]})"})
                .text,
            "hi");
  EXPECT_EQ(read_pieces(kOpenAiChat, {R"({"error":{"code":402}})"}).ending, Ending::no_credit);
  EXPECT_THAT(read_pieces(kOpenAiChat, {"<html>Log in"}).detail, HasSubstr("Log in"));
}

TEST(ReplyReader, LimitsTheSizeOfALineAndOfAReply) {
  const std::string filler(1 << 20, 'x');
  for (const std::string& piece :
       {filler, "data: " + replace_all(kHello, "hello", filler) + "\n\n"}) {
    ReplyReader reader(kOpenAiChat);
    int pieces = 0;
    while (reader.feed(piece) != Flow::done) ASSERT_LT(++pieces, 10);
    const Outcome outcome = reader.finish("");
    EXPECT_EQ(outcome.ending, Ending::cut_off);
    EXPECT_LE(outcome.text.size(), kReplyLimitBytes);
  }
}

TEST(ReplyReader, DeepNestingDoesNotOverflowTheStack) {
  const std::string nest = std::string(200'000, '[') + std::string(200'000, ']');
  EXPECT_EQ(read_events(kOpenAiChat, {R"({"error":{"message":)" + nest + "}}"}).ending,
            Ending::unavailable);
}

TEST(Classify, TellsEachProvidersErrorsApart) {
  const std::vector<std::tuple<int, std::string, Ending>> errors{
      {400, R"("message":"You have reached your specified API usage limits")", Ending::no_credit},
      {429, R"("details":{"error_code":"enforced_spend_limit_reached"})", Ending::no_credit},
      {403, R"("type":"billing_error")", Ending::no_credit},
      {429, R"("code":"credit_balance_exhausted")", Ending::no_credit},
      {429, R"("code":"project_spend_limit_exceeded")", Ending::no_credit},
      {429, R"("code":"organization_usage_limit_exceeded")", Ending::no_credit},
      {402, R"("metadata":{"limit_source":"openrouter_in_flight_budget"})", Ending::no_credit},
      {402, R"("message":"Billing is temporarily down")", Ending::forbidden},
      {401, R"("message":"User not found.")", Ending::forbidden},
      {401, R"("type":"authentication_error","message":"Service unavailable")", Ending::forbidden},
      {401, R"("message":"The token has expired")", Ending::bad_key},
      {401, R"("code":"invalid_api_key")", Ending::bad_key},
      {500, R"("type":"exceed_context_size_error")", Ending::prompt_too_long},
      {400, R"("message":"Your input exceeds the context window")", Ending::prompt_too_long},
      {400, R"("metadata":{"error_type":"context_length_exceeded"})", Ending::prompt_too_long},
      {429, R"("message":"Request too large for m on tokens per min")", Ending::prompt_too_long},
      {413, "", Ending::prompt_too_long},
      {400, R"("code":"cyber_policy")", Ending::refused},
      {403, R"("message":"Your input was flagged")", Ending::refused},
      {403, R"("type":"permission_error")", Ending::forbidden},
      {400, R"("message":"This model requires 30-day data retention")", Ending::forbidden},
      {400, R"("message":"a/b is not a valid model ID")", Ending::not_found},
      {429, R"("code":"1113","message":"Insufficient balance on this account.")",
       Ending::no_credit},
      {403, R"("message":"Your team has used all available credits")", Ending::no_credit},
      {400, R"("message":"Budget has been exceeded! Current cost: 5")", Ending::no_credit},
      {429,
       R"("message":"You exceeded your current quota, please check your plan and billing details")",
       Ending::unavailable},
      {429, R"("message":"Rate limit exceeded. Add 10 credits")", Ending::unavailable},
      {503, R"("message":"retry budget exhausted at the load balancer")", Ending::unavailable},
      {400, R"("message":"API key not valid. Please pass a valid API key.")", Ending::bad_key},
      {403, R"("message":"This key has been revoked")", Ending::bad_key},
      {400, R"("message":"invalid key 'x' in the body")", Ending::rejected},
      {400,
       R"("message":"The input (7000 tokens) is longer than the model's context length (6000 tokens).")",
       Ending::prompt_too_long},
      {400, R"("message":"The input token count exceeds the maximum allowed")",
       Ending::prompt_too_long},
      {422, R"("message":"Too many tokens in the request")", Ending::prompt_too_long},
      {400, R"("message":"context deadline exceeded")", Ending::rejected},
      {400, R"("message":"max_tokens is too large")", Ending::rejected},
      {429, R"("message":"Too many tokens, please wait")", Ending::unavailable},
      {400, R"("message":"Failed to parse the call: // the register budget is exceeded")",
       Ending::rejected},
      {500, R"("message":"error parsing tool call: raw='int context_length;'")",
       Ending::unavailable},
      {400, R"("message":"[{'msg': 'Field required', 'input': 'Too many tokens spend enough'}]")",
       Ending::rejected},
      {422, "", Ending::rejected},
      {408, "", Ending::unavailable},
      {409, "", Ending::unavailable},
      {524, "", Ending::unavailable}};
  for (const auto& [status, fields, ending] : errors) {
    EXPECT_EQ(classify_response({status, {}, R"({"error":{)" + fields + "}}"}).ending, ending)
        << status << " " << fields;
  }
}

TEST(Classify, HeadersOverrideTheStatus) {
  EXPECT_EQ(classify_response({400, {{"x-should-retry", "true"}}}).ending, Ending::unavailable);
  EXPECT_EQ(classify_response({429, {{"retry-after", "5"}}, "Token budget exhausted"}).ending,
            Ending::unavailable);
  EXPECT_EQ(classify_response(
                {402,
                 {{"retry-after", "5"}},
                 R"({"error":{"metadata":{"limit_source":"openrouter_in_flight_budget"}}})"})
                .ending,
            Ending::unavailable);
}

TEST(Classify, FindsTheWaitWhereverItIsGiven) {
  const auto wait = [](const std::map<std::string, std::string>& headers, const char* body = "") {
    return classify_response({429, headers, body}).retry_after.value_or(Seconds(-1)).count();
  };
  EXPECT_EQ(wait({{"retry-after", "9"}, {"retry-after-ms", "250"}}), 0.25);
  EXPECT_EQ(wait({{"retry-after", "1.5"}}, "try again in 9s"), 1.5);
  EXPECT_EQ(wait({{"retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"}}), 0);
  EXPECT_GT(wait({{"retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"}}), 3600);
  EXPECT_EQ(wait({}, "Please try again in 500ms."), 0.5);
  EXPECT_EQ(wait({}, "Please try again in 6m2.5s."), 362.5);
  for (const char* nonsense : {"", "soon", "-3", "nan", "inf"}) {
    EXPECT_EQ(wait({{"retry-after", nonsense}}, "try again in a while"), -1) << nonsense;
  }
}

TEST(Pacer, OutlastsHoursWithoutHammering) {
  for (const auto asked : {std::optional<Seconds>(), std::optional(Seconds(0))}) {
    for (const bool is_billed : {false, true}) {
      Pacer pacer(Seconds(1));
      int tries = 0;
      for (Seconds total{0}; total < Seconds(8 * 3600); ++tries) {
        const Seconds wait = pacer.fail(tries, asked, is_billed);
        EXPECT_LE(wait.count(), is_billed ? 1800 : 120);
        total += wait;
      }
      EXPECT_LT(tries, is_billed ? 35 : 330);
    }
  }
}

TEST(Pacer, TriesInFlightTogetherCountOnce) {
  Pacer pacer(Seconds(1));
  for (int lane = 0; lane < 16; ++lane) EXPECT_LE(pacer.fail(0, {}, true).count(), 0.5);
}

TEST(Pacer, AsksAgainWithinTheHourWhateverTheServerSays) {
  EXPECT_NEAR(Pacer(Seconds(1)).fail(0, Seconds(1e30), false).count(), 3600, 1e-6);
}

}  // namespace
}  // namespace autokernel::model
