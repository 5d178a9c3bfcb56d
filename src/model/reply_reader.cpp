#include "autokernel/model/reply_reader.hpp"

#include <fmt/format.h>

#include "autokernel/support/text.hpp"

namespace autokernel::model {
namespace {

// Leaves room for a whole reply that is escaped and sent as one event.
constexpr std::size_t kEventLimitBytes = 4 * kReplyLimitBytes;
// 128,000 tokens take about 40 MiB at one event each. This ends a model that thinks without end.
constexpr std::size_t kStreamLimitBytes = 256 << 20;

Outcome oversized() {
  return {Ending::cut_off, "the reply passed the size limit"};
}

bool reports_error(const Json& event) {
  return field(event, "error").is_object() || !text_field(event, "error").empty() ||
         text_field(event, "type") == "error" || text_field(event, "object") == "error";
}

/// The two protocols' stop reasons do not clash, and gateways mix them.
Outcome outcome_of_stop(const std::string& reason) {
  if (reason == "end_turn" || reason == "stop_sequence" || reason == "stop" || reason == "eos" ||
      reason == "eos_token") {
    return {Ending::complete};
  }
  if (reason == "max_tokens" || reason == "length") {
    return {Ending::cut_off, "the reply hit the output limit (see --max-output-tokens)"};
  }
  if (reason == "model_context_window_exceeded") {
    return {Ending::cut_off, "the reply filled the model's context window"};
  }
  if (reason == "refusal") return {Ending::refused, "the provider gave no reason"};
  if (reason == "content_filter") return {Ending::refused, reason};
  return {reason == "error" || reason == "abort" ? Ending::broken : Ending::rejected,
          fmt::format("the reply stopped with the reason '{}'", reason)};
}

}  // namespace

bool ReplyReader::feed(std::string_view bytes) {
  received_bytes_ += bytes.size();
  if (!is_stream_ && plain_body_.size() <= kEventLimitBytes) plain_body_ += bytes;
  for (const SseEvent& event : parser_.feed(bytes)) read(event);
  if (received_bytes_ > kStreamLimitBytes || parser_.pending_bytes() > kEventLimitBytes) {
    fail(oversized());
  }
  return !is_settled();
}

Outcome ReplyReader::finish(const std::string& transport_error) {
  for (const SseEvent& event : parser_.finish()) read(event);
  // Some servers ignore the request to stream, or send an error object under a 200.
  if (!is_stream_ && trim(plain_body_).starts_with('{')) read({"", plain_body_});

  Outcome outcome = conclude(transport_error);
  if (outcome.ending == Ending::unavailable && transcript_.has_generated) {
    outcome.ending = Ending::broken;
  }
  if (outcome.ending == Ending::complete || outcome.ending == Ending::cut_off) {
    outcome.text = shorten(transcript_.text, kReplyLimitBytes);
  }
  outcome.tokens = transcript_.tokens;
  outcome.reported_cost_usd = transcript_.cost_usd;
  return outcome;
}

void ReplyReader::read(const SseEvent& event) {
  if (is_settled()) return;
  is_stream_ = true;
  const std::string_view data = trim(event.data);
  const Json object = parse_json(data);
  protocol_.read_event(object, transcript_);
  if (event.name == "error" || reports_error(object)) {
    fail(classify_error(0, data));
  } else if (data == "[DONE]") {
    transcript_.has_ended = true;
  } else if (data.starts_with('{') && !object.is_object() && transcript_.stop_reason.empty()) {
    // Passing over it could drop a line from the middle of a diff.
    fail({Ending::broken, "the stream held an event that is not JSON"});
  } else if (transcript_.text.size() + transcript_.refusal.size() > kReplyLimitBytes) {
    fail(oversized());
  }
}

void ReplyReader::fail(Outcome failure) {
  if (!is_settled()) failure_ = std::move(failure);
}

Outcome ReplyReader::conclude(const std::string& transport_error) const {
  if (failure_) return *failure_;
  if (!transcript_.refusal.empty()) return {Ending::refused, transcript_.refusal};
  if (!transcript_.stop_reason.empty()) return outcome_of_stop(transcript_.stop_reason);
  if (!transport_error.empty()) return {Ending::broken, transport_error};
  if (!is_stream_) return {Ending::broken, "the response is not an event stream: " + plain_body_};
  return {Ending::broken, "the stream ended without a stop reason"};
}

}  // namespace autokernel::model
