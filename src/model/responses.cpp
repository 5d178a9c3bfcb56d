#include "autokernel/model/listings.hpp"
#include "protocol.hpp"

namespace autokernel::model {
namespace {

void add_items(Json& input, const Turn& turn) {
  if (!turn.verbatim.empty()) {
    for (const Json& item : parse_json(turn.verbatim)) input.push_back(item);
  } else {
    if (!trim(turn.text).empty()) input.push_back({{"role", "assistant"}, {"content", turn.text}});
    for (const ToolCall& call : turn.calls) {
      input.push_back({{"type", "function_call"},
                       {"call_id", call.id},
                       {"name", call.name},
                       {"arguments", sendable_arguments(call.arguments)}});
    }
  }
  for (const ToolCall& call : turn.calls) {
    input.push_back(
        {{"type", "function_call_output"}, {"call_id", call.id}, {"output", marked_result(call)}});
  }
  if (!turn.remark.empty()) input.push_back({{"role", "user"}, {"content", turn.remark}});
}

std::string responses_body(const Prompt& prompt, const RequestSettings& settings, Service service) {
  Json body = {{"model", settings.model}, {"stream", true}, {"store", false}};
  Json input = Json::array();
  if (!prompt.system.empty() && has_trait(settings.model, "needs_cache_breakpoint")) {
    // Only a message can carry the mark that lets other experiments find the system part cached.
    Json part = {{"type", "input_text"}, {"text", prompt.system}};
    if (!settings.is_plain) mark_cache_breakpoint(body, part, prompt);
    input.push_back({{"role", "developer"}, {"content", Json::array({part})}});
  } else if (!prompt.system.empty()) {
    body["instructions"] = prompt.system;
  }
  input.push_back({{"role", "user"}, {"content", prompt.user}});
  for (const Turn& turn : prompt.turns) add_items(input, turn);
  body["input"] = std::move(input);
  for (const ToolSpec& tool : prompt.tools) {
    // Strict, the default here, would make every optional argument a required one.
    body["tools"].push_back({{"type", "function"},
                             {"name", tool.name},
                             {"description", tool.description},
                             {"parameters", parse_json(tool.input_schema)},
                             {"strict", false}});
  }
  if (settings.max_output_tokens) body["max_output_tokens"] = *settings.max_output_tokens;
  if (!settings.effort.empty()) body["reasoning"]["effort"] = settings.effort;
  if (!settings.is_plain) {
    if (!prompt.tools.empty()) body["include"].push_back("reasoning.encrypted_content");
    add_cache_label(body, prompt, service);
  }
  return json_text(body);
}

/// A finished item. The copy that announces it may lack its arguments or its encrypted thinking.
void read_item(const Json& item, Transcript& transcript) {
  if (!item.is_object()) return;
  transcript.metering.may_have_generated = true;
  transcript.parts.push_back({.body = item});
  const bool was_streamed = std::exchange(transcript.has_streamed_item, false);
  if (was_streamed) return;
  transcript.add(arguments_text(field(item, "arguments")), Piece::arguments);
  if (text_field(item, "type") != "message") return;
  for (const Json& part : field(item, "content")) {
    if (text_field(part, "type") == "output_text") transcript.add(text_field(part, "text"));
    transcript.refusal += text_field(part, "refusal");
  }
}

void read_response(const Json& response, const std::string& status, Transcript& transcript) {
  if (transcript.parts.empty()) {
    const bool was_streamed = transcript.has_streamed_item;
    for (const Json& item : field(response, "output")) {
      transcript.has_streamed_item = was_streamed;
      read_item(item, transcript);
    }
  }
  const std::string reason = text_field(field(response, "incomplete_details"), "reason");
  transcript.stop_reason = reason.empty() ? status : reason;
  read_openai_usage(field(response, "usage"), "input", "output", transcript.metering);
  if (field(response, "error").is_object()) transcript.error = json_text(response["error"]);
  transcript.has_ended = true;
}

void read_responses_event(const Json& event, Transcript& transcript) {
  const std::string type = text_field(event, "type");
  const std::string delta = text_field(event, "delta");
  if (type == "response.output_item.added") {
    transcript.metering.may_have_generated = true;
  } else if (type == "response.output_item.done") {
    read_item(field(event, "item"), transcript);
  } else if (type.ends_with(".delta")) {
    transcript.metering.may_have_generated = transcript.has_streamed_item = true;
    if (type == "response.refusal.delta") transcript.refusal += delta;
    transcript.add(delta, type == "response.output_text.delta"               ? Piece::text
                          : type == "response.function_call_arguments.delta" ? Piece::arguments
                                                                             : Piece::thinking);
  } else if (type == "response.completed" || type == "response.incomplete" ||
             type == "response.failed") {
    read_response(field(event, "response"), type.substr(type.find('.') + 1), transcript);
  } else if (text_field(event, "object") == "response") {
    read_response(event, text_field(event, "status"), transcript);
  }
}

Turn responses_turn(const Transcript& transcript) {
  Turn turn;
  Json items = Json::array();
  for (const Part& part : transcript.parts) {
    Json item = part.body;
    if (text_field(item, "type") == "function_call") {
      const ToolCall& call = add_call(turn, text_field(item, "call_id"), text_field(item, "name"),
                                      arguments_text(field(item, "arguments")));
      item["call_id"] = call.id;
      item["arguments"] = sendable_arguments(call.arguments);
    }
    items.push_back(std::move(item));
  }
  if (!items.empty()) turn.verbatim = json_text(items);
  return turn;
}

}  // namespace

const Protocol kOpenAiResponses{"/responses", responses_body, read_responses_event, responses_turn};

}  // namespace autokernel::model
