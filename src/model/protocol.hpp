#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "autokernel/conversation/json_fields.hpp"
#include "autokernel/support/text.hpp"
#include "endpoint.hpp"
#include "outcome.hpp"

namespace autokernel::model {

struct RequestSettings {
  std::string model;
  std::string effort;
  std::optional<int> max_output_tokens;
  bool uses_max_completion_tokens = false;  ///< Chat's newer name for the cap.
  bool is_plain = false;                    ///< Without the fields for caches and thinking.
  bool asks_for_usage = true;  ///< Given up last, since without it each reply counts at its cap.
};

enum class Piece { text, thinking, arguments };

/// A block, an item or a call of a reply, in its protocol's JSON.
struct Part {
  Json index;  ///< By which later events name it.
  Json body;
  std::string arguments;  ///< Of a call, as far as they have come.
};

/// What a stream has said so far.
struct Transcript {
  std::string text;
  std::vector<Part> parts;
  Json extras = Json::object();  ///< Chat's other fields that go back, such as its thinking.
  std::string stop_reason;
  std::string refusal;
  std::string error;  ///< An error object that came inside an ordinary event.
  Metering metering;
  std::size_t reply_bytes = 0;
  std::size_t thinking_bytes = 0;
  bool is_in_thinking = false;
  bool has_streamed_item = false;  ///< The item under way has come in pieces.
  bool has_ended = false;

  /// Takes a piece of output, which outdates any count of it.
  void add(const std::string& piece, Piece kind = Piece::text);

  /// The latest part of this index, or with no index the latest of all. Null if there is none.
  Part* part_at(const Json& index);
};

/// All that differs between the wire protocols.
struct Protocol {
  const char* path;  ///< Under the endpoint's base URL.
  /// A turn has its `verbatim` only if this protocol and model wrote it.
  std::string (*request_body)(const Prompt&, const RequestSettings&, Service);
  /// Takes in one event of a stream, or the whole body from a server that does not stream.
  void (*read_event)(const Json& event, Transcript&);
  /// The calls and the `verbatim` of a whole reply.
  Turn (*turn_of)(const Transcript&);
};

extern const Protocol kAnthropicMessages;
extern const Protocol kOpenAiChat;
extern const Protocol kOpenAiResponses;

// What the protocols share.

/// Adds a piece, if it is text, to the end of the object's field.
void append_field(Json& object, const char* name, const Json& piece);

/// Some servers send an object where the others send its text.
std::string arguments_text(const Json& arguments);

/// Servers fail on a history that holds arguments which are no JSON object.
std::string sendable_arguments(const std::string& arguments);

/// For the protocols that have no field for `is_error`.
std::string marked_result(const ToolCall& call);

/// Makes up an id if the server's is missing or taken.
const ToolCall& add_call(Turn& turn, std::string id, std::string name,
                         const std::string& arguments);

/// An id that every server takes.
std::string call_id(const std::string& seed);

/// OpenAI's mark on the end of the system part.
void mark_cache_breakpoint(Json& body, Json& part, const Prompt& prompt);

/// Requests that share this label are routed to the same cache.
void add_cache_label(Json& body, const Prompt& prompt, Service service);

/// Anthropic's mark.
Json cache_control();

/// The words start the counts' names: "prompt" and "completion", or "input" and "output".
void read_openai_usage(const Json& usage, const std::string& input_word,
                       const std::string& output_word, Metering& metering);

/// Reads the dollars that OpenRouter and some gateways add to any protocol's usage.
void read_reported_cost(const Json& usage, Metering& metering);

/// Leaves room to think and then rewrite a whole kernel.
inline constexpr int kDefaultOutputTokens = 64000;

}  // namespace autokernel::model
