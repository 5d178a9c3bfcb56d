#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "autokernel/model/provider.hpp"
#include "http.hpp"

namespace autokernel::model {

/// How one try at a request ended.
enum class Ending {
  // The request has its answer.
  complete,
  cut_off,
  refused,
  prompt_too_long,
  // Another try may work.
  unavailable,  ///< The server is busy or away.
  broken,       ///< What came was no whole reply.
  rejected,     ///< It turned the request down, or sent an empty reply.
  // A mistake in the settings, unless the server has answered well before.
  forbidden,
  not_found,
  redirected,
  // No later request could succeed.
  bad_key,
  no_credit,
};

/// What a try shows of its cost.
struct Metering {
  std::optional<TokenCounts> tokens;
  std::optional<double> cost_usd;
  bool may_have_generated = false;  ///< Thinking can be hidden, and is billed all the same.
  bool is_final = false;            ///< Nothing was generated after the output was counted.
  std::size_t generated_bytes = 0;  ///< Of text and of the thinking that was shown.
  bool shows_thinking = false;
  bool counts_thinking_apart = false;  ///< Then the output cap may not cover it.
};

struct Outcome {
  Ending ending = Ending::broken;
  std::string detail;  ///< In the server's words, so it may hold a key or be of any length.
  std::optional<Seconds> retry_after;
  std::string text;
  Metering metering;
  Turn turn;                     ///< The calls and the `verbatim` of a complete reply.
  bool is_server_fault = false;  ///< Status 500 or 501, which is also how a chat template fails.
  bool names_tools = false;      ///< As what the server does not take.
  std::string error_body;        ///< In lower case. It may name a field of the request.
};

/// What an error body means. `status` is 0 for an error that came inside a stream.
Outcome classify_error(int status, std::string_view body);

/// What a response that is no success means, its headers included.
Outcome classify_response(const HttpResponse& response);

}  // namespace autokernel::model
