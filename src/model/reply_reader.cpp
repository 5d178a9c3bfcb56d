#include "reply_reader.hpp"

#include <fmt/format.h>

#include "autokernel/support/text.hpp"

namespace autokernel::model {
namespace {

// Leaves room for a whole reply that is escaped and sent as one event.
constexpr std::size_t kEventLimitBytes = 4 * kReplyLimitBytes;
// 128,000 tokens take about 40 MiB at one event each. This ends a model that thinks without end.
constexpr std::size_t kStreamLimitBytes = 256 << 20;
constexpr std::size_t kMostParts = 4096;

Outcome oversized() {
  return {Ending::cut_off, "the reply passed the size limit"};
}

bool reports_error(const Json& event) {
  return field(event, "error").is_object() || !text_field(event, "error").empty() ||
         text_field(event, "type") == "error" || text_field(event, "object") == "error";
}

/// The protocols' stop reasons do not clash, and gateways mix them.
Outcome outcome_of_stop(const std::string& reason, bool may_call) {
  if (may_call && (reason == "tool_use" || reason == "tool_calls")) return {Ending::complete};
  if (reason == "end_turn" || reason == "stop_sequence" || reason == "stop" || reason == "eos" ||
      reason == "eos_token" || reason == "end" || reason == "completed") {
    return {Ending::complete};
  }
  if (reason == "max_tokens" || reason == "max_output_tokens" || reason == "length") {
    return {Ending::cut_off, "the reply hit the output limit (see --max-output-tokens)"};
  }
  if (reason == "model_context_window_exceeded") {
    return {Ending::cut_off, "the reply filled the model's context window"};
  }
  if (reason == "refusal") return {Ending::refused, "the provider gave no reason"};
  if (reason == "content_filter") return {Ending::refused, reason};
  return {Ending::broken, fmt::format("the reply stopped with the reason '{}'", reason)};
}

}  // namespace

Flow ReplyReader::feed(std::string_view bytes) {
  const std::size_t generated_bytes = transcript_.metering.generated_bytes;
  received_bytes_ += bytes.size();
  if (!is_stream_ && plain_body_.size() <= kEventLimitBytes) plain_body_ += bytes;
  for (const SseEvent& event : parser_.feed(bytes)) read(event);
  if (received_bytes_ > kStreamLimitBytes || parser_.pending_bytes() > kEventLimitBytes) {
    fail(oversized());
  }
  if (is_settled()) return Flow::done;
  return transcript_.metering.generated_bytes > generated_bytes ? Flow::progress : Flow::idle;
}

Outcome ReplyReader::finish(const std::string& transport_error) {
  for (const SseEvent& event : parser_.finish()) read(event);
  const std::string_view body = trim(plain_body_);
  const bool is_page = !is_stream_ && transport_error.empty() && !body.empty() &&
                       !body.starts_with(':') && !body.starts_with("event");
  // Some servers ignore the request to stream, or send an error object under a 200.
  if (!is_stream_ && body.starts_with('{')) read({"", plain_body_});

  Outcome outcome = conclude(transport_error);
  if (outcome.ending == Ending::complete && may_call_)
    outcome.turn = protocol_.turn_of(transcript_);
  if (outcome.turn.verbatim.size() > 2 * kReplyLimitBytes) outcome = oversized();
  if (outcome.ending == Ending::complete && trim(transcript_.text).empty() &&
      outcome.turn.calls.empty() && !may_be_empty_) {
    outcome = {Ending::rejected, "the reply was empty"};
  }
  if (outcome.ending == Ending::complete || outcome.ending == Ending::cut_off) {
    outcome.text = shorten(transcript_.text, kReplyLimitBytes);
  }
  Metering& metering = outcome.metering = transcript_.metering;
  // Only an error, or a page in place of a stream, shows that no model was at work unseen.
  const bool is_error = failure_ && !failure_->error_body.empty();
  metering.may_have_generated |= !is_page && !is_error;
  metering.is_final &= !transcript_.stop_reason.empty();
  return outcome;
}

void ReplyReader::read(const SseEvent& event) {
  if (is_settled()) return;
  is_stream_ = true;
  const std::string_view data = trim(event.data);
  const Json object = parse_json(data);
  const bool had_begun = transcript_.metering.may_have_generated;
  protocol_.read_event(object, transcript_);
  if (event.name == "error" || reports_error(object) || !transcript_.error.empty()) {
    transcript_.metering.may_have_generated = had_begun || transcript_.reply_bytes > 0;
    transcript_.has_ended = false;
    fail(classify_error(0, transcript_.error.empty() ? data : transcript_.error));
  } else if (data == "[DONE]") {
    transcript_.has_ended = true;
  } else if (data.starts_with('{') && !object.is_object() && transcript_.stop_reason.empty()) {
    transcript_.metering.may_have_generated = true;
    // Passing over it could drop a line from the middle of a diff.
    fail({Ending::broken, "the stream held an event that is not JSON"});
  } else if (transcript_.reply_bytes + transcript_.refusal.size() > kReplyLimitBytes ||
             transcript_.thinking_bytes > kReplyLimitBytes ||
             transcript_.parts.size() > kMostParts) {
    transcript_.has_ended = false;
    fail(oversized());
  }
}

void ReplyReader::fail(Outcome failure) {
  if (!is_settled()) failure_ = std::move(failure);
}

Outcome ReplyReader::conclude(const std::string& transport_error) const {
  if (failure_) return *failure_;
  if (!transcript_.refusal.empty()) return {Ending::refused, transcript_.refusal};
  if (!transcript_.stop_reason.empty())
    return outcome_of_stop(lower_case(transcript_.stop_reason), may_call_);
  if (!transport_error.empty()) return {Ending::broken, transport_error};
  if (!is_stream_) return {Ending::broken, "the response is not an event stream: " + plain_body_};
  return {Ending::broken, "the stream ended without a stop reason"};
}

}  // namespace autokernel::model
