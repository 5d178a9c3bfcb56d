#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "outcome.hpp"

namespace autokernel::model {

std::int64_t prompt_tokens(const TokenCounts& tokens);

double cost_usd(const TokenCounts& tokens, const Prices& prices);

/// How long a prompt is, and how many tokens a server can make of it.
struct PromptSize {
  /// No token is shorter than a byte, and a chat template adds a few of its own.
  PromptSize(std::size_t text_bytes)  // NOLINT(google-explicit-constructor)
      : bytes(text_bytes), most_tokens(static_cast<std::int64_t>(text_bytes) + 256) {}

  /// Goes by the server's own count as far as there is one, which also covers hidden thinking.
  explicit PromptSize(const Prompt& prompt);

  /// Turn::tokens for the reply to this prompt.
  std::int64_t most_tokens_after(const Metering& metering, int output_cap) const;

  std::size_t bytes;
  std::int64_t most_tokens;
};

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
  Prices published;  ///< By a router. It may route to a dearer server, so these only raise a guess.

  /// The user's, else the listed ones, else for a model that needs a key the dearest listed.
  std::optional<Prices> prices(std::int64_t prompt_tokens = 0) const;
  bool is_guess() const;

  /// The most that a request can cost.
  double ceiling_usd(PromptSize prompt, int output_cap) const;

  /// The highest cap, up to `output_cap`, whose ceiling is within `usd`.
  int affordable_cap(PromptSize prompt, int output_cap, double usd) const;

  /// A count that is missing or not credible is taken as the most that it can be.
  Charge charge(const Metering& metering, PromptSize prompt, int output_cap) const;
};

}  // namespace autokernel::model
