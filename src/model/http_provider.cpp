#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "autokernel/model/listings.hpp"
#include "autokernel/support/error.hpp"
#include "catalog.hpp"
#include "cut_watch.hpp"
#include "pacer.hpp"
#include "providers.hpp"
#include "reply_reader.hpp"
#include "secrets.hpp"
#include "tariff.hpp"

namespace autokernel::model {
namespace {

/// In a row, after which the loop is asked for another prompt.
constexpr int kMostRejections = 4;
/// In a row, from a server that has never answered well.
constexpr int kMostBrokenTries = 5;
constexpr int kMostLoadingWaits = 300;
constexpr int kLeastOutputTokens = 1024;
constexpr Seconds kMostPatience{3600};

const std::map<Ending, Reply::Kind> kAnswers{
    {Ending::complete, Reply::Kind::complete},
    {Ending::cut_off, Reply::Kind::cut_off},
    {Ending::refused, Reply::Kind::refused},
    {Ending::prompt_too_long, Reply::Kind::prompt_too_long}};

void add_charge(Reply& reply, const Charge& charge) {
  if (charge.usd) reply.cost_usd = reply.cost_usd.value_or(0) + *charge.usd;
  reply.is_estimate |= charge.is_estimate;
  if (!charge.tokens) return;
  const TokenCounts sum = reply.tokens.value_or(TokenCounts{});
  const TokenCounts& more = *charge.tokens;
  reply.tokens = TokenCounts{sum.input + more.input, sum.cache_read + more.cache_read,
                             sum.cache_write + more.cache_write, sum.output + more.output};
}

bool names(const Outcome& outcome, const std::string& text) {
  return outcome.error_body.find(text) != std::string::npos;
}

bool holds_number(std::string_view text, std::size_t least, std::size_t most) {
  const char* end = text.data() + text.size();
  for (const char* at = text.data(); at < end;) {
    std::size_t number = 0;
    at = std::max(std::from_chars(at, end, number).ptr, at + 1);
    if (number >= least && number <= most) return true;
  }
  return false;
}

/// Another model's thinking would be refused, and so might its server's ids.
Prompt as_seen_by(Prompt prompt, const std::string& author) {
  int calls = 0;
  for (Turn& turn : prompt.turns) {
    if (turn.author == author) continue;
    turn.verbatim.clear();
    turn.tokens = 0;
    for (ToolCall& call : turn.calls) call.id = call_id(std::to_string(++calls));
  }
  return prompt;
}

class HttpProvider : public Provider {
 public:
  HttpProvider(const Protocol& protocol, Endpoint endpoint, const ProviderOptions& options)
      : protocol_(protocol),
        endpoint_(std::move(endpoint)),
        options_(options),
        has_answered_(options.has_answered),
        pacer_(options.patience.retry_unit) {
    adopt_model(options.model.empty() ? endpoint_.default_model : options.model, 0);
  }

  std::string model() const override { return tariff_.model; }
  bool knows_cost() const override { return tariff_.prices().has_value(); }
  void charge_to(Budget* budget) override { budget_ = budget; }

  std::string describe() const override {
    const Prices most = tariff_.prices().value_or(Prices{});
    return fmt::format(
        "Server    {}, {}{}", secrets_.safe_reply(endpoint_.base_url),
        endpoint_.has_key ? "with the key in " + endpoint_.key_variable : "with no key",
        tariff_.is_guess()
            ? fmt::format(
                  "\nPrice     not listed, so taken as --price {:g},{:g},{:g},{:g} where the "
                  "server reports no cost",
                  most.input, most.cache_read, most.cache_write, most.output)
            : "");
  }

  void verify() override {
    const bool may_substitute = options_.model.empty() && endpoint_.service == Service::other;
    const bool lacks_name = may_substitute && options_.earlier_model.empty();
    if (may_substitute && !lacks_name) adopt_model(options_.earlier_model, 0);
    ModelLookup lookup = look_up_model(endpoint_, model(), may_substitute);
    // The default's name and price would be wrong for a local server that is still loading.
    for (int waits = 0;
         lookup.is_loading && lacks_name && !endpoint_.has_key && waits < kMostLoadingWaits;
         ++waits) {
      sleep_unless_stopped(options_.patience.retry_unit);
      lookup = look_up_model(endpoint_, model(), may_substitute);
    }
    if (lookup.failure && (lacks_name || is_lasting(*lookup.failure))) stop_for(*lookup.failure);
    adopt_model(secrets_.safe_reply(lookup.model), lookup.output_limit.value_or(0));
    tariff_.published = lookup.prices;
  }

  Reply ask(const Prompt& prompt, const Notice& notice) override {
    Request request{as_seen_by(prompt, author()), notice ? notice : [](const std::string&) {},
                    options_.patience.progress};
    {
      const std::lock_guard lock(mutex_);
      request.settings = settings_;
      request.follows_reply = shortest_reply_tokens_.has_value();
      request.patience = std::max(request.patience, 2 * slowest_reply_);
    }
    for (;;) {
      const int ticket = pacer_.await_turn();
      std::optional<Outcome> outcome = try_once(request);
      if (!outcome) {
        pacer_.succeed();  // Lets the next thread find the same.
        return request.reply;
      }
      request.reply.detail = secrets_.safe_message(outcome->detail);
      if (adapt(request, *outcome)) {
        pacer_.fail(ticket, Seconds(0), false);
      } else if (kAnswers.contains(outcome->ending)) {
        return finish(request, std::move(*outcome));
      } else if (const std::optional<Reply::Kind> kind = blame_prompt(request, *outcome)) {
        pacer_.fail(ticket, outcome->retry_after.value_or(Seconds(0)),
                    outcome->metering.may_have_generated);
        request.reply.kind = *kind;
        return request.reply;
      } else if (!prepare_retry(request, *outcome, ticket)) {
        request.reply.kind = Reply::Kind::rejected;
        return request.reply;
      }
    }
  }

 private:
  /// One call of `ask`, over its tries.
  struct Request {
    Prompt prompt;
    Notice notice;
    Seconds patience;
    RequestSettings settings;
    int cap = 0;  ///< Of the latest try, which the budget may have lowered.
    Seconds took{0};
    int doubts = 0;  ///< Failures that the prompt or its tools may have caused.
    bool follows_reply = false;
    bool has_guessed = false;  ///< At a field that the server refuses without naming it.
    Reply reply;
  };

  std::string author() const { return fmt::format("{} {}", protocol_.path, model()); }

  /// `output_limit` is 0 if the server gave none.
  void adopt_model(const std::string& model, std::int64_t output_limit) {
    tariff_ = {model, options_.prices, endpoint_.has_key};
    settings_ = {
        model, options_.effort, options_.max_output_tokens,
        endpoint_.service == Service::openai || has_trait(model, "takes_max_completion_tokens")};
    const bool is_messages = &protocol_ == &kAnthropicMessages;
    if (!is_messages || output_limit == 0) output_limit = std::numeric_limits<int>::max();
    if (options_.max_output_tokens > output_limit) {
      throw Error("{} writes at most {} tokens. Lower --max-output-tokens.", model, output_limit);
    }
    // Anthropic requires a cap, and so does a bound on the cost.
    if (!options_.max_output_tokens && (is_messages || tariff_.ceiling_usd(0, 1) > 0)) {
      settings_.max_output_tokens = std::min(kDefaultOutputTokens, static_cast<int>(output_limit));
    }
  }

  /// Every request goes through here, and so through the budget. Unset if that cannot pay for it.
  std::optional<Outcome> try_once(Request& request) {
    const PromptSize size(request.prompt);
    const int full_cap = request.settings.max_output_tokens.value_or(0);
    const double least_usd = tariff_.ceiling_usd(size, std::min(full_cap, least_useful_cap()));
    Budget unlimited;
    Budget::Reservation reservation(budget_ != nullptr ? *budget_ : unlimited, least_usd,
                                    tariff_.ceiling_usd(size, full_cap));
    if (!reservation.is_granted()) {
      request.reply.kind = Reply::Kind::over_budget;
      request.reply.detail =
          fmt::format("The budget has too little left for a reply from {}.", model());
      return std::nullopt;
    }
    request.cap = tariff_.affordable_cap(size, full_cap, reservation.usd());
    RequestSettings settings = request.settings;
    if (settings.max_output_tokens) settings.max_output_tokens = request.cap;

    const Stopwatch watch;
    ReplyReader reader(protocol_, request.prompt);
    const HttpResponse response =
        send_request({endpoint_.base_url + protocol_.path, endpoint_.headers,
                      protocol_.request_body(request.prompt, settings, endpoint_.service),
                      request.patience, [&](std::string_view part) { return reader.feed(part); }});
    request.took = watch.elapsed();
    // It may have been a model that thinks for longer than we thought.
    if (response.has_stalled) request.patience = std::min(2 * request.patience, kMostPatience);
    Outcome outcome = response.is_success() ? reader.finish(response.transport_error)
                                            : classify_response(response);
    const int most_output = suspect_work(request, response, outcome.metering);
    const Charge charge = tariff_.charge(outcome.metering, size, most_output);
    reservation.settle(charge.usd.value_or(0), charge.is_estimate);
    add_charge(request.reply, charge);
    // A prompt is not too long if every one that the server has answered was longer.
    const std::lock_guard lock(mutex_);
    if (outcome.ending == Ending::prompt_too_long && size.bytes <= shortest_prompt_bytes_) {
      outcome.ending = Ending::rejected;
    }
    return outcome;
  }

  /// A server that is busy or objects has not begun. One that fails late may have been at work.
  /// Returns the most output that the try can have had.
  int suspect_work(const Request& request, const HttpResponse& response, Metering& metering) {
    const int status = response.status;
    const bool has_failed = status >= 500 && status != 503 && status != 529;
    if (metering.may_have_generated || metering.is_final || !(has_failed || response.is_success()))
      return request.cap;
    metering.may_have_generated = request.took > options_.patience.free_failure;
    if (metering.may_have_generated) return request.cap;
    // A vendor bills no error of its own, but a gateway passes on what the model behind it cost.
    metering.may_have_generated = endpoint_.service == Service::other &&
                                  tariff_.ceiling_usd(0, 1) > 0 &&
                                  request.took > options_.patience.free_gateway_failure;
    const std::lock_guard lock(mutex_);
    if (most_tokens_per_second_ == 0) return request.cap;
    return static_cast<int>(
        std::min<double>(request.cap, 2 * most_tokens_per_second_ * request.took.count()));
  }

  /// A lower cap would buy a reply that is cut off, or one that passes it, since some servers leave
  /// thinking uncapped. A guessed price holds back much more than a reply costs, so it gets leeway.
  int least_useful_cap() {
    const std::lock_guard lock(mutex_);
    const std::int64_t usual =
        std::max(shortest_reply_tokens_.value_or(0), longest_uncapped_tokens_);
    return std::max(kLeastOutputTokens, static_cast<int>(usual / (tariff_.is_guess() ? 2 : 1)));
  }

  /// Changes a field that the server has named in turning the request down, where it is ours to
  /// change. Returns whether there was one.
  bool adapt(Request& request, const Outcome& outcome) const {
    if (outcome.ending != Ending::rejected && outcome.ending != Ending::prompt_too_long)
      return false;
    RequestSettings& settings = request.settings;
    constexpr std::array kOptionalFields{"cache_control", "prompt_cache", "session_id",
                                         "encrypted"};
    const auto is_named = [&](const char* name) { return names(outcome, name); };
    if (!settings.is_plain && std::ranges::any_of(kOptionalFields, is_named)) {
      settings.is_plain = true;
    } else if (settings.asks_for_usage &&
               (is_named("stream_options") || is_named("include_usage"))) {
      settings.asks_for_usage = false;
    } else if (settings.effort == "max" && is_named("effort")) {
      request.notice("The server refuses --effort max, so xhigh is used.");
      settings.effort = "xhigh";
    } else if (!settings.uses_max_completion_tokens && is_named("max_completion_tokens")) {
      settings.uses_max_completion_tokens = true;
    } else if (!options_.max_output_tokens && request.cap >= 4 * kLeastOutputTokens &&
               (is_named("max_tokens") || is_named("max_completion_tokens") ||
                is_named("max_new_tokens") || is_named("max_output_tokens") ||
                holds_number(outcome.detail, request.cap, request.cap + request.prompt.bytes()))) {
      // The number is the cap, or the cap and the prompt together.
      settings.max_output_tokens = request.cap / 2;
    } else {
      return false;
    }
    return true;
  }

  /// How to end a request that may fail for what it holds: tools that the server has yet to take,
  /// a turn that breaks its chat template, or words that a firewall blocks.
  std::optional<Reply::Kind> blame_prompt(Request& request, const Outcome& outcome) {
    const std::lock_guard lock(mutex_);
    const bool doubts_tools = !request.prompt.tools.empty() && !has_taken_tools_;
    if (!doubts_tools && !has_answered_) return std::nullopt;
    const bool is_denial =
        outcome.ending == Ending::not_found || outcome.ending == Ending::forbidden;
    const bool is_objection =
        outcome.ending == Ending::rejected || outcome.is_server_fault || is_denial;
    if (doubts_tools && is_objection && outcome.names_tools) return Reply::Kind::tools_refused;
    // A rejection ends its request soon enough. These would be tried for ever, or end the run.
    if (outcome.is_server_fault || outcome.ending == Ending::broken || (is_denial && has_answered_))
      ++request.doubts;
    // The loop asks again several times before it gives up a conversation.
    const int most = (doubts_tools || !request.prompt.turns.empty() ? 1 : 3) * kMostRejections;
    return request.doubts < most ? std::nullopt : std::optional(Reply::Kind::rejected);
  }

  Turn turn_of(const Request& request, Outcome& outcome) const {
    Turn turn = std::move(outcome.turn);
    turn.text = request.reply.text;
    turn.verbatim = secrets_.safe_reply(turn.verbatim);
    for (ToolCall& call : turn.calls) {
      for (std::string* text : {&call.id, &call.name, &call.arguments}) {
        *text = secrets_.safe_reply(*text);
      }
    }
    turn.author = author();
    turn.tokens = PromptSize(request.prompt).most_tokens_after(outcome.metering, request.cap);
    return turn;
  }

  Reply finish(Request& request, Outcome outcome) {
    pacer_.succeed();
    Reply& reply = request.reply;
    const Reply::Kind kind = reply.kind = kAnswers.at(outcome.ending);
    reply.text = secrets_.safe_reply(std::move(outcome.text));
    reply.is_money_short = request.cap < request.settings.max_output_tokens;
    if (kind == Reply::Kind::cut_off && reply.is_money_short) {
      reply.detail = fmt::format("the budget left room for only {} tokens", request.cap);
    }
    const TokenCounts tokens = outcome.metering.tokens.value_or(TokenCounts{});
    const std::size_t bytes = request.prompt.bytes();
    const std::lock_guard lock(mutex_);
    if (endpoint_.service == Service::other) {
      reply.fitting_prompt_bytes = cut_watch_.fitting_bytes(request.prompt, prompt_tokens(tokens));
    }
    if (reply.fitting_prompt_bytes) {
      reply.detail = fmt::format(
          "the server read only {} tokens of it; its context length, such as "
          "OLLAMA_CONTEXT_LENGTH, is too low",
          prompt_tokens(tokens));
    }

    rejections_ = broken_tries_ = 0;
    if (kind != Reply::Kind::complete) return reply;
    if (!request.prompt.tools.empty()) reply.turn = turn_of(request, outcome);
    has_taken_tools_ |= reply.turn.has_value();
    // What a later request had to change may have been a passing fault. So may a first guess.
    if (!are_settings_proved_ && (!request.has_guessed || request.follows_reply)) {
      settings_ = request.settings;
      are_settings_proved_ = true;
    }
    shortest_prompt_bytes_ = std::min(bytes, shortest_prompt_bytes_.value_or(SIZE_MAX));
    has_answered_ = true;
    const std::int64_t length = tokens.output > 1 ? tokens.output : request.cap;
    shortest_reply_tokens_ = std::min(length, shortest_reply_tokens_.value_or(length));
    most_tokens_per_second_ =
        std::max(most_tokens_per_second_, static_cast<double>(length) / request.took.count());
    if (outcome.metering.counts_thinking_apart)
      longest_uncapped_tokens_ = std::max(longest_uncapped_tokens_, length);
    slowest_reply_ = std::min(std::max(slowest_reply_, request.took), kMostPatience / 2);
    return reply;
  }

  /// Returns false if the prompt itself may be what the server objects to.
  bool prepare_retry(Request& request, const Outcome& outcome, int ticket) {
    std::unique_lock lock(mutex_);
    // Tries that were in flight together count once.
    const int news = std::exchange(failed_ticket_, ticket) == ticket ? 0 : 1;
    if (outcome.ending == Ending::broken) broken_tries_ += news;
    if (outcome.ending != Ending::unavailable && is_lasting(outcome)) stop_for(outcome);
    if (outcome.ending == Ending::rejected) rejections_ += news;
    const int rejections = outcome.ending == Ending::rejected ? rejections_ : 0;
    // A server need not name the field that it refuses.
    if (rejections >= kMostRejections - 2 && !are_settings_proved_ && !outcome.error_body.empty()) {
      if (std::exchange(request.has_guessed, true)) request.settings.asks_for_usage = false;
      request.settings.is_plain = true;
    }
    lock.unlock();
    const Seconds wait =
        pacer_.fail(ticket, outcome.retry_after, outcome.metering.may_have_generated);
    request.notice(fmt::format("{}; next try in {:.1f} s", request.reply.detail, wait.count()));
    return rejections < kMostRejections;
  }

  /// Once a server has answered well, only the loss of the key or the credit is.
  bool is_lasting(const Outcome& outcome) const {
    if (outcome.ending == Ending::bad_key || outcome.ending == Ending::no_credit) return true;
    if (has_answered_) return false;
    if (outcome.ending == Ending::broken) return broken_tries_ >= kMostBrokenTries;
    return outcome.ending != Ending::rejected || names(outcome, "effort") ||
           names(outcome, "thinking") || (options_.max_output_tokens && names(outcome, "max_"));
  }

  [[noreturn]] void stop_for(const Outcome& outcome) const {
    const std::string url = secrets_.safe_reply(endpoint_.base_url);
    const std::string name = secrets_.safe_reply(model());
    const std::string words = secrets_.safe_message(outcome.detail);
    const std::string& variable = endpoint_.key_variable;
    const bool is_denial = outcome.ending == Ending::bad_key || outcome.ending == Ending::forbidden;
    if (is_denial && !endpoint_.may_get_key) {
      throw Error(
          "{} needs a key ({}), and --base-url alone sends none. Add --provider openai to send "
          "OPENAI_API_KEY there, or --provider anthropic for ANTHROPIC_API_KEY.",
          url, words);
    }
    if (is_denial && !endpoint_.has_key) {
      throw Error("{} needs a key ({}). Set {}.", url, words, variable);
    }
    switch (outcome.ending) {
      case Ending::bad_key:
        throw Error("{} rejected the key ({}). Put a valid key in {}.", url, words, variable);
      case Ending::forbidden:
        throw Error(
            "{} denied access to {} ({}). Check the key in {} and what it may use, or change "
            "--model.",
            url, name, words, variable);
      case Ending::no_credit:
        throw Error(
            "the account at {} has no credit left ({}). Add credit or raise its spending "
            "limit, then run again.",
            url, words);
      case Ending::not_found:
        throw Error("{} does not serve the model {} ({}). Check --model and {}.", url, name, words,
                    endpoint_.url_setting);
      case Ending::rejected:
        throw Error("{} rejected a setting ({}). Change --effort, --max-output-tokens or --model.",
                    url, words);
      case Ending::broken:
        throw Error("{} has sent no whole reply in {} tries ({}). Check {} and --provider.", url,
                    kMostBrokenTries, words, endpoint_.url_setting);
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
  Secrets secrets_;
  Tariff tariff_;
  Budget* budget_ = nullptr;

  std::mutex mutex_;  ///< Guards what the server has shown so far, which follows.
  RequestSettings settings_;
  bool are_settings_proved_ = false;
  bool has_answered_;
  bool has_taken_tools_ = false;
  std::optional<std::int64_t> shortest_reply_tokens_;
  std::int64_t longest_uncapped_tokens_ = 0;
  std::optional<std::size_t> shortest_prompt_bytes_;
  CutWatch cut_watch_;
  Seconds slowest_reply_{0};
  double most_tokens_per_second_ = 0;
  int failed_ticket_ = -1;
  int rejections_ = 0;
  int broken_tries_ = 0;
  Pacer pacer_;
};

}  // namespace

std::unique_ptr<Provider> make_anthropic_provider(const ProviderOptions& options) {
  return std::make_unique<HttpProvider>(kAnthropicMessages, anthropic_endpoint(options), options);
}

std::unique_ptr<Provider> make_openai_provider(const ProviderOptions& options) {
  Endpoint endpoint = openai_endpoint(options);
  const Protocol& protocol = endpoint.speaks_responses ? kOpenAiResponses : kOpenAiChat;
  return std::make_unique<HttpProvider>(protocol, std::move(endpoint), options);
}

}  // namespace autokernel::model
