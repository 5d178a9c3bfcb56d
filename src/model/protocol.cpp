#include "protocol.hpp"

#include <algorithm>
#include <random>

#include "autokernel/support/hash.hpp"

namespace autokernel::model {

void Transcript::add(const std::string& piece, Piece kind) {
  if (kind == Piece::text) text += piece;
  (kind == Piece::thinking ? thinking_bytes : reply_bytes) += piece.size();
  if (trim(piece).empty()) return;
  metering.generated_bytes += piece.size();
  metering.shows_thinking |= kind == Piece::thinking;
  metering.is_final = false;
}

Part* Transcript::part_at(const Json& index) {
  const auto found = std::find_if(parts.rbegin(), parts.rend(), [&](const Part& part) {
    return index.is_null() || part.index == index;
  });
  return found == parts.rend() ? nullptr : &*found;
}

void append_field(Json& object, const char* name, const Json& piece) {
  if (!piece.is_string()) return;
  Json& whole = object[name];
  if (!whole.is_string()) whole = "";
  whole.get_ref<std::string&>() += piece.get_ref<const std::string&>();
}

std::string arguments_text(const Json& arguments) {
  if (arguments.is_null()) return "";
  return arguments.is_string() ? arguments.get<std::string>() : json_text(arguments);
}

std::string sendable_arguments(const std::string& arguments) {
  return parse_json(arguments).is_object() ? arguments : "{}";
}

std::string marked_result(const ToolCall& call) {
  return call.is_error ? "Error: " + call.result : call.result;
}

const ToolCall& add_call(Turn& turn, std::string id, std::string name,
                         const std::string& arguments) {
  if (id.empty() || std::ranges::count(turn.calls, id, &ToolCall::id) > 0) {
    id = call_id(std::to_string(std::random_device()()));
  }
  return turn.calls.emplace_back(
      ToolCall{std::move(id), std::move(name), trim(arguments).empty() ? "{}" : arguments});
}

std::string call_id(const std::string& seed) {
  // Mistral's templates take nothing but nine letters and digits.
  return sha256(seed).substr(0, 9);
}

void mark_cache_breakpoint(Json& body, Json& part, const Prompt& prompt) {
  part["prompt_cache_breakpoint"]["mode"] = "explicit";
  // Otherwise the end of the prompt is cached too, which pays only if the conversation goes on.
  if (prompt.tools.empty()) body["prompt_cache_options"]["mode"] = "explicit";
}

void add_cache_label(Json& body, const Prompt& prompt, Service service) {
  if (prompt.system.empty()) return;
  const std::string label = "autokernel-" + sha256(prompt.system).substr(0, 16);
  if (service == Service::openai) body["prompt_cache_key"] = label;
  if (service == Service::openrouter) body["session_id"] = label;
}

Json cache_control() {
  // One reply, or one wait for the card, often outlasts the default five minutes.
  return {{"type", "ephemeral"}, {"ttl", "1h"}};
}

void read_openai_usage(const Json& usage, const std::string& input_word,
                       const std::string& output_word, Metering& metering) {
  read_reported_cost(usage, metering);
  const auto prompt = count_field(usage, (input_word + "_tokens").c_str());
  const auto completion = count_field(usage, (output_word + "_tokens").c_str());
  if (!prompt && !completion) return;
  const auto count = [](const Json& holder, const char* name) {
    return count_field(holder, name).value_or(0);
  };
  const auto detail = [&](const std::string& word, const char* name) {
    return count(field(usage, (word + "_tokens_details").c_str()), name);
  };
  const std::int64_t read =
      std::max(detail(input_word, "cached_tokens"), count(usage, "cache_read_input_tokens"));
  const std::int64_t written = std::max(detail(input_word, "cache_write_tokens"),
                                        count(usage, "cache_creation_input_tokens"));
  // Some servers count the cache or the thinking apart. The parts or the total then show it.
  const std::int64_t all = prompt.value_or(0);
  const std::int64_t fresh = read + written > all ? all : all - read - written;
  const std::int64_t thinking =
      std::max(detail(output_word, "reasoning_tokens"), count(usage, "reasoning_tokens"));
  std::int64_t output = completion.value_or(0);
  if (thinking > output) output += thinking;
  output = std::max({output, count(usage, "total_tokens") - fresh - read - written});
  metering.tokens = TokenCounts{fresh, read, written, output};
  metering.counts_thinking_apart = output > completion.value_or(0);
  metering.is_final = completion.has_value();
}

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

}  // namespace autokernel::model
