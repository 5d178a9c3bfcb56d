#include "autokernel/model/listings.hpp"
#include "autokernel/support/text.hpp"
#include "protocol.hpp"

namespace autokernel::model {
namespace {

Json call_entry(const ToolCall& call) {
  return {{"id", call.id},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", sendable_arguments(call.arguments)}}}};
}

Json assistant_message(const Turn& turn) {
  if (!turn.verbatim.empty()) return parse_json(turn.verbatim);
  Json message = {{"role", "assistant"}, {"content", turn.text}};
  for (const ToolCall& call : turn.calls) message["tool_calls"].push_back(call_entry(call));
  return message;
}

Json chat_messages(const Prompt& prompt) {
  Json messages = Json::array();
  if (!prompt.system.empty()) messages.push_back({{"role", "system"}, {"content", prompt.system}});
  messages.push_back({{"role", "user"}, {"content", prompt.user}});
  for (const Turn& turn : prompt.turns) {
    messages.push_back(assistant_message(turn));
    for (const ToolCall& call : turn.calls) {
      // Some templates refuse a user's message after a tool's.
      const bool has_remark = &call == &turn.calls.back() && !turn.remark.empty();
      messages.push_back(
          {{"role", "tool"},
           {"tool_call_id", call.id},
           {"content", marked_result(call) + (has_remark ? "\n\n" + turn.remark : "")}});
    }
    if (turn.calls.empty()) messages.push_back({{"role", "user"}, {"content", turn.remark}});
  }
  return messages;
}

/// Only a part can carry a mark, so the message's text becomes one.
Json& as_part(Json& message) {
  const Json part = {{"type", "text"}, {"text", text_field(message, "content")}};
  return (message["content"] = Json::array({part})).front();
}

/// Asks for the prompt to be cached, where that takes asking.
void mark_for_cache(Json& body, Json& messages, const Prompt& prompt, const std::string& model,
                    Service service) {
  if (prompt.system.empty()) return;
  if (service == Service::openrouter && has_trait(model, "needs_cache_control")) {
    as_part(messages.front())["cache_control"] = cache_control();
    if (!prompt.tools.empty()) as_part(messages.back())["cache_control"] = cache_control();
  } else if (has_trait(model, "needs_cache_breakpoint")) {
    mark_cache_breakpoint(body, as_part(messages.front()), prompt);
  }
  add_cache_label(body, prompt, service);
}

std::string chat_body(const Prompt& prompt, const RequestSettings& settings, Service service) {
  Json body = {{"model", settings.model}, {"stream", true}};
  Json messages = chat_messages(prompt);
  if (settings.asks_for_usage) body["stream_options"]["include_usage"] = true;
  if (!settings.is_plain) mark_for_cache(body, messages, prompt, settings.model, service);
  body["messages"] = std::move(messages);
  for (const ToolSpec& tool : prompt.tools) {
    const Json function = {{"name", tool.name},
                           {"description", tool.description},
                           {"parameters", parse_json(tool.input_schema)}};
    body["tools"].push_back({{"type", "function"}, {"function", function}});
  }
  if (settings.max_output_tokens) {
    body[settings.uses_max_completion_tokens ? "max_completion_tokens" : "max_tokens"] =
        *settings.max_output_tokens;
  }
  if (!settings.effort.empty()) body["reasoning_effort"] = settings.effort;
  return json_text(body);
}

/// Some servers give every call the same index, or none, so a new id also starts a new call.
void read_call(const Json& piece, bool is_whole, Transcript& transcript) {
  const std::string id = text_field(piece, "id");
  const std::string name = text_field(field(piece, "function"), "name");
  Part* part = is_whole ? nullptr : transcript.part_at(field(piece, "index"));
  if (part != nullptr && !name.empty() && part->body.contains("name")) {
    const bool is_another =
        id.empty() ? parse_json(part->arguments).is_object() : id != text_field(part->body, "id");
    if (is_another) part = nullptr;
  }
  if (part == nullptr) {
    part = &transcript.parts.emplace_back(Part{field(piece, "index"), Json::object()});
  }
  if (!id.empty()) part->body.emplace("id", id);
  if (!name.empty()) part->body["name"] = name;
  if (const Json& extra = field(piece, "extra_content"); extra.is_object()) {
    part->body["extra_content"] = extra;
  }
  const std::string arguments = arguments_text(field(field(piece, "function"), "arguments"));
  part->arguments += arguments;
  transcript.add(arguments, Piece::arguments);
}

/// OpenRouter streams each block of thinking as many details, and wants the block back whole.
void read_reasoning_detail(const Json& piece, Json& details) {
  if (!piece.is_object()) return;
  const auto agrees = [&](const char* name) {
    return field(details.back(), name) == field(piece, name);
  };
  if (details.empty() || piece.contains("data") || !agrees("type") || !agrees("index")) {
    return details.push_back(piece);
  }
  for (const auto& [name, value] : piece.items()) {
    if (name == "text" || name == "summary") {
      append_field(details.back(), name.c_str(), value);
    } else if (value.is_string() ? !value.get<std::string>().empty() : !value.is_null()) {
      details.back()[name] = value;
    }
  }
}

/// DeepSeek, Kimi, Gemini and OpenRouter each refuse a history that lacks their own.
void keep_thinking(const Json& message, Json& extras) {
  for (const char* name : {"reasoning", "reasoning_content"}) {
    append_field(extras, name, field(message, name));
  }
  for (const Json& piece : field(message, "reasoning_details")) {
    read_reasoning_detail(piece, extras["reasoning_details"]);
  }
  const Json& extra = field(message, "extra_content");
  if (field(extra, "google").contains("thought_signature")) extras["extra_content"] = extra;
}

/// Google marks thinking that stands where text does.
bool is_marked_as_thought(const Json& holder) {
  return field(holder, "thought") == true ||
         field(field(field(holder, "extra_content"), "google"), "thought") == true;
}

void read_choice(const Json& choice, Transcript& transcript) {
  transcript.metering.may_have_generated = true;
  const bool is_whole = !field(choice, "delta").is_object();
  const Json& message = field(choice, is_whole ? "message" : "delta");
  const bool is_thinking =
      is_marked_as_thought(message) || text_field(message, "channel") == "analysis";
  transcript.add(text_field(message, "content"), is_thinking ? Piece::thinking : Piece::text);
  // Some servers send a list of typed parts where the others send a string.
  if (const Json& parts = field(message, "content"); parts.is_array()) {
    for (const Json& part : parts) {
      const bool is_text =
          !is_thinking && !is_marked_as_thought(part) && text_field(part, "type") == "text";
      transcript.add(text_field(part, "text"), is_text ? Piece::text : Piece::thinking);
    }
  }
  const std::string thinking = text_field(message, "reasoning");
  transcript.add(thinking.empty() ? text_field(message, "reasoning_content") : thinking,
                 Piece::thinking);
  keep_thinking(message, transcript.extras);
  for (const Json& piece : field(message, "tool_calls")) {
    if (piece.is_object()) read_call(piece, is_whole, transcript);
  }
  transcript.refusal += text_field(message, "refusal");

  // A router may call any ending "stop", and give the real one beside it.
  const std::string native = lower_case(text_field(choice, "native_finish_reason"));
  const std::string reason =
      native.find("error") == std::string::npos ? text_field(choice, "finish_reason") : native;
  if (!reason.empty()) transcript.stop_reason = reason;
}

void read_chat_event(const Json& event, Transcript& transcript) {
  const Json& choices = field(event, "choices");
  if (choices.is_array() && !choices.empty()) read_choice(choices.front(), transcript);
  read_openai_usage(field(event, "usage"), "prompt", "completion", transcript.metering);
}

Turn chat_turn(const Transcript& transcript) {
  Turn turn;
  Json message = {{"role", "assistant"}, {"content", transcript.text}};
  message.update(transcript.extras);
  for (const Part& part : transcript.parts) {
    Json entry = call_entry(
        add_call(turn, text_field(part.body, "id"), text_field(part.body, "name"), part.arguments));
    if (part.body.contains("extra_content")) entry["extra_content"] = part.body["extra_content"];
    message["tool_calls"].push_back(std::move(entry));
  }
  turn.verbatim = json_text(message);
  return turn;
}

}  // namespace

const Protocol kOpenAiChat{"/chat/completions", chat_body, read_chat_event, chat_turn};

}  // namespace autokernel::model
