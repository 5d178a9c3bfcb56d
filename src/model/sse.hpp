#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace autokernel::model {

struct SseEvent {
  std::string name;
  std::string data;

  bool operator==(const SseEvent&) const = default;
};

/// Parses server-sent events. The result does not depend on where the bytes were split.
class SseParser {
 public:
  /// The events that these bytes complete.
  std::vector<SseEvent> feed(std::string_view bytes);

  /// The last event, if the stream ended without a blank line after it.
  std::vector<SseEvent> finish();

  /// The size of the event that is not complete yet, for the caller to limit.
  std::size_t pending_bytes() const { return line_.size() + event_.data.size(); }

 private:
  void end_line(std::vector<SseEvent>& events);

  std::string line_;
  SseEvent event_;
  bool is_first_line_ = true;
  bool follows_carriage_return_ = false;
};

}  // namespace autokernel::model
