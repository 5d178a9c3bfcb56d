#include "outcome.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <vector>

#include "autokernel/conversation/json_fields.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel::model {
namespace {

using Phrases = std::initializer_list<std::string_view>;

constexpr std::size_t kErrorScanBytes = 16 << 10;

/// The parts of an error body, whichever server's shape it has.
struct ErrorReport {
  int status = 0;
  std::string message;
  std::string words;  ///< The message and every type and code, in lower case.

  bool mentions(Phrases phrases) const {
    return std::ranges::any_of(
        phrases, [&](std::string_view phrase) { return words.find(phrase) != std::string::npos; });
  }

  /// Whether one of the subjects, or its plural, stands within `reach` words of one that starts as
  /// a predicate does. Servers word the same complaint in endless ways, from few words.
  bool says(Phrases subjects, Phrases predicates, int reach) const {
    std::vector<std::string> all(1);
    // The cap's name says nothing of the prompt's tokens.
    for (const char letter :
         replace_all(replace_all(replace_all(words, "max_tokens", ""), "completion_tokens", ""),
                     "max_output_tokens", "")) {
      if (std::isalpha(static_cast<unsigned char>(letter)) != 0) {
        all.back() += letter;
      } else if (!all.back().empty()) {
        all.emplace_back();
      }
    }
    int subject_at = -reach - 1;
    int predicate_at = -reach - 1;
    for (int at = 0; at < std::ssize(all); ++at) {
      const std::string& word = all[at];
      const auto is_subject = [&](auto noun) {
        return word == noun || word == std::string(noun) + 's';
      };
      const auto is_predicate = [&](auto stem) { return word.starts_with(stem); };
      if (std::ranges::any_of(subjects, is_subject)) {
        subject_at = at;
      } else if (std::ranges::any_of(predicates, is_predicate)) {
        predicate_at = at;
      }
      if (at - std::min(subject_at, predicate_at) <= reach) return true;
    }
    return false;
  }
};

/// In lower case. A server that cannot parse something goes on to quote it, and what we or the
/// model wrote may well speak of a budget, a key or a context length.
std::string own_words(std::string_view message) {
  const std::string words = lower_case(message);
  return words.substr(0, std::min({words.find(':', words.find(" pars")), words.find("'input':"),
                                   words.find("\"input\":"), words.find("input_value=")}));
}

ErrorReport read_error(int status, std::string_view body) {
  const Json root = parse_json(body);
  // Google's compatible endpoint wraps the error in a list.
  const Json& top = root.is_array() && !root.empty() ? root.front() : root;
  const Json& error = field(top, "error").is_object() ? field(top, "error") : top;
  ErrorReport report{status, text_field(error, "message")};
  if (report.message.empty()) report.message = text_field(top, "error");
  if (report.message.empty()) report.message = trim(body);
  report.message.resize(std::min(report.message.size(), kErrorScanBytes));

  // llama.cpp, vLLM and OpenRouter give the status of an error in a stream as its code.
  const std::int64_t code = count_field(error, "code").value_or(0);
  if (status == 0 && code >= 400 && code < 600) report.status = static_cast<int>(code);

  const Json& metadata = field(error, "metadata");
  report.words = lower_case(fmt::format(
      "{} <{}> <{}> <{}> <{}> <{}> <{}> {}", own_words(report.message), text_field(error, "type"),
      text_field(error, "code"), text_field(error, "param"),
      text_field(field(error, "details"), "error_code"), text_field(metadata, "error_type"),
      text_field(metadata, "limit_source"), own_words(text_field(metadata, "raw"))));
  return report;
}

bool says_credit_is_gone(const ErrorReport& error) {
  if (error.status != 402 && error.mentions({"rate limit", "per min", "per-min"})) return false;
  return error.status == 402 ||
         error.mentions({"<billing_error>", "reached your specified", "usage_limit_exceeded",
                         "no credit", "out of credit", "余额不足"}) ||
         error.says({"quota"}, {"insufficient"}, 2) ||
         error.says({"payment"}, {"required", "overdue"}, 2) ||
         error.says({"credit", "balance", "fund", "spend", "spending", "budget"},
                    {"insufficient", "low", "exhaust", "deplet", "exceed", "reached", "enough",
                     "used", "negative", "empty"},
                    3);
}

bool says_key_is_gone(const ErrorReport& error) {
  const bool is_denial = error.status == 401 || error.status == 403;
  return error.mentions({"<authentication_error>"}) ||
         ((is_denial || error.mentions({"api key", "api_key"})) &&
          error.says({"key", "token", "credential", "authentication"},
                     {"invalid", "valid", "incorrect", "wrong", "bad", "expired", "revoked",
                      "deleted", "disabled", "deactivated", "suspended", "leaked"},
                     4));
}

bool says_prompt_is_too_long(const ErrorReport& error) {
  // The last is a prompt above a whole minute's allowance: no wait would help.
  if (error.status == 413 || error.mentions({"request too large", "request_too_large"}))
    return true;
  if (error.status == 429 || error.mentions({"deadline", "rate limit", "rate_limit"})) return false;
  if (error.says({"context"}, {"length", "size", "window", "limit", "overflow"}, 2)) return true;
  return (error.status == 0 || error.status == 400 || error.status == 422) &&
         error.says({"context", "prompt", "input", "message", "token", "length"},
                    {"long", "exceed", "large", "many", "overflow"}, 4);
}

bool objects_to_tools(const ErrorReport& error) {
  return error.mentions({"<tools"}) ||
         error.says({"tool", "function"},
                    {"support", "unsupport", "unknown", "unrecogni", "unexpected", "requir",
                     "enabl", "disabl", "allow", "permit", "extra", "cannot", "implement"},
                    8);
}

/// The words come before the status, because providers report lack of money as 400 and as 429.
Ending ending_of(const ErrorReport& error) {
  const int status = error.status;
  const bool is_page = error.message.starts_with('<');
  // A 5xx is the server's own trouble, and a page may say anything.
  const bool is_plain = status < 500 && !is_page && !error.mentions({"temporar", "unavailable"});
  if (is_plain && says_credit_is_gone(error)) return Ending::no_credit;
  if (is_plain && says_key_is_gone(error)) return Ending::bad_key;
  if ((!is_page || status == 413) && says_prompt_is_too_long(error)) return Ending::prompt_too_long;
  if (error.mentions({"<invalid_prompt>", "_policy>", "_policy_violation>", "<refusal>",
                      "<content_filter>"}) ||
      (status == 403 && !is_page && error.mentions({"moderation", "flagged"}))) {
    return Ending::refused;
  }
  if (status == 408 || status == 409 || status == 429 || status >= 500) return Ending::unavailable;
  if ((status >= 401 && status <= 403) || status == 407 ||
      error.mentions({"<permission_error>", "data retention"})) {
    return Ending::forbidden;
  }
  if (status == 404 || status == 405 || error.mentions({"not_found", "not a valid model"})) {
    return Ending::not_found;
  }
  return status == 0 && !error.mentions({"<invalid_request_error>"}) ? Ending::unavailable
                                                                     : Ending::rejected;
}

/// Reads "try again in 250ms", "... 1.5s" and "... 6m20s".
std::optional<Seconds> wait_in_message(std::string_view words) {
  constexpr std::string_view kLead = "try again in ";
  const std::size_t start = words.find(kLead);
  if (start == std::string_view::npos) return std::nullopt;
  words.remove_prefix(start + kLead.size());
  std::optional<Seconds> wait;
  for (;;) {
    const std::string_view digits = words.substr(0, words.find_first_not_of("0123456789."));
    const std::optional<double> number = parse_amount(digits);
    words = trim(words.substr(digits.size()));
    const double unit_seconds = words.starts_with("ms")  ? 0.001
                                : words.starts_with('s') ? 1
                                : words.starts_with('m') ? 60
                                : words.starts_with('h') ? 3600
                                                         : 0;
    if (!number || unit_seconds == 0) return wait;
    wait = wait.value_or(Seconds(0)) + Seconds(*number * unit_seconds);
    words.remove_prefix(1);
  }
}

std::optional<Seconds> wait_in_headers(const HttpResponse& response) {
  if (const auto milliseconds = parse_amount(response.header("retry-after-ms"))) {
    return Seconds(*milliseconds / 1000);
  }
  const std::string value = response.header("retry-after");
  if (const auto seconds = parse_amount(value)) return Seconds(*seconds);
  if (const auto date = parse_http_date(value)) {
    return Seconds(std::max(std::difftime(*date, std::time(nullptr)), 0.0));
  }
  return std::nullopt;
}

}  // namespace

Outcome classify_error(int status, std::string_view body) {
  const ErrorReport error = read_error(status, body);
  std::string detail = error.message;
  if (status != 0) detail = fmt::format("HTTP {}{}{}", status, detail.empty() ? "" : ": ", detail);
  return {.ending = ending_of(error),
          .detail = detail,
          .retry_after = wait_in_message(error.words),
          .is_server_fault = error.status == 500 || error.status == 501,
          .names_tools = objects_to_tools(error),
          .error_body = lower_case(body.substr(0, kErrorScanBytes))};
}

Outcome classify_response(const HttpResponse& response) {
  if (response.status < 200) {
    return {.ending = Ending::unavailable,
            .detail = response.transport_error,
            .metering = {.may_have_generated = response.was_sent}};
  }
  if (response.status >= 300 && response.status < 400) {
    return {Ending::redirected,
            fmt::format("HTTP {} to {}", response.status, response.header("location"))};
  }
  Outcome outcome = classify_error(response.status, response.body);
  if (const auto wait = wait_in_headers(response)) outcome.retry_after = wait;
  // A gateway that tires of waiting does not stop the model behind it.
  outcome.metering.may_have_generated = response.status == 504 || response.status == 524;
  if (response.header("x-should-retry") == "true" && outcome.ending == Ending::rejected) {
    outcome.ending = Ending::unavailable;
  }
  // A limit that says when it ends is no loss, whatever its words.
  if (outcome.ending == Ending::no_credit && outcome.retry_after &&
      outcome.error_body.find("insufficient") == std::string::npos) {
    outcome.ending = Ending::unavailable;
  }
  return outcome;
}

}  // namespace autokernel::model
