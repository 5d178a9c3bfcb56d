#include "autokernel/model/outcome.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>

#include "autokernel/model/json_fields.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel::model {
namespace {

/// The parts of an error body, whichever server's shape it has.
struct ErrorReport {
  int status = 0;
  std::string message;
  std::string words;  ///< The message and every type and code, in lower case.

  bool mentions(std::initializer_list<std::string_view> phrases) const {
    return std::ranges::any_of(
        phrases, [&](std::string_view phrase) { return words.find(phrase) != std::string::npos; });
  }
};

ErrorReport read_error(int status, std::string_view body) {
  const Json root = parse_json(body);
  // Google's compatible endpoint wraps the error in a list.
  const Json& top = root.is_array() && !root.empty() ? root.front() : root;
  const Json& error = field(top, "error").is_object() ? field(top, "error") : top;
  ErrorReport report{status, text_field(error, "message")};
  if (report.message.empty()) report.message = text_field(top, "error");
  if (report.message.empty()) report.message = trim(body);

  // llama.cpp, vLLM and OpenRouter give the status of an error in a stream as its code.
  const std::int64_t code = count_field(error, "code").value_or(0);
  if (status == 0 && code >= 400 && code < 600) report.status = static_cast<int>(code);

  const Json& metadata = field(error, "metadata");
  report.words = lower_case(fmt::format(
      "{} <{}> <{}> <{}> <{}> <{}> <{}> {}", report.message, text_field(error, "type"),
      text_field(error, "code"), text_field(error, "param"),
      text_field(field(error, "details"), "error_code"), text_field(metadata, "error_type"),
      text_field(metadata, "limit_source"), text_field(metadata, "raw")));
  return report;
}

/// The words come before the status, because providers report lack of money as 400 and as 429.
Ending ending_of(const ErrorReport& error) {
  const int status = error.status;
  if (error.mentions({"<openrouter_in_flight_budget>"})) return Ending::unavailable;
  if (status == 402 ||
      error.mentions({"credit balance is too low", "reached your specified", "<billing_error>",
                      "<enforced_spend_limit_reached>", "<insufficient_quota>",
                      "<credit_balance_exhausted>", "_spend_limit_exceeded>",
                      "<organization_usage_limit_exceeded>", "<payment_required>"})) {
    return Ending::no_credit;
  }
  // "Request too large for" is a prompt above a whole minute's allowance: no wait would help.
  if (status == 413 ||
      error.mentions({"prompt is too long", "<context_length_exceeded>", "<request_too_large>",
                      "exceeds the context window", "maximum context length is",
                      "exceed context limit", "<exceed_context_size_error>",
                      "exceeds the available context size", "request too large for"})) {
    return Ending::prompt_too_long;
  }
  if (error.mentions({"<invalid_prompt>", "<cyber_policy>", "<bio_policy>", "<refusal>",
                      "<misalignment_policy_violation>", "<content_filter>",
                      "<content_policy_violation>"}) ||
      (status == 403 && error.mentions({"moderation", "flagged"}))) {
    return Ending::refused;
  }
  if (status == 408 || status == 409 || status == 429 || status >= 500) return Ending::unavailable;
  if (status == 401 || error.mentions({"<authentication_error>", "<invalid_api_key>"})) {
    return Ending::bad_key;
  }
  if (status == 403 || status == 407 || error.mentions({"<permission_error>", "data retention"})) {
    return Ending::forbidden;
  }
  if (status == 404 || status == 405 ||
      error.mentions({"<not_found_error>", "<model_not_found>", "not a valid model"})) {
    return Ending::not_found;
  }
  if (status == 0 && !error.mentions({"<invalid_request_error>"})) return Ending::unavailable;
  // Every request carries the same settings, so every later one would be rejected too.
  if (error.mentions({"<unsupported_parameter>", "<unsupported_value>", "effort", "thinking",
                      "max_tokens", "max_completion_tokens", "stream_options", "cache_control"})) {
    return Ending::bad_setting;
  }
  return Ending::rejected;
}

/// Removes a number that is not negative from the front of `text`.
std::optional<double> take_number(std::string_view& text) {
  double number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  if (result.ec != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  text.remove_prefix(result.ptr - text.data());
  return number;
}

/// Reads "try again in 250ms", "... 1.5s" and "... 6m20s".
std::optional<Seconds> wait_in_message(std::string_view words) {
  constexpr std::string_view kLead = "try again in ";
  const std::size_t start = words.find(kLead);
  if (start == std::string_view::npos) return std::nullopt;
  words.remove_prefix(start + kLead.size());
  std::optional<Seconds> wait;
  while (const std::optional<double> number = take_number(words)) {
    words = trim(words);
    const double unit_seconds = words.starts_with("ms")  ? 0.001
                                : words.starts_with('s') ? 1
                                : words.starts_with('m') ? 60
                                : words.starts_with('h') ? 3600
                                                         : 0;
    if (unit_seconds == 0) break;
    wait = wait.value_or(Seconds(0)) + Seconds(*number * unit_seconds);
    words.remove_prefix(1);
  }
  return wait;
}

std::optional<double> whole_number(std::string_view text) {
  const std::optional<double> number = take_number(text);
  return text.empty() ? number : std::nullopt;
}

std::optional<Seconds> wait_in_headers(const HttpResponse& response) {
  if (const auto milliseconds = whole_number(response.header("retry-after-ms"))) {
    return Seconds(*milliseconds / 1000);
  }
  const std::string value = response.header("retry-after");
  if (const auto seconds = whole_number(value)) return Seconds(*seconds);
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
  return {ending_of(error), detail, wait_in_message(error.words)};
}

Outcome classify_response(const HttpResponse& response) {
  if (response.status < 200) return {Ending::unavailable, response.transport_error};
  if (response.status >= 300 && response.status < 400) {
    return {Ending::redirected,
            fmt::format("HTTP {} to {}", response.status, response.header("location"))};
  }
  Outcome outcome = classify_error(response.status, response.body);
  if (const auto wait = wait_in_headers(response)) outcome.retry_after = wait;

  const std::string should_retry = response.header("x-should-retry");
  if (should_retry == "true" && outcome.ending == Ending::rejected) {
    outcome.ending = Ending::unavailable;
  } else if (should_retry == "false" && outcome.ending == Ending::unavailable) {
    outcome.ending = Ending::rejected;
  }
  // OpenRouter's 402 is temporary only if it says how long to wait.
  if (response.status == 402 && !outcome.retry_after) outcome.ending = Ending::no_credit;
  return outcome;
}

}  // namespace autokernel::model
