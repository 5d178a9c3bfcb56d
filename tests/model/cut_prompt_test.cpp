// Servers that drop part of a prompt without saying so.
#include "http_test.hpp"
#include "src/model/cut_watch.hpp"

namespace autokernel::model {
namespace {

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

}  // namespace
}  // namespace autokernel::model
