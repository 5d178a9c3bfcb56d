#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "outcome.hpp"

namespace autokernel::model {

std::int64_t prompt_tokens(const TokenCounts& tokens);

double cost_usd(const TokenCounts& tokens, const Prices& prices);

struct Charge {
  std::optional<TokenCounts> tokens;  ///< As far as the server counted them.
  std::optional<double> usd;          ///< Unset if no price is known.
  bool is_estimate = false;
};

/// What one model's requests cost.
struct Tariff {
  std::string model;
  std::optional<Prices> given;  ///< By --price.
  bool needs_key = false;

  /// The user's, else the listed ones, else for a model that needs a key the dearest listed.
  std::optional<Prices> prices(std::int64_t prompt_tokens = 0) const;
  bool is_guess() const;

  /// The most that a request can cost.
  double ceiling_usd(std::size_t prompt_bytes, int output_cap) const;

  /// The highest cap, up to `output_cap`, whose ceiling is within `usd`.
  int affordable_cap(std::size_t prompt_bytes, int output_cap, double usd) const;

  /// A count that is missing or not credible is taken as the most that it can be.
  Charge charge(const Metering& metering, std::size_t prompt_bytes, int output_cap) const;
};

}  // namespace autokernel::model
