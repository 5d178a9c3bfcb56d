#include "autokernel/conversation/conversation.hpp"

namespace autokernel {

std::size_t Turn::bytes() const {
  std::size_t sum = text.size() + remark.size();
  for (const ToolCall& call : calls) {
    sum += call.name.size() + call.arguments.size() + call.result.size();
  }
  return sum;
}

std::size_t Prompt::opening_bytes() const {
  std::size_t sum = system.size() + user.size();
  for (const ToolSpec& tool : tools) {
    sum += tool.name.size() + tool.description.size() + tool.input_schema.size();
  }
  return sum;
}

std::size_t Prompt::bytes() const {
  std::size_t sum = opening_bytes();
  for (const Turn& turn : turns) sum += turn.bytes();
  return sum;
}

}  // namespace autokernel
