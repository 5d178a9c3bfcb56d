#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "autokernel/conversation/conversation.hpp"
#include "autokernel/model/budget.hpp"
#include "autokernel/support/source_tree.hpp"
#include "autokernel/support/stop.hpp"

namespace autokernel {

struct TokenCounts {
  std::int64_t input = 0;  ///< Excludes the two cache counts.
  std::int64_t cache_read = 0;
  std::int64_t cache_write = 0;
  std::int64_t output = 0;
};

struct Reply {
  enum class Kind {
    complete,
    cut_off,          ///< Hit the output limit. Its text must not be applied.
    refused,          ///< `detail` has the provider's reason.
    prompt_too_long,  ///< Send a shorter prompt.
    rejected,         ///< Again and again, for no known reason. Another prompt may pass.
    over_budget,      ///< The money left pays for no useful reply.
    failed,           ///< This request failed for good; the next may work.
    exhausted,        ///< The provider has no more replies.
    tools_refused,    ///< Ask again without tools.
    awaited,          ///< The request is written out, and a later run will find its reply.
  };
  Kind kind = Kind::complete;
  std::string text;
  std::string detail;                 ///< Why the kind is not `complete`. Never holds a key.
  std::optional<TokenCounts> tokens;  ///< Over all tries; unset if the provider reported none.
  std::optional<double> cost_usd;     ///< Unset if unknown.
  bool is_estimate = false;           ///< The cost is an upper estimate.
  /// Set if the server seems to have read only part of the prompt: the length that would fit.
  std::optional<std::size_t> fitting_prompt_bytes;
  std::optional<Turn> turn;     ///< To go on with, if it is whole and the prompt had tools.
  bool is_money_short = false;  ///< The budget lowered its cap, and may pay for no other.
};

/// Receives short notices for the terminal, such as "rate limited, next try in 30 s".
using Notice = std::function<void(const std::string&)>;

class Provider {
 public:
  virtual ~Provider() = default;

  /// The model's name for the ledger. Read it after verify(), which may learn it from the server.
  virtual std::string model() const = 0;

  /// Whether replies will carry a cost, which a dollar budget needs.
  virtual bool knows_cost() const = 0;

  /// Lines for the user on where requests and the key go, and at what price.
  virtual std::string describe() const { return {}; }

  /// Makes every later request reserve its cost there. Null lifts that.
  virtual void charge_to(Budget* /*budget*/) {}

  /// Throws Error for a wrong key, model name, address or path, without spending a token.
  virtual void verify() = 0;

  /// Whether an earlier call has asked this, and the reply has come since.
  virtual bool holds_reply(const Prompt& /*prompt*/) const { return false; }

  /// Waits out rate limits and outages. Throws Error where no later request could succeed (a bad
  /// key, no credit), and Stopped within a second of a stop request. Several threads may ask at
  /// once.
  virtual Reply ask(const Prompt& prompt, const Notice& notice) = 0;
};

/// US dollars per million tokens.
struct Prices {
  double input = 0;
  double cache_read = 0;
  double cache_write = 0;
  double output = 0;
};

/// Reads the value of --price: "IN,CACHE_READ,CACHE_WRITE,OUT". Throws Error.
Prices parse_prices(std::string_view text);

/// How long a provider waits.
struct Patience {
  Seconds progress{900};            ///< For more of a reply. A model may think for minutes unseen.
  Seconds command{2 * 3600};        ///< For the `command` provider's program to finish.
  Seconds retry_unit{1};            ///< Tests shorten it.
  Seconds free_failure{20};         ///< A failure that comes later may have ended a model's work.
  Seconds free_gateway_failure{1};  ///< The same, for a server that is no vendor's own.
};

/// Empty fields take the environment's value or the provider's default.
struct ProviderOptions {
  std::string name;  ///< Of the provider, if the user named one.
  std::string model;
  std::string base_url;
  std::string effort;
  std::optional<int> max_output_tokens;
  std::optional<Prices> prices;
  std::string command;             ///< For `command`: a shell command line.
  fs::path replies;                ///< For `files`: a folder of replies, served in name order.
  int replies_used = 0;            ///< For `files`: how many a resumed run has consumed already.
  fs::path steps;                  ///< For `steps`: the folder of requests and their replies.
  bool allows_plain_http = false;  ///< Whether a key may leave this machine unencrypted.
  bool has_answered = false;       ///< Earlier this night, under these very options.
  std::string earlier_model;       ///< The one that answered then.
  Patience patience;
};

/// "anthropic" or "openai" if the environment holds a key for it.
std::optional<std::string> provider_with_key();

/// Whether the provider of this name asks a server.
bool is_http_provider(std::string_view name);

/// The provider that the options name, or else that they or the environment's keys imply.
std::optional<std::string> chosen_provider(const ProviderOptions& options);

/// Throws Error if the options are incomplete or do not belong together.
std::unique_ptr<Provider> make_provider(const ProviderOptions& options);

}  // namespace autokernel
