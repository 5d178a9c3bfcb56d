#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "protocol.hpp"
#include "sse.hpp"

namespace autokernel::model {

/// Turns the body of a 2xx response into an outcome. A reply is complete only if it gave a normal
/// stop reason and no error.
class ReplyReader {
 public:
  /// `prompt` decides whether a reply may have calls, or be empty.
  explicit ReplyReader(const Protocol& protocol, const Prompt& prompt = {})
      : protocol_(protocol),
        may_call_(!prompt.tools.empty()),
        may_be_empty_(!prompt.turns.empty()) {}

  /// Keep-alives are no progress, and Flow::done means that further bytes cannot matter.
  Flow feed(std::string_view bytes);

  /// Call once. `transport_error` says why the transfer broke, if it did.
  Outcome finish(const std::string& transport_error);

 private:
  bool is_settled() const { return failure_ || transcript_.has_ended; }
  void read(const SseEvent& event);
  void fail(Outcome failure);
  Outcome conclude(const std::string& transport_error) const;

  const Protocol& protocol_;
  bool may_call_;
  bool may_be_empty_;  ///< A model may have nothing to add to a tool's result.
  SseParser parser_;
  Transcript transcript_;
  std::optional<Outcome> failure_;
  std::size_t received_bytes_ = 0;
  bool is_stream_ = false;
  std::string plain_body_;  ///< Kept until an event shows that the body is a stream.
};

}  // namespace autokernel::model
