#include "tariff.hpp"

#include <algorithm>
#include <vector>

#include "autokernel/model/listings.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace model {
namespace {

constexpr Prices kLowestCrediblePrices{.input = 0.005, .output = 0.005};

/// What a chat template puts around a reply, or around a call and its result.
constexpr std::size_t kFramingTokens = 64;

double prompt_ceiling_usd(std::int64_t tokens, const Prices& prices) {
  return static_cast<double>(tokens) / 1e6 *
         std::max({prices.input, prices.cache_read, prices.cache_write});
}

/// Whether a server that counted `tokens` can have counted these bytes.
bool can_cover(std::int64_t tokens, std::size_t bytes, std::int64_t most_bytes_per_token) {
  return bytes == 0 ||
         (tokens > 1 && static_cast<std::int64_t>(bytes) <= (tokens + 32) * most_bytes_per_token);
}

/// Tokens take 3 to 5 bytes. Thinking gets no leeway, since it is what servers leave out.
bool has_counted_output(const Metering& metering) {
  return metering.is_final && can_cover(metering.tokens.value_or(TokenCounts{}).output,
                                        metering.generated_bytes, metering.shows_thinking ? 6 : 16);
}

}  // namespace

PromptSize::PromptSize(const Prompt& prompt) : PromptSize(prompt.opening_bytes()) {
  for (const Turn& turn : prompt.turns) {
    if (turn.tokens > 0 && can_cover(turn.tokens, bytes, 5)) most_tokens = turn.tokens;
    bytes += turn.bytes();
    // A reply can take more tokens to read than it took to write.
    most_tokens += static_cast<std::int64_t>(turn.bytes() + turn.verbatim.size() +
                                             kFramingTokens * (1 + turn.calls.size()));
  }
}

std::int64_t PromptSize::most_tokens_after(const Metering& metering, int output_cap) const {
  const TokenCounts tokens = metering.tokens.value_or(TokenCounts{});
  const std::int64_t counted = prompt_tokens(tokens);
  // A router's next request may go to a server that counts a little differently.
  return (can_cover(counted, bytes, 5) ? counted + counted / 4 : most_tokens) +
         std::max<std::int64_t>(tokens.output, has_counted_output(metering) ? 0 : output_cap);
}

std::int64_t prompt_tokens(const TokenCounts& tokens) {
  return tokens.input + tokens.cache_read + tokens.cache_write;
}

double cost_usd(const TokenCounts& tokens, const Prices& prices) {
  return (tokens.input * prices.input + tokens.cache_read * prices.cache_read +
          tokens.cache_write * prices.cache_write + tokens.output * prices.output) /
         1e6;
}

std::optional<Prices> Tariff::prices(std::int64_t prompt_tokens) const {
  if (given) return given;
  return is_guess() ? dearest_prices(prompt_tokens, published) : list_prices(model, prompt_tokens);
}

bool Tariff::is_guess() const {
  return needs_key && !given && !list_prices(model);
}

double Tariff::ceiling_usd(PromptSize prompt, int output_cap) const {
  const std::int64_t tokens = prompt.most_tokens;
  const Prices rates = prices(tokens).value_or(Prices{});
  return prompt_ceiling_usd(tokens, rates) + cost_usd({.output = output_cap}, rates);
}

int Tariff::affordable_cap(PromptSize prompt, int output_cap, double usd) const {
  const double most_usd = ceiling_usd(prompt, output_cap);
  if (usd >= most_usd) return output_cap;
  const double prompt_usd = ceiling_usd(prompt, 0);
  return static_cast<int>(output_cap * (usd - prompt_usd) / (most_usd - prompt_usd));
}

Charge Tariff::charge(const Metering& metering, PromptSize prompt, int output_cap) const {
  Charge charge{metering.tokens};
  if (!metering.tokens && !metering.may_have_generated) return charge;
  TokenCounts tokens = metering.tokens.value_or(TokenCounts{});
  const bool has_prompt = can_cover(prompt_tokens(tokens), prompt.bytes, 64);
  // The server may have cut the prompt, but so low a count may as well leave out the cache.
  const bool is_short = has_prompt && !can_cover(prompt_tokens(tokens), prompt.bytes, 8);
  if (is_short) tokens.input += static_cast<std::int64_t>(prompt.bytes / 3) - prompt_tokens(tokens);
  const bool has_output = !metering.may_have_generated || has_counted_output(metering);

  // A reported cost of next to nothing is more often a gateway that does not know the price.
  const double reported_usd = metering.is_final ? metering.cost_usd.value_or(0) : 0;
  const bool is_reported = reported_usd > cost_usd(tokens, kLowestCrediblePrices) ||
                           (metering.cost_usd && model.ends_with(":free"));
  const std::optional<Prices> rates =
      prices(has_prompt ? prompt_tokens(tokens) : prompt.most_tokens);
  if (is_reported && (!rates || is_guess())) {
    charge.usd = reported_usd;
  } else if (rates) {
    if (!has_prompt) tokens = {.output = tokens.output};
    if (!has_output) tokens.output = std::max<std::int64_t>(tokens.output, output_cap);
    const double counted_usd = cost_usd(tokens, *rates) +
                               (has_prompt ? 0 : prompt_ceiling_usd(prompt.most_tokens, *rates));
    // A gateway in front of a free server may make a cost up.
    charge.usd = counted_usd == 0 ? 0 : std::max(counted_usd, reported_usd);
    charge.is_estimate = *charge.usd > 0 && (!has_prompt || is_short || !has_output || is_guess());
  }
  return charge;
}

}  // namespace model

Prices parse_prices(std::string_view text) {
  std::vector<std::optional<double>> prices;
  for (const std::string& part : split_lines(replace_all(text, ",", "\n") + "\n")) {
    prices.push_back(parse_amount(trim(part)));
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
