#include "sse.hpp"

#include <algorithm>
#include <utility>

namespace autokernel::model {

std::vector<SseEvent> SseParser::feed(std::string_view bytes) {
  std::vector<SseEvent> events;
  for (const char byte : bytes) {
    const bool was_carriage_return = std::exchange(follows_carriage_return_, byte == '\r');
    if (byte == '\n' && was_carriage_return) continue;
    if (byte == '\n' || byte == '\r') {
      end_line(events);
    } else {
      line_ += byte;
    }
  }
  return events;
}

std::vector<SseEvent> SseParser::finish() {
  std::vector<SseEvent> events;
  end_line(events);
  end_line(events);
  return events;
}

void SseParser::end_line(std::vector<SseEvent>& events) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string line = std::exchange(line_, {});
  if (std::exchange(is_first_line_, false) && line.starts_with(kByteOrderMark)) {
    line.erase(0, kByteOrderMark.size());
  }
  if (line.empty()) {
    SseEvent event = std::exchange(event_, {});
    if (event.data.empty()) return;
    event.data.pop_back();
    events.push_back(std::move(event));
    return;
  }

  const std::string_view field = std::string_view(line).substr(0, line.find(':'));
  std::string_view value = std::string_view(line).substr(std::min(field.size() + 1, line.size()));
  if (value.starts_with(' ')) value.remove_prefix(1);
  if (field == "event") event_.name = value;
  // Older llama.cpp servers report a failure in a field of their own.
  if (field == "error") event_.name = field;
  if (field == "data" || field == "error") event_.data.append(value).push_back('\n');
}

}  // namespace autokernel::model
