#include <algorithm>

#include "autokernel/model/listings.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"
#include "protocol.hpp"

namespace autokernel::model {
namespace {

/// Asks for token counts, and for the system part to be cached where that takes asking.
void add_optional_fields(Json& body, const std::string& system, const std::string& model,
                         Service service) {
  body["stream_options"]["include_usage"] = true;
  if (system.empty()) return;
  const auto mark_system = [&](const char* name, const Json& mark) {
    const Json part = {{"type", "text"}, {"text", system}, {name, mark}};
    body["messages"][0]["content"] = Json::array({part});
  };
  if (service == Service::openrouter && has_trait(model, "needs_cache_control")) {
    mark_system("cache_control", {{"type", "ephemeral"}, {"ttl", "1h"}});
  } else if (has_trait(model, "needs_cache_breakpoint")) {
    mark_system("prompt_cache_breakpoint", {{"mode", "explicit"}});
    // Otherwise the user part, which never comes again, is written to the cache too.
    body["prompt_cache_options"]["mode"] = "explicit";
  }
  // Requests that share this label are routed to the same cache.
  const std::string label = "autokernel-" + sha256(system).substr(0, 16);
  if (service == Service::openai) body["prompt_cache_key"] = label;
  if (service == Service::openrouter) body["session_id"] = label;
}

std::string chat_body(const Prompt& prompt, const RequestSettings& settings, Service service) {
  Json body = {{"model", settings.model}, {"stream", true}};
  if (!prompt.system.empty()) {
    body["messages"].push_back({{"role", "system"}, {"content", prompt.system}});
  }
  body["messages"].push_back({{"role", "user"}, {"content", prompt.user}});
  if (settings.max_output_tokens) {
    body[settings.uses_max_completion_tokens ? "max_completion_tokens" : "max_tokens"] =
        *settings.max_output_tokens;
  }
  if (!settings.effort.empty()) body["reasoning_effort"] = settings.effort;
  if (!settings.is_plain) add_optional_fields(body, prompt.system, settings.model, service);
  return json_text(body);
}

void read_chat_usage(const Json& usage, Metering& metering) {
  read_reported_cost(usage, metering);
  const auto prompt = count_field(usage, "prompt_tokens");
  const auto completion = count_field(usage, "completion_tokens");
  if (!prompt && !completion) return;
  const auto count = [](const Json& holder, const char* name) {
    return count_field(holder, name).value_or(0);
  };
  const Json& details = field(usage, "prompt_tokens_details");
  const std::int64_t read = count(details, "cached_tokens");
  const std::int64_t written = count(details, "cache_write_tokens");
  // Some servers count the cache or the thinking apart. The parts or the total then show it.
  const std::int64_t all = prompt.value_or(0);
  const std::int64_t fresh = read + written > all ? all : all - read - written;
  const std::int64_t thinking =
      std::max(count(field(usage, "completion_tokens_details"), "reasoning_tokens"),
               count(usage, "reasoning_tokens"));
  std::int64_t output = completion.value_or(0);
  if (thinking > output) output += thinking;
  output = std::max({output, count(usage, "total_tokens") - fresh - read - written});
  metering.tokens = TokenCounts{fresh, read, written, output};
  metering.is_final = completion.has_value();
}

/// Google marks thinking that stands where text does.
bool is_marked_as_thought(const Json& holder) {
  return field(holder, "thought") == true ||
         field(field(field(holder, "extra_content"), "google"), "thought") == true;
}

void read_choice(const Json& choice, Transcript& transcript) {
  transcript.metering.may_have_generated = true;
  const Json& message = field(choice, field(choice, "delta").is_object() ? "delta" : "message");
  const bool is_thinking =
      is_marked_as_thought(message) || text_field(message, "channel") == "analysis";
  transcript.add(text_field(message, "content"), is_thinking);
  // Some servers send a list of typed parts where the others send a string.
  if (const Json& parts = field(message, "content"); parts.is_array()) {
    for (const Json& part : parts) {
      transcript.add(text_field(part, "text"), is_thinking || is_marked_as_thought(part) ||
                                                   text_field(part, "type") != "text");
    }
  }
  const std::string thinking = text_field(message, "reasoning");
  transcript.add(thinking.empty() ? text_field(message, "reasoning_content") : thinking, true);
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
  read_chat_usage(field(event, "usage"), transcript.metering);
}

}  // namespace

void read_reported_cost(const Json& usage, Metering& metering) {
  const auto dollars = [](const Json& value) {
    return value.is_number() ? std::max(value.get<double>(), 0.0) : 0;
  };
  const double own = dollars(field(usage, "cost"));
  const double upstream = dollars(field(field(usage, "cost_details"), "upstream_inference_cost"));
  if (field(usage, "is_byok") == true) {
    // With the user's own key, `cost` is only the router's fee.
    if (upstream > 0) metering.cost_usd = own + upstream;
  } else if (field(usage, "cost").is_number() || upstream > 0) {
    metering.cost_usd = std::max(own, upstream);
  }
}

const Protocol kOpenAiChat{"/chat/completions", chat_body, read_chat_event};

}  // namespace autokernel::model
