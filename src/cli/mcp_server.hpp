#pragma once

#include <functional>
#include <string>

#include "autokernel/agent/tools.hpp"

namespace autokernel {

struct McpCall {
  std::string client;  ///< As it names itself.
  std::string tool;
  std::string arguments;

  bool operator==(const McpCall&) const = default;
};

struct McpService {
  std::string instructions;
  std::function<ToolResult(const McpCall&)> call;
  std::function<void()> between_calls;  ///< Also every so often while none comes.
};

/// Speaks the Model Context Protocol on standard input and output, until the input has ended and
/// all of it is answered. The service runs on this thread, one call at a time, while another thread
/// answers all else at once. Throws Stopped.
void serve_mcp(const McpService& service);

}  // namespace autokernel
