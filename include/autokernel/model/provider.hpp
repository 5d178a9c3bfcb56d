#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "autokernel/support/files.hpp"

namespace autokernel {

struct Prompt {
  std::string system;  ///< The same all through a run, so providers cache it.
  std::string user;

  /// Both parts as one text, as `autokernel prompt` prints them.
  std::string joined() const { return system + "\n" + user; }
};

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
    failed,           ///< This request failed for good; the next may work.
    exhausted,        ///< The provider has no more replies.
  };
  Kind kind = Kind::complete;
  std::string text;
  std::string detail;                 ///< Why the kind is not `complete`. Never holds a key.
  std::optional<TokenCounts> tokens;  ///< Over all tries; unset if the provider reported none.
  std::optional<double> cost_usd;     ///< Unset if unknown.
};

/// Receives short notices for the terminal, such as "rate limited, next try in 30 s".
using Notice = std::function<void(const std::string&)>;

class Provider {
 public:
  virtual ~Provider() = default;

  /// The model's name for the ledger.
  virtual std::string model() const = 0;

  /// Whether replies will carry a cost, which a dollar budget needs.
  virtual bool knows_cost() const = 0;

  /// Throws Error for a wrong key, model name, address or path, without spending a token.
  virtual void verify() = 0;

  /// Waits out rate limits and outages. Throws Error where no later request could succeed (a bad
  /// key, no credit), and Stopped within a second of a stop request.
  virtual Reply ask(const Prompt& prompt, const Notice& notice) = 0;
};

/// US dollars per million tokens.
struct Prices {
  double input = 0;
  double cache_read = 0;
  double cache_write = 0;
  double output = 0;
};

/// Empty fields take the environment's value or the provider's default.
struct ProviderOptions {
  std::string name;  ///< anthropic, openai, command or files.
  std::string model;
  std::string base_url;
  std::string effort;
  std::optional<int> max_output_tokens;
  std::optional<Prices> prices;
  std::string command;   ///< For `command`: a shell command line.
  fs::path replies;      ///< For `files`: a folder of replies, served in name order.
  int replies_used = 0;  ///< For `files`: how many a resumed run has consumed already.
};

/// "anthropic" or "openai" if the environment holds a key for it.
std::optional<std::string> provider_with_key();

/// Throws Error if the options are incomplete or do not belong together.
std::unique_ptr<Provider> make_provider(const ProviderOptions& options);

}  // namespace autokernel
