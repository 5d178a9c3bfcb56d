#include "responses.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

using nlohmann::json;

constexpr const char* kRefusalReason = "This request was declined by policy.";

bool breaks_midway(Fault fault) {
  return fault == Fault::error_in_stream || fault == Fault::dropped_connection ||
         fault == Fault::no_stop_reason || fault == Fault::stall || fault == Fault::keep_alives;
}

/// Short pieces that end between characters, as tokens do.
std::vector<std::string> pieces_of(const std::string& text, Fault fault) {
  constexpr std::size_t kPieceBytes = 24;
  std::vector<std::string> pieces;
  for (const char byte : valid_utf8(text)) {
    const bool starts_character = (static_cast<unsigned char>(byte) & 0xC0) != 0x80;
    if (pieces.empty() || (starts_character && pieces.back().size() >= kPieceBytes)) {
      pieces.emplace_back();
    }
    pieces.back() += byte;
  }
  if (breaks_midway(fault)) pieces.resize((pieces.size() + 1) / 2);
  return pieces;
}

std::string id_of_call(const RecordedRequest& request, int number) {
  return fmt::format("call_{}_{}", request.turns, number);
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
            block_delta(0, "thinking", kThought), block_delta(0, "signature", request.binding),
            named_event("content_block_stop", {{"index", 0}}),
            block_start(1, {{"type", "text"}, {"text", ""}})};
  for (const std::string& piece : pieces_of(step.text, step.fault)) {
    events.push_back(block_delta(1, "text", piece));
  }
  int index = 1;
  for (const ScriptCall& call : step.calls) {
    events.push_back(named_event("content_block_stop", {{"index", index++}}));
    events.push_back(block_start(index, {{"type", "tool_use"},
                                         {"id", id_of_call(request, index)},
                                         {"name", call.name},
                                         {"input", json::object()}}));
    for (const std::string& piece : pieces_of(call.arguments, step.fault)) {
      const json delta = {{"type", "input_json_delta"}, {"partial_json", piece}};
      events.push_back(named_event("content_block_delta", {{"index", index}, {"delta", delta}}));
    }
  }
  if (step.fault == Fault::error_in_stream) {
    events.push_back(named_event(
        "error", {{"error", {{"type", "overloaded_error"}, {"message", "Overloaded"}}}}));
  }
  if (breaks_midway(step.fault)) return stream;

  json ending = {{"stop_reason", step.fault == Fault::cut_off ? "max_tokens"
                                 : step.calls.empty()         ? "end_turn"
                                                              : "tool_use"},
                 {"stop_sequence", nullptr}};
  if (step.fault == Fault::refusal) {
    ending["stop_reason"] = "refusal";
    ending["stop_details"] = {
        {"type", "refusal"}, {"category", "frontier_llm"}, {"explanation", kRefusalReason}};
  }
  events.push_back(named_event("content_block_stop", {{"index", index}}));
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
  if (!request.tools.empty()) events.push_back(delta({{"reasoning_content", request.binding}}));
  for (const std::string& piece : pieces_of(step.text, step.fault))
    events.push_back(delta({{"content", piece}}));
  for (int index = 0; index < std::ssize(step.calls); ++index) {
    const auto add = [&](json call) {
      call["index"] = index;
      events.push_back(delta({{"tool_calls", json::array({call})}}));
    };
    add({{"id", id_of_call(request, index)},
         {"type", "function"},
         {"function", {{"name", step.calls[index].name}, {"arguments", ""}}}});
    for (const std::string& piece : pieces_of(step.calls[index].arguments, step.fault)) {
      add({{"function", {{"arguments", piece}}}});
    }
  }
  if (step.fault == Fault::error_in_stream) {
    const RawResponse error =
        error_response(Dialect::openai, 500, "server_error", "server_is_overloaded", "Overloaded");
    events.push_back("data: " + error.body + "\n\ndata: [DONE]\n\n");
  }
  if (breaks_midway(step.fault)) return stream;

  if (step.fault == Fault::refusal) events.push_back(delta({{"refusal", kRefusalReason}}));
  events.push_back(delta(json::object(), step.fault == Fault::cut_off ? "length"
                                         : step.calls.empty()         ? "stop"
                                                                      : "tool_calls"));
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

class ResponsesStream {
 public:
  ResponsesStream(const ScriptStep& step, const RecordedRequest& request) : step_(step) {
    response_ = {
        {"id", "resp_local"},     {"object", "response"},    {"created_at", 0},
        {"model", request.model}, {"status", "in_progress"}, {"output", json::array()},
        {"tools", json::array()}, {"tool_choice", "auto"},   {"parallel_tool_calls", true}};
    stream.opening = event("created", {{"response", response_}});
    stream.ping = ": keep-alive\n\n";
    json item = open({{"type", "reasoning"}, {"summary", json::array()}});
    item["encrypted_content"] = kThought + request.binding;
    close(item);
    if (!step.text.empty() || step.fault == Fault::refusal) add_message();
    for (const ScriptCall& call : step.calls) add_call(call, id_of_call(request, index()));
    if (step.fault == Fault::error_in_stream) {
      response_["error"] = {{"code", "server_error"}, {"message", "Overloaded"}};
      end("failed");
    }
    if (breaks_midway(step.fault)) return;

    if (step.reports_usage) {
      const int input =
          request.input_tokens() + ReplyServer::kCacheReadTokens + ReplyServer::kCacheWriteTokens;
      const json cache = {{"cached_tokens", ReplyServer::kCacheReadTokens},
                          {"cache_write_tokens", ReplyServer::kCacheWriteTokens}};
      response_["usage"] = {{"input_tokens", input},
                            {"input_tokens_details", cache},
                            {"output_tokens", step.output_tokens},
                            {"output_tokens_details", {{"reasoning_tokens", 0}}},
                            {"total_tokens", input + step.output_tokens}};
    }
    if (step.fault == Fault::cut_off)
      response_["incomplete_details"]["reason"] = "max_output_tokens";
    end(step.fault == Fault::cut_off ? "incomplete" : "completed");
  }

  EventStream stream;

 private:
  int index() const { return static_cast<int>(response_["output"].size()); }

  std::string event(const std::string& name, json data) {
    data["sequence_number"] = sequence_++;
    return named_event("response." + name, data);
  }

  void add(const std::string& name, json data) {
    data["output_index"] = index();
    if (!data.contains("item")) data["item_id"] = fmt::format("item_{}", index());
    stream.events.push_back(event(name, data));
  }

  json open(json item) {
    item["id"] = fmt::format("item_{}", index());
    item["status"] = "in_progress";
    add("output_item.added", {{"item", item}});
    return item;
  }

  void close(json item) {
    item["status"] = "completed";
    if (!breaks_midway(step_.fault)) add("output_item.done", {{"item", item}});
    response_["output"].push_back(item);
  }

  void add_message() {
    json item = open({{"type", "message"},
                      {"role", "assistant"},
                      {"content", json::array()},
                      {"phase", step_.calls.empty() ? "final_answer" : "commentary"}});
    json part = {{"type", "output_text"}, {"text", ""}, {"annotations", json::array()}};
    add("content_part.added", {{"content_index", 0}, {"part", part}});
    for (const std::string& piece : pieces_of(step_.text, step_.fault)) {
      add("output_text.delta",
          {{"content_index", 0}, {"delta", piece}, {"logprobs", json::array()}});
    }
    if (step_.fault == Fault::refusal)
      add("refusal.delta", {{"content_index", 1}, {"delta", kRefusalReason}});
    part["text"] = step_.text;
    item["content"].push_back(part);
    close(item);
  }

  void add_call(const ScriptCall& call, const std::string& id) {
    json item =
        open({{"type", "function_call"}, {"call_id", id}, {"name", call.name}, {"arguments", ""}});
    for (const std::string& piece : pieces_of(call.arguments, step_.fault)) {
      add("function_call_arguments.delta", {{"delta", piece}});
    }
    item["arguments"] = call.arguments;
    close(item);
  }

  void end(const std::string& status) {
    response_["status"] = status;
    stream.events.push_back(event(status, {{"response", response_}}));
  }

  const ScriptStep& step_;
  json response_;
  int sequence_ = 0;
};

json model_entry(Dialect dialect, const std::string& model) {
  if (dialect != Dialect::anthropic) {
    return {{"id", model}, {"object", "model"}, {"created", 0}, {"owned_by", "reply_server"}};
  }
  return {{"id", model},
          {"type", "model"},
          {"display_name", model},
          {"created_at", "2026-01-01T00:00:00Z"},
          {"max_tokens", model.find("small") == std::string::npos ? 128000 : 8192}};
}

}  // namespace

EventStream event_stream(Dialect dialect, const ScriptStep& step, const RecordedRequest& request) {
  if (dialect == Dialect::responses) return ResponsesStream(step, request).stream;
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
  for (const std::string& model : models) {
    list["data"].push_back(model_entry(dialect, model));
    list["data"].back()["pricing"] = {{"prompt", "0.000001"}, {"completion", "0.00018"}};
  }
  return {200, to_text(list)};
}

}  // namespace autokernel
