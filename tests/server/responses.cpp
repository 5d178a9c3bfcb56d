#include "responses.hpp"

#include <nlohmann/json.hpp>

#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

using nlohmann::json;

constexpr const char* kThought = "Draft: this is thinking, not part of the reply.";
constexpr const char* kRefusalReason = "This request was declined by policy.";

bool breaks_midway(Fault fault) {
  return fault == Fault::error_in_stream || fault == Fault::dropped_connection ||
         fault == Fault::no_stop_reason || fault == Fault::stall || fault == Fault::keep_alives;
}

/// Short pieces that end between characters, as tokens do.
std::vector<std::string> text_pieces(const ScriptStep& step) {
  constexpr std::size_t kPieceBytes = 24;
  std::vector<std::string> pieces;
  for (const char byte : valid_utf8(step.text)) {
    const bool starts_character = (static_cast<unsigned char>(byte) & 0xC0) != 0x80;
    if (pieces.empty() || (starts_character && pieces.back().size() >= kPieceBytes)) {
      pieces.emplace_back();
    }
    pieces.back() += byte;
  }
  if (breaks_midway(step.fault)) pieces.resize((pieces.size() + 1) / 2);
  return pieces;
}

std::string to_text(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string named_event(const std::string& name, json data = json::object()) {
  data["type"] = name;
  return "event: " + name + "\ndata: " + to_text(data) + "  \n\n";
}

std::string block_start(int index, const json& block) {
  return named_event("content_block_start", {{"index", index}, {"content_block", block}});
}

std::string block_delta(int index, const std::string& field, const std::string& value) {
  return named_event("content_block_delta",
                     {{"index", index}, {"delta", {{"type", field + "_delta"}, {field, value}}}});
}

EventStream anthropic_stream(const ScriptStep& step, const RecordedRequest& request) {
  // The usage objects stay even when they are empty, because clients expect to find them.
  json first_usage = json::object();
  json last_usage = json::object();
  if (step.reports_usage) {
    first_usage = {{"input_tokens", request.input_tokens()},
                   {"cache_read_input_tokens", ReplyServer::kCacheReadTokens},
                   {"cache_creation_input_tokens", ReplyServer::kCacheWriteTokens},
                   {"output_tokens", 1}};
    last_usage = {{"input_tokens", nullptr}, {"output_tokens", step.output_tokens}};
  }
  const json message = {{"id", "msg_local"},        {"type", "message"},
                        {"role", "assistant"},      {"model", request.model},
                        {"content", json::array()}, {"stop_reason", nullptr},
                        {"stop_sequence", nullptr}, {"usage", first_usage}};
  EventStream stream{named_event("message_start", {{"message", message}}), named_event("ping")};
  std::vector<std::string>& events = stream.events;
  events = {block_start(0, {{"type", "thinking"}, {"thinking", ""}, {"signature", ""}}),
            block_delta(0, "thinking", kThought), block_delta(0, "signature", "c2lnbmVk"),
            named_event("content_block_stop", {{"index", 0}}),
            block_start(1, {{"type", "text"}, {"text", ""}})};
  for (const std::string& piece : text_pieces(step)) {
    events.push_back(block_delta(1, "text", piece));
  }
  if (step.fault == Fault::error_in_stream) {
    events.push_back(named_event(
        "error", {{"error", {{"type", "overloaded_error"}, {"message", "Overloaded"}}}}));
  }
  if (breaks_midway(step.fault)) return stream;

  json ending = {{"stop_reason", step.fault == Fault::cut_off ? "max_tokens" : "end_turn"},
                 {"stop_sequence", nullptr}};
  if (step.fault == Fault::refusal) {
    ending["stop_reason"] = "refusal";
    ending["stop_details"] = {
        {"type", "refusal"}, {"category", "frontier_llm"}, {"explanation", kRefusalReason}};
  }
  events.push_back(named_event("content_block_stop", {{"index", 1}}));
  events.push_back(named_event("message_delta", {{"delta", ending}, {"usage", last_usage}}));
  events.push_back(named_event("message_stop"));
  return stream;
}

EventStream openai_stream(const ScriptStep& step, const RecordedRequest& request) {
  const auto chunk = [&](const json& choices, const json& usage) {
    const json data = {{"id", "chatcmpl-local"}, {"object", "chat.completion.chunk"},
                       {"created", 0},           {"model", request.model},
                       {"choices", choices},     {"usage", usage}};
    return "data: " + to_text(data) + "\n\n";
  };
  const auto delta = [&](const json& change, const json& finish_reason = nullptr) {
    const json choice = {{"index", 0}, {"delta", change}, {"finish_reason", finish_reason}};
    return chunk(json::array({choice}), nullptr);
  };
  EventStream stream{delta({{"role", "assistant"}, {"content", nullptr}}), ": keep-alive\n\n"};
  std::vector<std::string>& events = stream.events;
  events.push_back(delta({{"reasoning_content", kThought}}));
  for (const std::string& piece : text_pieces(step)) events.push_back(delta({{"content", piece}}));
  if (step.fault == Fault::error_in_stream) {
    const RawResponse error =
        error_response(Dialect::openai, 500, "server_error", "server_is_overloaded", "Overloaded");
    events.push_back("data: " + error.body + "\n\ndata: [DONE]\n\n");
  }
  if (breaks_midway(step.fault)) return stream;

  if (step.fault == Fault::refusal) events.push_back(delta({{"refusal", kRefusalReason}}));
  events.push_back(delta(json::object(), step.fault == Fault::cut_off ? "length" : "stop"));
  if (step.reports_usage) {
    const int prompt_tokens =
        request.input_tokens() + ReplyServer::kCacheReadTokens + ReplyServer::kCacheWriteTokens;
    const json cache = {{"cached_tokens", ReplyServer::kCacheReadTokens},
                        {"cache_write_tokens", ReplyServer::kCacheWriteTokens}};
    events.push_back(chunk(json::array(), {{"prompt_tokens", prompt_tokens},
                                           {"prompt_tokens_details", cache},
                                           {"completion_tokens", step.output_tokens},
                                           {"total_tokens", prompt_tokens + step.output_tokens}}));
  }
  events.emplace_back("data: [DONE]\n\n");
  return stream;
}

json model_entry(Dialect dialect, const std::string& model) {
  if (dialect == Dialect::openai) {
    return {{"id", model}, {"object", "model"}, {"created", 0}, {"owned_by", "reply_server"}};
  }
  return {{"id", model},
          {"type", "model"},
          {"display_name", model},
          {"created_at", "2026-01-01T00:00:00Z"},
          {"max_tokens", model.find("small") == std::string::npos ? 128000 : 8192}};
}

std::string content_text(const json& content) {
  if (content.is_string()) return content.get<std::string>();
  std::string text;
  for (const json& part : content) text += part.value("text", "");
  return text;
}

}  // namespace

EventStream event_stream(Dialect dialect, const ScriptStep& step, const RecordedRequest& request) {
  return dialect == Dialect::anthropic ? anthropic_stream(step, request)
                                       : openai_stream(step, request);
}

RawResponse error_response(Dialect dialect, int status, const std::string& type,
                           const std::string& code, const std::string& message) {
  json body = {{"error", {{"type", type}, {"message", message}}}};
  if (dialect == Dialect::anthropic) {
    body["type"] = "error";
  } else {
    body["error"]["code"] = code;
    body["error"]["param"] = nullptr;
  }
  return {status, to_text(body)};
}

std::optional<RawResponse> fault_response(Dialect dialect, Fault fault, const std::string& key) {
  const bool is_anthropic = dialect == Dialect::anthropic;
  switch (fault) {
    case Fault::rate_limit: {
      RawResponse response =
          error_response(dialect, 429, "rate_limit_error", "rate_limit_exceeded", "Slow down.");
      response.headers = {{"retry-after", "1"}, {"retry-after-ms", "20"}};
      return response;
    }
    case Fault::overloaded:
      return error_response(dialect, is_anthropic ? 529 : 503, "overloaded_error",
                            "server_is_overloaded", "Overloaded");
    case Fault::gateway_page:
      return RawResponse{
          502, "<html>\n<h1>Bad Gateway</h1>\n</html>", {{"content-type", "text/html"}}};
    case Fault::prompt_too_long:
      return error_response(dialect, 400, "invalid_request_error", "context_length_exceeded",
                            is_anthropic ? "prompt is too long" : "Too many input tokens.");
    case Fault::bad_request:
      return error_response(dialect, 400, "invalid_request_error", "invalid_value",
                            "This request is not valid.");
    case Fault::bad_key:
      return error_response(dialect, 401, "authentication_error", "invalid_api_key",
                            "Unknown API key: " + key);
    case Fault::no_credit:
      return is_anthropic ? error_response(dialect, 400, "invalid_request_error", "",
                                           "Your credit balance is too low.")
                          : error_response(dialect, 429, "insufficient_quota", "insufficient_quota",
                                           "The quota is used up.");
    default:
      return std::nullopt;
  }
}

RawResponse model_response(Dialect dialect, const std::string& model) {
  return {200, to_text(model_entry(dialect, model))};
}

RawResponse model_list_response(Dialect dialect, const std::vector<std::string>& models) {
  json list = {{"object", "list"}, {"data", json::array()}, {"has_more", false}};
  for (const std::string& model : models) list["data"].push_back(model_entry(dialect, model));
  return {200, to_text(list)};
}

void read_prompt(RecordedRequest& request) {
  const json body = json::parse(request.body, nullptr, false);
  if (!body.is_object()) return;
  request.model = body.value("model", "");
  request.output_cap = body.value("max_tokens", body.value("max_completion_tokens", 0));
  request.system = content_text(body.value("system", json("")));
  for (const json& message : body.value("messages", json::array())) {
    std::string& part = message.value("role", "") == "user" ? request.user : request.system;
    part += content_text(message.value("content", json("")));
  }
}

}  // namespace autokernel
