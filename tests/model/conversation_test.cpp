#include <random>

#include "autokernel/conversation/plain_text.hpp"
#include "autokernel/support/text.hpp"
#include "model_test.hpp"
#include "responses.hpp"
#include "src/model/protocol.hpp"
#include "src/model/reply_reader.hpp"
#include "test_python.hpp"

namespace autokernel::model {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;

const std::string kEdit = R"({"new_text":"a \"b\"\n→ 🚀 {c}","file":"kernel.cu"})";

auto is_call(const std::string& name, const std::string& arguments) {
  return AllOf(Field(&ToolCall::name, name), Field(&ToolCall::arguments, arguments),
               Field(&ToolCall::id, Not("")));
}

Prompt prompt_with_tools() {
  const std::string schema = R"({"type":"object","properties":{"file":{"type":"string"}}})";
  return {"the rules", "the kernel", {{"edit", "Edits.", schema}, {"bench", "Times.", schema}}};
}

class Calls : public ModelTest, public ::testing::WithParamInterface<std::string> {
 protected:
  Calls() {
    set("ANTHROPIC_API_KEY", kKey);
    set("OPENAI_API_KEY", kKey);
    options.name = GetParam();
    options.base_url = server.url();
    options.patience.retry_unit = Seconds(1e-4);
  }

  Reply ask() {
    const auto provider = make_provider(options);
    provider->charge_to(&*budget);
    return provider->ask(prompt, {});
  }

  /// Has the server take this step, and answers its calls.
  const Turn& take_turn(ScriptStep step) {
    server.add(std::move(step));
    Turn& turn = prompt.turns.emplace_back(ask().turn.value());
    for (ToolCall& call : turn.calls) call.result = "result of " + call.name;
    return turn;
  }

  ReplyServer server{{.key = kKey}};
  Prompt prompt = prompt_with_tools();
  ProviderOptions options;
  std::optional<Budget> budget{std::in_place};
};

INSTANTIATE_TEST_SUITE_P(Each, Calls, ::testing::Values("anthropic", "openai", "responses"),
                         [](const auto& info) { return info.param; });

TEST_P(Calls, ComeWholeAndGoBackWithTheirThinking) {
  const Turn first = take_turn({.text = "First →", .calls = {{"edit", kEdit}, {"bench", ""}}});
  EXPECT_EQ(first.text, "First →");
  EXPECT_THAT(first.calls, ElementsAre(is_call("edit", kEdit), is_call("bench", "{}")));
  take_turn({.calls = {{"bench"}}});
  prompt.turns.back().remark = "Submit now.";
  EXPECT_THAT(take_turn({}).calls, ElementsAre());

  const RecordedRequest last = server.prompts().at(2);
  EXPECT_EQ(last.problem, "");
  EXPECT_THAT(last.tools, ElementsAre("edit", "bench"));
  EXPECT_EQ(last.thoughts, 2);
  EXPECT_THAT(last.answer, AllOf(HasSubstr("result of bench"), HasSubstr("Submit now.")));
  EXPECT_LT(last.body.find("new_text"), last.body.find("kernel.cu")) << "the keys were sorted";
}

TEST_P(Calls, TheServerNoticesAnEditedHistory) {
  take_turn({.calls = {{"bench"}}});
  prompt.user += ", edited";
  EXPECT_EQ(ask().kind, Reply::Kind::rejected);
  EXPECT_EQ(server.prompts().back().problem, "the history has been edited");
}

TEST_P(Calls, TheEndOfTheConversationIsCached) {
  for (int turn = 0; turn < 5; ++turn) take_turn({.calls = {{"bench"}}});
  const Json body = parse_json(server.prompts().back().body);
  EXPECT_FALSE(body.contains("prompt_cache_options"));
  if (GetParam() != "anthropic") {
    EXPECT_THAT(json_text(body), HasSubstr("prompt_cache_breakpoint"));
    return;
  }
  std::vector<std::size_t> marked;
  for (std::size_t index = 0; index < body["messages"].size(); ++index) {
    if (body["messages"][index]["content"].back().contains("cache_control"))
      marked.push_back(index);
  }
  EXPECT_THAT(marked, ElementsAre(6, 8));
}

TEST_P(Calls, AnotherModelGoesOnWithoutTheThinking) {
  take_turn({.text = "a", .calls = {{"edit", kEdit}, {"edit", "{\"broken"}}});
  for (const char* name : {"anthropic", "openai", "responses"}) {
    options.name = name;
    options.model = "another";
    server.add_reply("b");
    EXPECT_EQ(ask().text, "b") << name;
    EXPECT_EQ(server.prompts().back().turns, 1);
    EXPECT_EQ(server.prompts().back().thoughts, 0);
  }
}

TEST_P(Calls, BrokenArgumentsReachTheToolAndNotTheHistory) {
  const std::vector<ScriptCall> calls{
      {"edit", "{\"file\": "}, {"edit", "[1]"}, {"edit", std::string(2000, '[')}};
  const Turn turn = take_turn({.calls = calls});
  for (std::size_t index = 0; index < calls.size(); ++index) {
    EXPECT_EQ(turn.calls.at(index).arguments, calls[index].arguments);
  }
  EXPECT_EQ(take_turn({.text = "b"}).text, "b");
}

TEST_P(Calls, ThoseOfAReplyThatIsNotWholeAreNeverGiven) {
  for (const Fault fault :
       {Fault::error_in_stream, Fault::dropped_connection, Fault::no_stop_reason, Fault::cut_off}) {
    server.add({.fault = fault, .calls = {{"edit", kEdit}}});
  }
  const Reply reply = ask();
  EXPECT_EQ(reply.kind, Reply::Kind::cut_off);
  EXPECT_FALSE(reply.turn);
}

TEST_P(Calls, HoldNoKey) {
  const Turn turn =
      take_turn({.text = kKey, .calls = {{kKey, fmt::format(R"({{"a":"{}"}})", kKey)}}});
  EXPECT_THAT(turn.verbatim + reply_text(turn), AllOf(HasSubstr("[key]"), Not(HasSubstr(kKey))));
}

TEST_P(Calls, TheReservationCoversThinkingThatIsSentBackUnseen) {
  options.prices = Prices{100, 100, 100, 0};
  take_turn({.output_tokens = 50'000, .calls = {{"bench"}}});
  budget.emplace(5.0);
  EXPECT_EQ(ask().kind, Reply::Kind::over_budget);
}

TEST_P(Calls, ALongConversationReservesLittleMoreThanItsCount) {
  options.prices = Prices{10, 10, 10, 0};
  prompt.user = std::string(400'000, 'x');
  take_turn({.calls = {{"bench"}}});
  budget.emplace(1.5);
  EXPECT_EQ(take_turn({.text = "b"}).text, "b");
  EXPECT_GT(budget->spent().usd, 1);
}

TEST_P(Calls, AServerThatTakesNoToolsIsKnownAtOnce) {
  const std::vector<RawResponse> refusals{
      {400, R"({"error":{"message":"gemma:2b does not support tools"}})"},
      {500, R"({"error":{"code":500,"message":"tools param requires --jinja flag"}})"},
      {400, R"({"message":"\"auto\" tool choice requires --enable-auto-tool-choice"})"},
      {404, R"({"error":{"message":"No endpoints found that support tool use."}})"},
      {400, R"({"error":{"message":"Function tools with reasoning_effort are not supported"}})"},
      {400, R"({"error":{"message":"Unrecognized request argument supplied: tools"}})"},
      {422, R"({"detail":[{"loc":["body","tools"],"msg":"Extra inputs are not permitted"}]})"},
      {400, R"({"error":{"message":"Invalid value.","param":"tools"}})"}};
  for (const RawResponse& refusal : refusals) {
    server.add_raw(refusal);
    EXPECT_EQ(ask().kind, Reply::Kind::tools_refused) << refusal.body;
  }
  for (int tries = 0; tries < 4; ++tries) server.add_raw({500, "The template failed."});
  EXPECT_EQ(ask().kind, Reply::Kind::rejected);
}

TEST_P(Calls, TheOfficialClientAgrees) {
  const std::string package = GetParam() == "anthropic" ? "anthropic" : "openai";
  if (!test_python_has(package)) GTEST_SKIP() << test_python() << " lacks " << package;
  const ScriptStep step{.text = "First →", .calls = {{"edit", kEdit}, {"bench"}}};
  take_turn(step);
  take_turn({.text = "Done."});
  const std::vector<RecordedRequest> ours = server.prompts();

  server.add(step);
  server.add_reply("Done.");
  const ProcessResult result =
      run_process({.command = {test_python(),
                               fs::path(AUTOKERNEL_SOURCE_DIR) / "tests/model/official_client.py",
                               GetParam(), server.url(), kKey},
                   .input = fmt::format("[{},{}]", ours[0].body, ours[1].body)});
  ASSERT_TRUE(result.succeeded()) << result.errors;
  EXPECT_EQ(result.output, "Done.\n");
  EXPECT_EQ(server.prompts().back().binding, ours[1].binding);
  EXPECT_EQ(server.prompts().back().thoughts, 1);
}

TEST_P(Calls, ARealLlamaServerCompletesOne) {
  const char* url = std::getenv("AUTOKERNEL_TEST_LLAMA_SERVER");
  if (url == nullptr) GTEST_SKIP() << "AUTOKERNEL_TEST_LLAMA_SERVER names no server";
  clear_provider_variables();
  options = {.name = GetParam(), .model = "any", .base_url = url, .max_output_tokens = 60};
  prompt.tools.pop_back();
  prompt.user = "Now edit a.cu.";
  // Even a tiny model follows examples.
  for (const char name : {'a', 'b', 'c'}) {
    prompt.turns.push_back({.calls = {{"", "edit", fmt::format(R"({{"file":"{}.cu"}})", name),
                                       fmt::format("Now edit {:c}.cu.", name + 1)}}});
  }
  for (const char* file : {"d.cu", "e.cu"}) {
    const Reply reply = ask();
    ASSERT_EQ(reply.kind, Reply::Kind::complete) << reply.detail << reply.text;
    ToolCall& call = prompt.turns.emplace_back(reply.turn.value()).calls.at(0);
    EXPECT_EQ(call.name, "edit");
    EXPECT_EQ(text_field(parse_json(call.arguments), "file"), file);
    call.result = "Now edit e.cu.";
    fmt::print("{}\n{} tokens were cached\n", reply.turn->verbatim,
               reply.tokens.value().cache_read);
  }
}

Turn chat_turn_of(const std::vector<std::string>& deltas) {
  ReplyReader reader(kOpenAiChat, prompt_with_tools());
  for (const std::string& delta : deltas) {
    reader.feed(fmt::format("data: {{\"choices\":[{{\"delta\":{}}}]}}\n\n", delta));
  }
  reader.feed("data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n");
  return reader.finish("").turn;
}

TEST(ChatCalls, AreToldApartHoweverAServerNumbersThem) {
  const auto piece = [](const std::string& label, const std::string& name, const Json& arguments) {
    return fmt::format(R"({{"tool_calls":[{{{}"function":{{"name":"{}","arguments":{}}}}}]}})",
                       label, name, json_text(arguments));
  };
  const std::string first = R"("index":0,"id":"a",)";
  const std::vector<std::vector<std::string>> streams{
      {piece(first, "edit", "{\"x\""), piece(R"("index":1,"id":"b",)", "bench", ""),
       piece(R"("index":0,)", "", ":1}")},
      {piece(first, "edit", "{\"x\""), piece(first, "edit", ":1}"),
       piece(R"("index":0,"id":"b",)", "bench", "{}")},
      {piece("", "edit", {{"x", 1}}), piece("", "bench", Json::object())},
      {piece(first, "edit", "{\"x\":1}"), piece(R"("index":1,"id":"a",)", "bench", nullptr)}};
  for (const std::vector<std::string>& stream : streams) {
    const Turn turn = chat_turn_of(stream);
    ASSERT_THAT(turn.calls, ElementsAre(is_call("edit", "{\"x\":1}"), is_call("bench", "{}")))
        << stream.back();
    EXPECT_NE(turn.calls[0].id, turn.calls[1].id);
  }
}

TEST(ChatCalls, KeepTheSignaturesOfOpenRouterAndGemini) {
  const Turn turn = chat_turn_of(
      {R"({"reasoning_details":[{"type":"reasoning.text","index":0,"text":"a","signature":""}]})",
       R"({"reasoning_details":[{"type":"reasoning.text","index":0,"text":"b","signature":"s"}]})",
       R"({"reasoning_details":[{"type":"reasoning.encrypted","index":0,"data":"d"}]})",
       R"({"tool_calls":[{"id":"a","function":{"name":"n"},"extra_content":{"google":1}}]})"});
  EXPECT_THAT(turn.verbatim, AllOf(HasSubstr(R"("text":"ab","signature":"s"},{"type")"),
                                   HasSubstr(R"("data":"d")"), HasSubstr(R"({"google":1})")));
}

void retype_a_field(Json& value, std::mt19937& random) {
  if (value.is_structured() && !value.empty() && random() % 4 != 0) {
    return retype_a_field(*std::next(value.begin(), static_cast<int>(random() % value.size())),
                          random);
  }
  value = parse_json(
      R"([null, -1, 1e99, "", "x", true, [], [[1], {}], {}, {"type": 1}])")[random() % 10];
}

TEST(StreamedCalls, WithAnyFieldRetypedGiveATurnThatCanBeSent) {
  const std::array protocols{&kAnthropicMessages, &kOpenAiChat, &kOpenAiResponses};
  int calls = 0;
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const Protocol& protocol = *protocols[seed % 3];
    Prompt prompt = prompt_with_tools();
    ReplyReader reader(protocol, prompt);
    const ScriptStep step{.text = "a", .calls = {{"edit", kEdit}, {"bench"}}};
    for (const std::string& event : event_stream(static_cast<Dialect>(seed % 3), step, {}).events) {
      Json data = parse_json(event.substr(event.find("data: ") + 6));
      if (random() % 3 == 0) retype_a_field(data, random);
      reader.feed("data: " + json_text(data) + "\n\n");
    }
    for (ToolCall& call : prompt.turns.emplace_back(reader.finish("").turn).calls) {
      call.result = "done";
      ++calls;
    }
    EXPECT_TRUE(parse_json(protocol.request_body(prompt, {"m"}, Service::other)).is_object())
        << seed;
  }
  EXPECT_GT(calls, 300);
}

TEST_F(ModelTest, OpenAisOwnAddressSpeaksResponses) {
  set("OPENAI_API_KEY", kKey);
  const auto speaks_responses = [](const std::string& name, const std::string& url) {
    return openai_endpoint({.name = name, .base_url = url}).speaks_responses;
  };
  EXPECT_TRUE(speaks_responses("openai", ""));
  EXPECT_FALSE(speaks_responses("openai", "https://api.openai.com/v1/chat/completions"));
  EXPECT_FALSE(speaks_responses("openai", "http://localhost:1"));
  EXPECT_TRUE(speaks_responses("responses", "http://localhost:1"));
  const Endpoint pasted = openai_endpoint({.base_url = "http://localhost:1/v1/responses/"});
  EXPECT_TRUE(pasted.speaks_responses);
  EXPECT_EQ(pasted.base_url, "http://localhost:1/v1");
  EXPECT_FALSE(pasted.has_key);
}

TEST(PlainText, ReadsBackTheCallsThatItWrites) {
  const std::vector<std::string> words{
      "x", " ", "\n", "\"", "\\", "→", "</call>", "</text>", "{}", "```", "<call name=\"bench\">"};
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::string code;
    for (auto count = random() % 30; count > 0; --count) code += words[random() % words.size()];
    const std::string arguments = json_text({{"line", seed}, {"content", code + '\n'}});
    const Turn turn =
        read_turn(reply_text({"Words.", {{"", "edit", arguments}, {"", "bench", "{}"}}}));
    ASSERT_EQ(turn.calls.size(), 2) << code;
    EXPECT_EQ(turn.calls[0].arguments, arguments);
    EXPECT_EQ(turn.calls[1].name, "bench");
  }
}

TEST(PlainText, TakesTheShortFormsThatModelsWrite) {
  const Turn turn = read_turn(R"(```xml
<call name="a"/>
  <call name='b'></call>
<call name="c">{"x": 1}</call>
<call name="d">
<text name="old">x > 1</text>
{"x": 1}</call>
```)");
  EXPECT_EQ(replace_all(reply_text({.calls = turn.calls}), "\n", ""),
            R"(<call name="a"></call><call name="b"></call><call name="c">{"x":1}</call>)"
            R"(<call name="d">{"x":1,"old":"x > 1"}</call>)");
}

TEST(PlainText, ACallThatIsCutOrOnlyThoughtOfIsNotMade) {
  const std::string call = "<call name=\"edit\">\n<text name=\"content\">\nhalf\n";
  EXPECT_THAT(read_turn(call).calls.at(0).result, HasSubstr("Not run"));
  const std::string whole = call + "</text>\n</call>\n";
  for (const auto& [opening, closing] : std::map<std::string, std::string>{
           {"<think>\n", "</think>\n"},
           {"Sure.\n<thinking>\n", "</thinking>\n"},
           {"Thinking...\n", "...done thinking.\n"},
           {"<|channel|>analysis<|message|>\n", "<|channel|>final<|message|>"}}) {
    EXPECT_THAT(read_turn(opening + whole).calls, ElementsAre()) << opening;
    EXPECT_THAT(read_turn(whole + closing + "No.").calls, ElementsAre()) << opening;
    EXPECT_EQ(read_turn(opening + whole + closing + whole).calls.size(), 1) << opening;
  }
}

TEST(PlainText, NoPartOfACallIsPassedOver) {
  const std::string pair = "<text name=\"old_text\">a</text>\n<text name=\"new_text\">b</text>\n";
  for (const std::string& edit : std::vector<std::string>{
           "<call name=\"edit\">\n" + pair + pair, "First: <call name=\"edit\">\n" + pair,
           "<call name=\"edit\">\n<text name=\"content\">\n// </think>\n</text>\n"}) {
    const Turn turn = read_turn(edit + "</call>\n<call name=\"submit\"/>\n");
    ASSERT_EQ(turn.calls.size(), 2) << edit;
    EXPECT_TRUE(turn.calls[0].is_error) << edit;
  }
}

TEST(Json, ExcessIsReadQuickly) {
  std::string fields;
  for (int index = 0; index < 50'000; ++index) fields += fmt::format("\"{}\":0,", index);
  EXPECT_TRUE(parse_json("{" + fields + "\"end\":0}").is_null());
  EXPECT_LT(json_text(parse_json(std::string(100'000, '[') + std::string(100'000, ']'))).size(),
            200);
}

}  // namespace
}  // namespace autokernel::model
