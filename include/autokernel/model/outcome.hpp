#pragma once

#include <optional>
#include <string>

#include "autokernel/model/http.hpp"
#include "autokernel/model/provider.hpp"

namespace autokernel::model {

/// How one try at a request ended.
enum class Ending {
  // The request has its answer.
  complete,
  cut_off,
  refused,
  prompt_too_long,
  rejected,
  // Another try may work.
  unavailable,  ///< Nothing was generated, so trying again is free.
  broken,       ///< The reply broke off and may have been billed.
  // No later request could succeed.
  bad_key,
  forbidden,
  no_credit,
  not_found,
  bad_setting,
  redirected,
};

struct Outcome {
  Ending ending = Ending::broken;
  std::string detail;  ///< In the server's words, so it may hold a key or be of any length.
  std::optional<Seconds> retry_after;
  std::string text;
  std::optional<TokenCounts> tokens;
  std::optional<double> reported_cost_usd;
};

/// What an error body means. `status` is 0 for an error that came inside a stream.
Outcome classify_error(int status, std::string_view body);

/// What a response that is no success means, its headers included.
Outcome classify_response(const HttpResponse& response);

}  // namespace autokernel::model
