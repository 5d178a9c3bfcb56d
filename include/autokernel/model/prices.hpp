#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "autokernel/model/provider.hpp"

namespace autokernel::model {

/// The list prices for a request whose prompt has that many tokens; unset for an unknown model.
std::optional<Prices> list_prices(std::string_view model, std::int64_t prompt_tokens = 0);

std::int64_t prompt_tokens(const TokenCounts& tokens);

double cost_usd(const TokenCounts& tokens, const Prices& prices);

}  // namespace autokernel::model
