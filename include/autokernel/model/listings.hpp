#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "autokernel/model/provider.hpp"

// What src/model/data/models.json says about models.
namespace autokernel::model {

/// `service` is a key of "defaults".
std::string default_model(const char* service);

/// `trait` is a key of "name_prefixes".
bool has_trait(std::string_view model, const char* trait);

/// The list prices for a request whose prompt has that many tokens; unset for an unknown model.
std::optional<Prices> list_prices(std::string_view model, std::int64_t prompt_tokens = 0);

/// For each kind of token, the most that any listed model charges, or `least` if that is more.
Prices dearest_prices(std::int64_t prompt_tokens, const Prices& least = {});

}  // namespace autokernel::model
