#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "autokernel/support/stop.hpp"

namespace autokernel {

/// What goes wrong, in the words of whichever protocol the request used.
enum class Fault {
  none,
  // A client should try again.
  bad_request,
  rate_limit,          ///< 429 that asks for a wait of 20 ms.
  overloaded,          ///< 529 or 503.
  gateway_page,        ///< 502 with an HTML body.
  error_in_stream,     ///< 200, half the text, then an error event.
  dropped_connection,  ///< 200, half the text, then the socket closes.
  no_stop_reason,      ///< 200, half the text, then an orderly end.
  stall,               ///< 200, half the text, then silence until the client leaves.
  keep_alives,         ///< The same, but with pings.
  // The request has its answer.
  cut_off,
  refusal,
  prompt_too_long,
  // No later request could succeed.
  bad_key,  ///< 401 that echoes the key.
  no_credit,
};

struct RawResponse {
  int status = 200;
  std::string body;
  std::map<std::string, std::string> headers;
};

/// What the server's model thinks. Before a call, it is followed by RecordedRequest::binding.
inline constexpr const char* kThought = "Draft: this is thinking, not part of the reply.";

struct ScriptCall {
  std::string name;
  std::string arguments = "{}";
};

/// The answer to one request for a reply.
struct ScriptStep {
  std::string text;
  Fault fault = Fault::none;
  Seconds thinking_time{0};        ///< Spent before the text, sending pings.
  std::optional<RawResponse> raw;  ///< If set, sent as it is instead.
  int output_tokens = 500;         ///< To report.
  bool reports_usage = true;
  std::vector<ScriptCall> calls;  ///< After the text.
};

struct RecordedRequest {
  std::string method;
  std::string path;
  std::map<std::string, std::string> headers;  ///< Names in lower case.
  std::string body;
  std::string model;  ///< The rest is read from the body.
  std::string system;
  std::string user;
  int output_cap = 0;
  std::vector<std::string> tools;
  int turns = 0;        ///< The model's earlier replies.
  int thoughts = 0;     ///< How many of them came back with their thinking.
  std::string answer;   ///< All that follows the last of them.
  std::string binding;  ///< A hash of the conversation, which the next thinking is signed with.
  std::string problem;  ///< Why a hosted API would turn the request down, as this server does.
  std::size_t text_bytes = 0;

  /// What the server counts besides the cache: 1,000 tokens, or more for a long prompt.
  int input_tokens() const;
};

struct ReplyServerOptions {
  std::string key;                  ///< Empty: none is needed.
  std::vector<std::string> models;  ///< Empty: every name is accepted.
  bool has_models_endpoint = true;
  int loading_lookups = 0;  ///< So many get a 503 first.
  bool reports_usage = true;
  /// Answers, one call at a time, when the queue is empty. With no answer from it either, the
  /// server says 402, which stops a run instead of letting it spin. It must not call the server.
  std::function<std::optional<ScriptStep>(const RecordedRequest&)> fallback;
};

/// A stand-in for a model's API on 127.0.0.1. It speaks Anthropic Messages, and OpenAI Responses
/// and Chat Completions, and may be used from any thread.
class ReplyServer {
 public:
  /// Reported with each whole reply.
  static constexpr int kCacheReadTokens = 2000;
  static constexpr int kCacheWriteTokens = 400;

  explicit ReplyServer(ReplyServerOptions options = {});
  ~ReplyServer();
  ReplyServer(const ReplyServer&) = delete;
  ReplyServer& operator=(const ReplyServer&) = delete;

  int port() const;
  /// "http://127.0.0.1:PORT", which serves as --base-url for every provider.
  std::string url() const;

  void add(ScriptStep step);
  void add_reply(std::string text);
  void add_fault(Fault fault, std::string text = "The start of a reply");
  void add_raw(RawResponse response);

  /// Every request so far, in order.
  std::vector<RecordedRequest> requests() const;
  /// Only those that asked for a reply.
  std::vector<RecordedRequest> prompts() const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

/// Removes every ANTHROPIC_*, OPENAI_* and OPENROUTER_* variable from this process, so that a test
/// cannot reach a hosted API or spend the developer's money.
void clear_provider_variables();

}  // namespace autokernel
