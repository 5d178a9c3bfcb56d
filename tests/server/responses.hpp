#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reply_server.hpp"

// What the test server says, apart from how it is sent.
namespace autokernel {

enum class Dialect { anthropic, openai, responses };

struct EventStream {
  std::string opening;
  std::string ping;
  std::vector<std::string> events;  ///< All that follows the thinking time.
};

EventStream event_stream(Dialect dialect, const ScriptStep& step, const RecordedRequest& request);

/// `type` is Anthropic's error type, and `code` OpenAI's error code.
RawResponse error_response(Dialect dialect, int status, const std::string& type,
                           const std::string& code, const std::string& message);

/// Unset for the faults that happen inside a stream.
std::optional<RawResponse> fault_response(Dialect dialect, Fault fault, const std::string& key);

RawResponse model_response(Dialect dialect, const std::string& model);
RawResponse model_list_response(Dialect dialect, const std::vector<std::string>& models);

}  // namespace autokernel
