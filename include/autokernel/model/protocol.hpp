#pragma once

#include <optional>
#include <string>

#include "autokernel/model/endpoint.hpp"
#include "autokernel/model/json_fields.hpp"
#include "autokernel/model/outcome.hpp"

namespace autokernel::model {

struct RequestSettings {
  std::string model;
  std::string effort;
  std::optional<int> max_output_tokens;
};

/// What a stream has said so far.
struct Transcript {
  std::string text;
  std::string stop_reason;
  std::string refusal;
  std::optional<TokenCounts> tokens;
  std::optional<double> cost_usd;
  bool has_generated = false;  ///< Text or thinking, either of which is billed.
  bool has_ended = false;
};

/// All that differs between the wire protocols.
struct Protocol {
  const char* path;  ///< Under the endpoint's base URL.
  std::string (*request_body)(const Prompt&, const RequestSettings&, Service);
  /// Takes in one event of a stream, or the whole body from a server that does not stream.
  void (*read_event)(const Json& event, Transcript&);
};

extern const Protocol kAnthropicMessages;
extern const Protocol kOpenAiChat;

/// Anthropic requires a cap. This one leaves room to think and then rewrite a whole kernel.
inline constexpr int kAnthropicOutputTokens = 64000;

}  // namespace autokernel::model
