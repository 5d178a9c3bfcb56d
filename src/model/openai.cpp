#include <algorithm>
#include <array>

#include "autokernel/model/protocol.hpp"
#include "autokernel/support/hash.hpp"

namespace autokernel::model {
namespace {

/// OpenAI's reasoning models reject max_tokens, also behind a gateway. Ollama knows no other name.
const char* output_cap_name(const std::string& model, Service service) {
  constexpr std::array kFamilies{"gpt-5", "gpt-6", "o1", "o3", "o4"};
  const bool is_openai_model =
      service == Service::openai ||
      std::ranges::any_of(kFamilies, [&](const char* name) { return model.starts_with(name); });
  return is_openai_model ? "max_completion_tokens" : "max_tokens";
}

/// Most models cache a prefix unasked, but Anthropic's need a mark even through OpenRouter.
Json system_content(const std::string& system, const std::string& model, Service service) {
  if (service != Service::openrouter || !model.starts_with("anthropic/")) return system;
  const Json cache = {{"type", "ephemeral"}, {"ttl", "1h"}};
  const Json part = {{"type", "text"}, {"text", system}, {"cache_control", cache}};
  return Json::array({part});
}

std::string chat_body(const Prompt& prompt, const RequestSettings& settings, Service service) {
  Json body = {{"model", settings.model}, {"stream", true}};
  body["stream_options"]["include_usage"] = true;
  if (!prompt.system.empty()) {
    body["messages"].push_back(
        {{"role", "system"}, {"content", system_content(prompt.system, settings.model, service)}});
  }
  body["messages"].push_back({{"role", "user"}, {"content", prompt.user}});
  if (settings.max_output_tokens) {
    body[output_cap_name(settings.model, service)] = *settings.max_output_tokens;
  }
  if (!settings.effort.empty()) body["reasoning_effort"] = settings.effort;

  // Requests that share this label are routed to the same cache.
  const std::string label = "autokernel-" + sha256(prompt.system).substr(0, 16);
  if (service == Service::openai) body["prompt_cache_key"] = label;
  if (service == Service::openrouter) body["session_id"] = label;
  return json_text(body);
}

void read_chat_usage(const Json& usage, Transcript& transcript) {
  const auto prompt = count_field(usage, "prompt_tokens");
  const auto completion = count_field(usage, "completion_tokens");
  if (prompt || completion) {
    const Json& details = field(usage, "prompt_tokens_details");
    const std::int64_t read = count_field(details, "cached_tokens").value_or(0);
    const std::int64_t written = count_field(details, "cache_write_tokens").value_or(0);
    const std::int64_t fresh = std::max<std::int64_t>(prompt.value_or(0) - read - written, 0);
    transcript.tokens = TokenCounts{fresh, read, written, completion.value_or(0)};
  }
  if (const Json& cost = field(usage, "cost"); cost.is_number() && cost.get<double>() >= 0) {
    transcript.cost_usd = cost.get<double>();
  }
}

/// Some servers send a list of typed parts where the others send a string.
std::string content_of(const Json& message) {
  const Json& content = field(message, "content");
  if (!content.is_array()) return text_field(message, "content");
  std::string text;
  for (const Json& part : content) {
    if (text_field(part, "type") == "text") text += text_field(part, "text");
  }
  return text;
}

void read_chat_event(const Json& event, Transcript& transcript) {
  read_chat_usage(field(event, "usage"), transcript);
  const Json& choices = field(event, "choices");
  if (!choices.is_array() || choices.empty()) return;
  const Json& choice = choices.front();
  const Json& message = field(choice, field(choice, "delta").is_object() ? "delta" : "message");
  transcript.text += content_of(message);
  transcript.refusal += text_field(message, "refusal");
  transcript.has_generated |= !transcript.text.empty() ||
                              !text_field(message, "reasoning").empty() ||
                              !text_field(message, "reasoning_content").empty();
  if (std::string reason = text_field(choice, "finish_reason"); !reason.empty()) {
    transcript.stop_reason = std::move(reason);
  }
}

}  // namespace

const Protocol kOpenAiChat{"/chat/completions", chat_body, read_chat_event};

}  // namespace autokernel::model
