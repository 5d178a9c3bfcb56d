#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "endpoint.hpp"
#include "outcome.hpp"

namespace autokernel::model {

struct ModelLookup {
  std::string model;                         ///< The name to use from now on.
  std::optional<std::int64_t> output_limit;  ///< In tokens, if the server says.
  std::optional<Outcome> failure;            ///< `unavailable` if the server did not answer.
  bool is_loading = false;
  Prices prices;  ///< Zero unless the server publishes them.
};

/// Asks the server's free endpoints about the key and the model. A server that lacks them, or is
/// busy, gets the benefit of the doubt. With `may_substitute`, a server's only model is chosen.
ModelLookup look_up_model(const Endpoint& endpoint, const std::string& model, bool may_substitute);

}  // namespace autokernel::model
