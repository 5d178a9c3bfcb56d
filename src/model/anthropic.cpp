#include <algorithm>
#include <array>

#include "autokernel/model/protocol.hpp"

namespace autokernel::model {
namespace {

/// Later models think unasked, and earlier ones reject the request to.
bool thinks_only_if_asked(const std::string& model) {
  constexpr std::array kModels{"claude-opus-4-6", "claude-opus-4-7", "claude-opus-4-8",
                               "claude-sonnet-4-6"};
  return std::ranges::any_of(kModels, [&](const char* name) { return model.starts_with(name); });
}

std::string messages_body(const Prompt& prompt, const RequestSettings& settings, Service) {
  Json body = {{"model", settings.model},
               {"max_tokens", settings.max_output_tokens.value_or(kAnthropicOutputTokens)},
               {"stream", true}};
  body["messages"].push_back({{"role", "user"}, {"content", prompt.user}});
  if (!prompt.system.empty()) {
    // One experiment often outlasts the default five minutes.
    const Json cache = {{"type", "ephemeral"}, {"ttl", "1h"}};
    body["system"].push_back({{"type", "text"}, {"text", prompt.system}, {"cache_control", cache}});
  }
  if (thinks_only_if_asked(settings.model)) body["thinking"]["type"] = "adaptive";
  if (!settings.effort.empty()) body["output_config"]["effort"] = settings.effort;
  return json_text(body);
}

/// The counts are cumulative: each one that is present replaces the one before.
void read_messages_usage(const Json& usage, Transcript& transcript) {
  const auto read = [&](const char* name, std::int64_t TokenCounts::*count) {
    if (const auto value = count_field(usage, name)) {
      if (!transcript.tokens) transcript.tokens.emplace();
      (*transcript.tokens).*count = *value;
    }
  };
  read("input_tokens", &TokenCounts::input);
  read("cache_read_input_tokens", &TokenCounts::cache_read);
  read("cache_creation_input_tokens", &TokenCounts::cache_write);
  read("output_tokens", &TokenCounts::output);
}

void read_block(const Json& block, Transcript& transcript) {
  transcript.has_generated = true;
  const std::string type = text_field(block, "type");
  if (type == "text" || type == "text_delta") transcript.text += text_field(block, "text");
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
    read_messages_usage(field(field(event, "message"), "usage"), transcript);
  } else if (type == "content_block_start") {
    read_block(field(event, "content_block"), transcript);
  } else if (type == "content_block_delta") {
    read_block(field(event, "delta"), transcript);
  } else if (type == "message_delta") {
    read_stop(field(event, "delta"), transcript);
    read_messages_usage(field(event, "usage"), transcript);
  } else if (type == "message_stop") {
    transcript.has_ended = true;
  } else if (type == "message") {
    for (const Json& block : field(event, "content")) read_block(block, transcript);
    read_stop(event, transcript);
    read_messages_usage(field(event, "usage"), transcript);
  }
}

}  // namespace

const Protocol kAnthropicMessages{"/messages", messages_body, read_messages_event};

}  // namespace autokernel::model
