#include <algorithm>

#include "autokernel/model/listings.hpp"
#include "protocol.hpp"

namespace autokernel::model {
namespace {

Json text_block(const std::string& text) {
  return {{"type", "text"}, {"text", text}};
}

Json assistant_blocks(const Turn& turn) {
  if (!turn.verbatim.empty()) return parse_json(turn.verbatim);
  Json blocks = Json::array();
  if (!trim(turn.text).empty()) blocks.push_back(text_block(turn.text));
  for (const ToolCall& call : turn.calls) {
    blocks.push_back({{"type", "tool_use"},
                      {"id", call.id},
                      {"name", call.name},
                      {"input", parse_json(sendable_arguments(call.arguments))}});
  }
  return blocks;
}

Json answer_blocks(const Turn& turn) {
  Json blocks = Json::array();
  for (const ToolCall& call : turn.calls) {
    blocks.push_back({{"type", "tool_result"},
                      {"tool_use_id", call.id},
                      {"content", call.result},
                      {"is_error", call.is_error}});
  }
  if (!turn.remark.empty()) blocks.push_back(text_block(turn.remark));
  return blocks;
}

Json messages_of(const Prompt& prompt, bool is_plain) {
  Json messages = Json::array();
  // Without tools the user part never comes again, so it is not worth caching.
  if (prompt.tools.empty()) {
    messages.push_back({{"role", "user"}, {"content", prompt.user}});
    return messages;
  }
  const auto add_user = [&](Json blocks) {
    // The newest mark writes the cache. The one before finds it, however many blocks lie between.
    const bool is_marked = messages.size() + 2 >= 2 * prompt.turns.size();
    if (is_marked && !is_plain && !blocks.empty()) blocks.back()["cache_control"] = cache_control();
    messages.push_back({{"role", "user"}, {"content", std::move(blocks)}});
  };
  add_user(Json::array({text_block(prompt.user)}));
  for (const Turn& turn : prompt.turns) {
    messages.push_back({{"role", "assistant"}, {"content", assistant_blocks(turn)}});
    add_user(answer_blocks(turn));
  }
  return messages;
}

std::string messages_body(const Prompt& prompt, const RequestSettings& settings, Service) {
  Json body = {{"model", settings.model},
               {"max_tokens", settings.max_output_tokens.value_or(kDefaultOutputTokens)},
               {"stream", true}};
  for (const ToolSpec& tool : prompt.tools) {
    body["tools"].push_back({{"name", tool.name},
                             {"description", tool.description},
                             {"input_schema", parse_json(tool.input_schema)}});
  }
  if (!prompt.system.empty()) {
    Json part = text_block(prompt.system);
    if (!settings.is_plain) part["cache_control"] = cache_control();
    body["system"].push_back(part);
  }
  body["messages"] = messages_of(prompt, settings.is_plain);
  // Later models think unasked, and earlier ones reject the request to.
  if (has_trait(settings.model, "thinks_only_if_asked")) body["thinking"]["type"] = "adaptive";
  if (!settings.effort.empty()) body["output_config"]["effort"] = settings.effort;
  return json_text(body);
}

/// The counts are cumulative: each one that is present replaces the one before.
void read_messages_usage(const Json& usage, Metering& metering) {
  const auto read = [&](const char* name, std::int64_t TokenCounts::*count) {
    const auto value = count_field(usage, name);
    if (!value) return false;
    if (!metering.tokens) metering.tokens.emplace();
    // After a fallback to another model, only the iterations cover every attempt.
    std::int64_t sum = 0;
    for (const Json& part : field(usage, "iterations")) sum += count_field(part, name).value_or(0);
    // Gateways fill in a zero for a count that they gave earlier.
    if (*value + sum > 0) (*metering.tokens).*count = std::max(*value, sum);
    return true;
  };
  read("input_tokens", &TokenCounts::input);
  read("cache_read_input_tokens", &TokenCounts::cache_read);
  read("cache_creation_input_tokens", &TokenCounts::cache_write);
  if (read("output_tokens", &TokenCounts::output)) metering.is_final = true;
  read_reported_cost(usage, metering);
}

void count_output(const Json& holder, Transcript& transcript) {
  transcript.metering.may_have_generated = true;
  transcript.metering.is_final = false;
  const std::string type = text_field(holder, "type");
  const bool is_text = !transcript.is_in_thinking && (type == "text" || type == "text_delta");
  transcript.add(text_field(holder, "text"), is_text ? Piece::text : Piece::thinking);
  transcript.add(text_field(holder, "thinking"), Piece::thinking);
  transcript.add(text_field(holder, "partial_json"), Piece::arguments);
}

void read_block(const Json& block, const Json& index, Transcript& transcript) {
  transcript.is_in_thinking = text_field(block, "type").ends_with("thinking");
  count_output(block, transcript);
  if (const Json& input = field(block, "input"); !input.empty()) {
    transcript.add(arguments_text(input), Piece::arguments);
  }
  if (block.is_object()) transcript.parts.push_back({index, block});
}

void read_delta(const Json& delta, const Json& index, Transcript& transcript) {
  count_output(delta, transcript);
  Part* part = transcript.part_at(index);
  if (part == nullptr) return;
  for (const char* name : {"text", "thinking", "signature"}) {
    append_field(part->body, name, field(delta, name));
  }
  part->arguments += text_field(delta, "partial_json");
}

void read_stop(const Json& holder, Transcript& transcript) {
  const std::string reason = text_field(holder, "stop_reason");
  if (!reason.empty()) transcript.stop_reason = reason;
  if (reason != "refusal") return;
  const std::string category = text_field(field(holder, "stop_details"), "category");
  const std::string explanation = text_field(field(holder, "stop_details"), "explanation");
  transcript.refusal =
      category + (category.empty() || explanation.empty() ? "" : ": ") + explanation;
}

void read_messages_event(const Json& event, Transcript& transcript) {
  const std::string type = text_field(event, "type");
  if (type == "message_start") {
    read_messages_usage(field(field(event, "message"), "usage"), transcript.metering);
  } else if (type == "content_block_start") {
    read_block(field(event, "content_block"), field(event, "index"), transcript);
  } else if (type == "content_block_delta") {
    read_delta(field(event, "delta"), field(event, "index"), transcript);
  } else if (type == "content_block_stop") {
    transcript.is_in_thinking = false;
  } else if (type == "message_delta") {
    read_stop(field(event, "delta"), transcript);
    read_messages_usage(field(event, "usage"), transcript.metering);
  } else if (type == "message_stop") {
    transcript.has_ended = true;
  } else if (type == "message") {
    for (const Json& block : field(event, "content")) read_block(block, {}, transcript);
    read_stop(event, transcript);
    read_messages_usage(field(event, "usage"), transcript.metering);
  }
}

Turn messages_turn(const Transcript& transcript) {
  Turn turn;
  Json blocks = Json::array();
  for (const Part& part : transcript.parts) {
    Json block = part.body;
    const std::string type = text_field(block, "type");
    // The API sends empty text, but does not take it back.
    if (type == "text" && trim(text_field(block, "text")).empty()) continue;
    if (type == "tool_use") {
      const ToolCall& call =
          add_call(turn, text_field(block, "id"), text_field(block, "name"),
                   part.arguments.empty() ? arguments_text(field(block, "input")) : part.arguments);
      block["id"] = call.id;
      block["input"] = parse_json(sendable_arguments(call.arguments));
    }
    blocks.push_back(std::move(block));
  }
  if (!blocks.empty()) turn.verbatim = json_text(blocks);
  return turn;
}

}  // namespace

const Protocol kAnthropicMessages{"/messages", messages_body, read_messages_event, messages_turn};

}  // namespace autokernel::model
