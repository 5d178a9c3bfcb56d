#include "autokernel/model/backoff.hpp"
#include "autokernel/model/catalog.hpp"
#include "autokernel/model/prices.hpp"
#include "autokernel/model/providers.hpp"
#include "autokernel/model/reply_reader.hpp"
#include "autokernel/model/secrets.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel::model {
namespace {

// Code and English take 3 to 5 bytes a token.
constexpr std::int64_t kImplausibleBytesPerToken = 10;

std::optional<Reply::Kind> reply_kind(Ending ending) {
  switch (ending) {
    case Ending::complete:
      return Reply::Kind::complete;
    case Ending::cut_off:
      return Reply::Kind::cut_off;
    case Ending::refused:
      return Reply::Kind::refused;
    case Ending::prompt_too_long:
      return Reply::Kind::prompt_too_long;
    case Ending::rejected:
    case Ending::unavailable:
    case Ending::broken:
      return Reply::Kind::failed;
    default:
      return std::nullopt;
  }
}

void add_tokens(std::optional<TokenCounts>& total, const TokenCounts& more) {
  const TokenCounts sum = total.value_or(TokenCounts{});
  total = TokenCounts{sum.input + more.input, sum.cache_read + more.cache_read,
                      sum.cache_write + more.cache_write, sum.output + more.output};
}

/// Ollama drops the start of a prompt that does not fit, and reports no error.
std::optional<std::string> truncation_warning(const Prompt& prompt, const Outcome& outcome) {
  const std::int64_t counted = prompt_tokens(outcome.tokens.value_or(TokenCounts{}));
  const auto bytes = static_cast<std::int64_t>(prompt.system.size() + prompt.user.size());
  if (counted == 0 || counted * kImplausibleBytesPerToken >= bytes) return std::nullopt;
  return fmt::format(
      "the server counted only {} tokens in a prompt of {} bytes and may have cut it; raise its "
      "context length (for Ollama, OLLAMA_CONTEXT_LENGTH)",
      counted, bytes);
}

class HttpProvider : public Provider {
 public:
  HttpProvider(const Protocol& protocol, Endpoint endpoint, const ProviderOptions& options)
      : protocol_(protocol),
        endpoint_(std::move(endpoint)),
        options_(options),
        settings_{options.model.empty() ? endpoint_.default_model : options.model, options.effort,
                  options.max_output_tokens} {}

  std::string model() const override { return settings_.model; }

  bool knows_cost() const override {
    return options_.prices || endpoint_.service == Service::openrouter ||
           list_prices(settings_.model);
  }

  void verify() override {
    const bool may_substitute = options_.model.empty() && endpoint_.service == Service::other;
    const ModelLookup lookup = look_up_model(endpoint_, settings_.model, may_substitute);
    if (lookup.failure) stop_for(*lookup.failure);
    settings_.model = secrets_.safe_reply(lookup.model);

    const std::int64_t limit = lookup.output_limit.value_or(0);
    if (limit == 0 || &protocol_ != &kAnthropicMessages) return;
    if (options_.max_output_tokens > limit) {
      throw Error("{} writes at most {} tokens. Lower --max-output-tokens.", settings_.model,
                  limit);
    }
    if (!options_.max_output_tokens && limit < kAnthropicOutputTokens) {
      settings_.max_output_tokens = static_cast<int>(limit);
    }
  }

  Reply ask(const Prompt& prompt, const Notice& notice) override {
    const std::string body = protocol_.request_body(prompt, settings_, endpoint_.service);
    Backoff backoff(options_.patience.outage);
    Reply reply;
    for (int tries = 1;; ++tries) {
      Outcome outcome = try_once(body);
      const std::optional<Reply::Kind> kind = reply_kind(outcome.ending);
      if (!kind) stop_for(outcome);
      reply.kind = *kind;
      reply.detail = secrets_.safe_message(outcome.detail);
      charge(outcome, reply);
      if (outcome.ending != Ending::unavailable && outcome.ending != Ending::broken) {
        const std::optional<std::string> warning = truncation_warning(prompt, outcome);
        if (warning && notice && endpoint_.service == Service::other) notice(*warning);
        reply.text = secrets_.safe_reply(std::move(outcome.text));
        return reply;
      }

      const std::optional<Seconds> wait = backoff.wait_after(outcome);
      if (!wait) {
        reply.detail = fmt::format("gave up after {} tries: {}", tries, reply.detail);
        return reply;
      }
      if (notice) notice(fmt::format("{}; next try in {:.1f} s", reply.detail, wait->count()));
      options_.patience.sleep(*wait);
    }
  }

 private:
  Outcome try_once(const std::string& body) const {
    ReplyReader reader(protocol_);
    const HttpResponse response = send_request(
        {endpoint_.base_url + protocol_.path, endpoint_.headers, body, options_.patience.silence,
         [&](std::string_view bytes) { return reader.feed(bytes); }});
    return response.is_success() ? reader.finish(response.transport_error)
                                 : classify_response(response);
  }

  /// The user's prices come first, then the provider's own figure, then the list prices.
  std::optional<double> cost_of(const Outcome& outcome) const {
    if (!outcome.tokens) return outcome.reported_cost_usd;
    if (options_.prices) return cost_usd(*outcome.tokens, *options_.prices);
    if (outcome.reported_cost_usd) return outcome.reported_cost_usd;
    const auto prices = list_prices(settings_.model, prompt_tokens(*outcome.tokens));
    return prices ? std::optional(cost_usd(*outcome.tokens, *prices)) : std::nullopt;
  }

  void charge(const Outcome& outcome, Reply& reply) const {
    if (outcome.tokens) add_tokens(reply.tokens, *outcome.tokens);
    if (const auto cost = cost_of(outcome)) reply.cost_usd = reply.cost_usd.value_or(0) + *cost;
  }

  [[noreturn]] void stop_for(const Outcome& outcome) const {
    const std::string url = secrets_.safe_reply(endpoint_.base_url);
    const std::string model = secrets_.safe_reply(settings_.model);
    const std::string words = secrets_.safe_message(outcome.detail);
    const std::string& variable = endpoint_.key_variable;
    switch (outcome.ending) {
      case Ending::bad_key:
        if (!endpoint_.has_key) throw Error("{} needs a key ({}). Set {}.", url, words, variable);
        throw Error("{} rejected the key ({}). Put a valid key in {}.", url, words, variable);
      case Ending::forbidden:
        throw Error(
            "{} denied access to {} ({}). Check what the key in {} may use, or change "
            "--model.",
            url, model, words, variable);
      case Ending::no_credit:
        throw Error(
            "the account at {} has no credit left ({}). Add credit or raise its spending "
            "limit, then run again.",
            url, words);
      case Ending::not_found:
        throw Error("{} does not serve the model {} ({}). Check --model and {}.", url, model, words,
                    endpoint_.url_setting);
      case Ending::bad_setting:
        throw Error("{} rejected a setting ({}). Change --effort, --max-output-tokens or --model.",
                    url, words);
      case Ending::redirected:
        throw Error("{} redirects ({}), and a key is never sent on. Put the final address in {}.",
                    url, words, endpoint_.url_setting);
      default:
        throw Error("cannot reach {} ({}). Check {}, the network and that the server is running.",
                    url, words, endpoint_.url_setting);
    }
  }

  const Protocol& protocol_;
  Endpoint endpoint_;
  ProviderOptions options_;
  RequestSettings settings_;
  Secrets secrets_;
};

}  // namespace

std::unique_ptr<Provider> make_anthropic_provider(const ProviderOptions& options) {
  return std::make_unique<HttpProvider>(kAnthropicMessages, anthropic_endpoint(options), options);
}

std::unique_ptr<Provider> make_openai_provider(const ProviderOptions& options) {
  return std::make_unique<HttpProvider>(kOpenAiChat, openai_endpoint(options), options);
}

}  // namespace autokernel::model
