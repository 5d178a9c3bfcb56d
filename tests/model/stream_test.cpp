#include <random>

#include "autokernel/model/backoff.hpp"
#include "autokernel/model/reply_reader.hpp"
#include "autokernel/support/text.hpp"
#include "model_test.hpp"
#include "responses.hpp"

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
    if (!reader.feed(piece)) break;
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
        event_stream(is_anthropic ? Dialect::anthropic : Dialect::openai, {text}, "m", true);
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
    EXPECT_EQ(outcome.tokens.value().input, ReplyServer::kInputTokens);
    EXPECT_EQ(outcome.tokens.value().output, ReplyServer::kOutputTokens);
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
  EXPECT_EQ(chat.tokens.value().output, 1'000'000'000);

  const Outcome messages = read_events(
      kAnthropicMessages,
      {R"({"type":"novel"})", R"({"type":"content_block_delta","delta":{"type":"x","text":"no"}})",
       R"({"type":"content_block_start","content_block":{"type":"text","text":"yes"}})",
       R"({"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{}})"});
  EXPECT_EQ(messages.text, "yes");
  EXPECT_FALSE(messages.tokens);
}

TEST(ReplyReader, OnlyANormalStopReasonCompletesAReply) {
  const std::vector<std::pair<std::string, Ending>> endings{
      {finish_chunk("stop"), Ending::complete},
      {finish_chunk("length"), Ending::cut_off},
      {finish_chunk("model_context_window_exceeded"), Ending::cut_off},
      {finish_chunk("content_filter"), Ending::refused},
      {finish_chunk("refusal"), Ending::refused},
      {finish_chunk("tool_calls"), Ending::rejected},
      {finish_chunk("abort"), Ending::broken},
      {R"({"choices":[]})", Ending::broken},
      {R"({"choices":[{"del)", Ending::broken},
      {R"({"error":{"code":502},"choices":[{"finish_reason":"stop"}]})", Ending::broken},
      {R"({"error":{"code":"insufficient_quota"}})", Ending::no_credit},
      {R"({"object":"error","message":"maximum context length is 8"})", Ending::prompt_too_long}};
  for (const auto& [last, ending] : endings) {
    EXPECT_EQ(read_events(kOpenAiChat, {kHello, last, "[DONE]"}).ending, ending) << last;
  }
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
    while (reader.feed(piece)) ASSERT_LT(++pieces, 10);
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
      {400, R"("param":"reasoning_effort")", Ending::bad_setting},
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
  EXPECT_EQ(classify_response({500, {{"x-should-retry", "false"}}}).ending, Ending::rejected);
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

TEST(Backoff, OutlastsHoursWithoutHammering) {
  for (const auto asked : {std::optional<Seconds>(), std::optional(Seconds(0))}) {
    Backoff backoff(Patience().outage);
    Seconds total{0};
    int tries = 0;
    while (const auto wait = backoff.wait_after({Ending::unavailable, "", asked})) {
      EXPECT_LE(wait->count(), 120);
      total += *wait;
      ASSERT_LT(++tries, 500);
    }
    EXPECT_GE(total.count(), 12 * 3600 - 1);
  }
}

TEST(Backoff, AsksAgainWithinTheHourWhateverTheServerSays) {
  EXPECT_EQ(Backoff(Seconds(1)).wait_after({Ending::unavailable, "", Seconds(1e30)}),
            Seconds(3600));
}

}  // namespace
}  // namespace autokernel::model
