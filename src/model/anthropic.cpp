#include <algorithm>

#include "autokernel/model/listings.hpp"
#include "protocol.hpp"

namespace autokernel::model {
namespace {

std::string messages_body(const Prompt& prompt, const RequestSettings& settings, Service) {
  Json body = {{"model", settings.model},
               {"max_tokens", settings.max_output_tokens.value_or(kDefaultOutputTokens)},
               {"stream", true}};
  body["messages"].push_back({{"role", "user"}, {"content", prompt.user}});
  if (!prompt.system.empty()) {
    Json part = {{"type", "text"}, {"text", prompt.system}};
    // One experiment often outlasts the default five minutes.
    if (!settings.is_plain) part["cache_control"] = {{"type", "ephemeral"}, {"ttl", "1h"}};
    body["system"].push_back(part);
  }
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

void read_delta(const Json& delta, Transcript& transcript) {
  transcript.metering.may_have_generated = true;
  transcript.metering.is_final = false;
  const std::string type = text_field(delta, "type");
  transcript.add(text_field(delta, "text"),
                 transcript.is_in_thinking || (type != "text" && type != "text_delta"));
  transcript.add(text_field(delta, "thinking"), true);
}

void read_block(const Json& block, Transcript& transcript) {
  transcript.is_in_thinking = text_field(block, "type").ends_with("thinking");
  read_delta(block, transcript);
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
    read_block(field(event, "content_block"), transcript);
  } else if (type == "content_block_delta") {
    read_delta(field(event, "delta"), transcript);
  } else if (type == "content_block_stop") {
    transcript.is_in_thinking = false;
  } else if (type == "message_delta") {
    read_stop(field(event, "delta"), transcript);
    read_messages_usage(field(event, "usage"), transcript.metering);
  } else if (type == "message_stop") {
    transcript.has_ended = true;
  } else if (type == "message") {
    for (const Json& block : field(event, "content")) read_block(block, transcript);
    read_stop(event, transcript);
    read_messages_usage(field(event, "usage"), transcript.metering);
  }
}

}  // namespace

const Protocol kAnthropicMessages{"/messages", messages_body, read_messages_event};

}  // namespace autokernel::model
