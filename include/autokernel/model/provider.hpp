#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "autokernel/support/source_tree.hpp"
#include "autokernel/support/stop.hpp"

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

  /// The model's name for the ledger. Read it after verify(), which may learn it from the server.
  virtual std::string model() const = 0;

  /// Whether replies will carry a cost, which a dollar budget needs.
  virtual bool knows_cost() const = 0;

  /// Throws Error for a wrong key, model name, address or path, without spending a token.
  virtual void verify() = 0;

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

/// How long a provider waits. Only tests change it.
struct Patience {
  Seconds silence{900};       ///< Without a byte. A model may think for minutes and send nothing.
  Seconds outage{12 * 3600};  ///< Of waits between the tries of one request.
  Seconds command{2 * 3600};  ///< For the `command` provider's program to finish.
  std::function<void(Seconds)> sleep = sleep_unless_stopped;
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
  Patience patience;
};

/// "anthropic" or "openai" if the environment holds a key for it.
std::optional<std::string> provider_with_key();

/// Throws Error if the options are incomplete or do not belong together.
std::unique_ptr<Provider> make_provider(const ProviderOptions& options);

}  // namespace autokernel
