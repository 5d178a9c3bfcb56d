#pragma once

#include <optional>
#include <string>

#include "autokernel/support/text.hpp"
#include "endpoint.hpp"
#include "json_fields.hpp"
#include "outcome.hpp"

namespace autokernel::model {

struct RequestSettings {
  std::string model;
  std::string effort;
  std::optional<int> max_output_tokens;
  bool uses_max_completion_tokens = false;  ///< Chat's newer name for the cap.
  bool is_plain = false;                    ///< Without the fields for counts and caches.
};

/// What a stream has said so far.
struct Transcript {
  std::string text;
  std::string stop_reason;
  std::string refusal;
  Metering metering;
  bool is_in_thinking = false;
  bool has_ended = false;

  /// Takes a piece of output, which outdates any count of it.
  void add(const std::string& piece, bool is_thinking) {
    if (!is_thinking) text += piece;
    if (trim(piece).empty()) return;
    metering.generated_bytes += piece.size();
    metering.shows_thinking |= is_thinking;
    metering.is_final = false;
  }
};

/// Reads the dollars that OpenRouter and some gateways add to either protocol's usage.
void read_reported_cost(const Json& usage, Metering& metering);

/// All that differs between the wire protocols.
struct Protocol {
  const char* path;  ///< Under the endpoint's base URL.
  std::string (*request_body)(const Prompt&, const RequestSettings&, Service);
  /// Takes in one event of a stream, or the whole body from a server that does not stream.
  void (*read_event)(const Json& event, Transcript&);
};

extern const Protocol kAnthropicMessages;
extern const Protocol kOpenAiChat;

/// Leaves room to think and then rewrite a whole kernel.
inline constexpr int kDefaultOutputTokens = 64000;

}  // namespace autokernel::model
