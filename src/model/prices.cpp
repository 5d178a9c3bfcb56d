#include "autokernel/model/prices.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace model {
namespace {

/// Some models charge more for the whole request once its prompt passes a length.
struct LongPromptRate {
  std::int64_t above_tokens = 0;
  double input_factor = 1;
  double output_factor = 1;
};

struct Listing {
  std::string_view model;
  Prices prices;
  LongPromptRate long_prompt;
};

constexpr LongPromptRate kGpt6LongPrompt{272'000, 2, 1.5};

// As of December 2026. A cache write costs twice the input price at Anthropic, for the hour's
// lifetime that requests ask for, and 1.25 times for the GPT-6 family.
constexpr std::array kListings{
    Listing{"claude-opus-5-6", {4, 0.20, 8, 20}},
    Listing{"claude-opus-5-5", {4, 0.20, 8, 20}},
    Listing{"claude-opus-5", {5, 0.50, 10, 25}},
    Listing{"claude-opus-4-8", {5, 0.50, 10, 25}},
    Listing{"claude-sonnet-5-6", {2, 0.10, 4, 10}},
    Listing{"claude-sonnet-5-5", {2, 0.10, 4, 10}},
    Listing{"claude-sonnet-5", {2, 0.20, 4, 10}},
    Listing{"claude-fable-5-2", {8, 0.20, 16, 40}},
    Listing{"claude-fable-5-1", {10, 0.25, 20, 50}},
    Listing{"claude-fable-5", {10, 1, 20, 50}},
    Listing{"claude-haiku-5-5", {0.10, 0.01, 0.20, 0.50}, {100'000, 5, 5}},
    Listing{"claude-haiku-4-5", {1, 0.10, 2, 5}},
    Listing{"gpt-6.2-astra", {8, 0.40, 10, 40}, kGpt6LongPrompt},
    Listing{"gpt-6.2-sol", {2, 0.10, 2.5, 10}, kGpt6LongPrompt},
    Listing{"gpt-6.1-sol", {2, 0.10, 2.5, 10}, kGpt6LongPrompt},
    Listing{"gpt-6.1-terra", {1, 0.05, 1.25, 5}, kGpt6LongPrompt},
    Listing{"gpt-6-astra", {10, 1, 12.5, 50}, kGpt6LongPrompt},
    Listing{"gpt-6-luna", {0.10, 0.01, 0.125, 0.50}, kGpt6LongPrompt},
    Listing{"gpt-5.5", {5, 0.50, 5, 30}},
};

/// The name itself or a dated snapshot of it. Any other suffix is a model with its own price.
bool is_listed_as(std::string_view model, std::string_view name) {
  if (!model.starts_with(name)) return false;
  const std::string_view suffix = model.substr(name.size());
  return suffix.empty() || (suffix.starts_with("-20") && suffix.size() >= 9 &&
                            suffix.find_first_not_of("-0123456789") == std::string_view::npos);
}

std::optional<double> parse_price(std::string_view text) {
  double price = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, price);
  const bool is_valid = result.ec == std::errc() && result.ptr == end;
  return is_valid && std::isfinite(price) && price >= 0 ? std::optional(price) : std::nullopt;
}

}  // namespace

std::optional<Prices> list_prices(std::string_view model, std::int64_t prompt_tokens) {
  for (const Listing& listing : kListings) {
    if (!is_listed_as(model, listing.model)) continue;
    const Prices& base = listing.prices;
    const LongPromptRate& rate = listing.long_prompt;
    if (prompt_tokens <= rate.above_tokens) return base;
    return Prices{base.input * rate.input_factor, base.cache_read * rate.input_factor,
                  base.cache_write * rate.input_factor, base.output * rate.output_factor};
  }
  return std::nullopt;
}

std::int64_t prompt_tokens(const TokenCounts& tokens) {
  return tokens.input + tokens.cache_read + tokens.cache_write;
}

double cost_usd(const TokenCounts& tokens, const Prices& prices) {
  return (tokens.input * prices.input + tokens.cache_read * prices.cache_read +
          tokens.cache_write * prices.cache_write + tokens.output * prices.output) /
         1e6;
}

}  // namespace model

Prices parse_prices(std::string_view text) {
  std::vector<std::optional<double>> prices;
  for (const std::string& part : split_lines(replace_all(text, ",", "\n") + "\n")) {
    prices.push_back(model::parse_price(trim(part)));
  }
  if (prices.size() != 4 || std::ranges::count(prices, std::optional<double>()) > 0) {
    throw Error(
        "--price {} is not four prices. Give IN,CACHE_READ,CACHE_WRITE,OUT in US dollars per "
        "million tokens, such as 4,0.2,8,20.",
        single_line(text));
  }
  return {*prices[0], *prices[1], *prices[2], *prices[3]};
}

}  // namespace autokernel
