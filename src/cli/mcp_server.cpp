#include "mcp_server.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>
#include <thread>

#include "autokernel/conversation/json_fields.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

using model::field;
using model::Json;
using model::text_field;

/// Newest first. A client of a later revision, which has no handshake, falls back on these.
constexpr std::array<std::string_view, 4> kMcpRevisions = {"2025-11-25", "2025-06-18", "2025-03-26",
                                                           "2024-11-05"};
constexpr std::size_t kMcpLineBytes = 2 * kReplyLimitBytes;
constexpr std::size_t kMostWaitingCalls = 256;
/// Neither a signal nor a candidate in the run folder can wake a thread that waits.
constexpr std::chrono::milliseconds kMcpWakeInterval{200};
/// Some clients time a call out only while they hear nothing of it.
constexpr Seconds kProgressInterval{1};

enum class RpcError {
  not_json = -32700,
  invalid_request = -32600,
  no_such_method = -32601,
  invalid_parameters = -32602,
  too_busy = -32000,
};

/// Any thread may call this, since stdio writes a string whole.
void send_message(Json message) {
  message["jsonrpc"] = "2.0";
  const std::string line = model::json_text(message) + '\n';
  if (std::fputs(line.c_str(), stdout) < 0 || std::fflush(stdout) != 0) request_stop();
}

void send_rpc(const Json& id, const char* kind, const Json& content) {
  send_message({{"id", id}, {kind, content}});
}

void send_rpc_error(const Json& id, RpcError code, const std::string& message) {
  send_rpc(id, "error", {{"code", code}, {"message", message}});
}

Json listed_tools() {
  Json tools = Json::array();
  for (const ToolSpec& tool : tool_specs()) {
    tools.push_back({{"name", tool.name},
                     {"description", tool.description},
                     {"inputSchema", Json::parse(tool.input_schema)}});
  }
  return {{"tools", tools}};
}

/// Until the input ends or the thread is dismissed. A line past the limit comes cut short.
void read_input_lines(const std::stop_token& dismissal,
                      const std::function<void(const std::string&)>& take,
                      const std::function<void()>& tick) {
  std::string line;
  std::array<char, 1 << 16> buffer{};
  while (!dismissal.stop_requested()) {
    tick();
    pollfd input{STDIN_FILENO, POLLIN, 0};
    if (poll(&input, 1, kMcpWakeInterval.count()) <= 0) continue;
    const ssize_t count = read(STDIN_FILENO, buffer.data(), buffer.size());
    if (count <= 0) return take(line);
    for (const char byte : std::string_view(buffer.data(), count)) {
      if (byte == '\n') {
        take(std::exchange(line, {}));
      } else if (line.size() <= kMcpLineBytes) {
        line += byte;
      }
    }
  }
}

class McpServer {
 public:
  explicit McpServer(const McpService& service) : service_(service) {}

  void serve() {
    const std::jthread reader([this](const std::stop_token& dismissal) {
      read_input_lines(
          dismissal, [this](const std::string& line) { take(line); },
          [this] { report_progress(); });
      const std::lock_guard lock(mutex_);
      has_input_ended_ = true;
      arrived_.notify_one();
    });
    for (std::unique_lock lock(mutex_); !has_input_ended_ || !waiting_.empty(); lock.lock()) {
      arrived_.wait_for(lock, kMcpWakeInterval,
                        [this] { return has_input_ended_ || !waiting_.empty(); });
      const std::optional<Waiting> next =
          waiting_.empty() ? std::nullopt : std::optional(waiting_.front());
      lock.unlock();
      throw_if_stopped();
      if (next) answer(*next);
      service_.between_calls();
    }
  }

 private:
  struct Waiting {
    Json id;
    McpCall call;
    Json progress_token;
    Stopwatch watch;
    int progress = 0;
    bool is_cancelled = false;
  };

  /// A call that was cancelled once it had begun. It is finished, so that a verdict is never lost.
  struct Unheard {
    McpCall call;
    ToolResult result;
  };

  /// An agent whose call has timed out repeats it, and gets the answer that it missed.
  ToolResult result_of(const McpCall& call) {
    if (unheard_ && unheard_->call == call) return std::exchange(unheard_, {})->result;
    return service_.call(call);
  }

  void answer(const Waiting& next) {
    ToolResult result = next.is_cancelled ? ToolResult{} : result_of(next.call);
    std::unique_lock lock(mutex_);
    const bool is_wanted = !waiting_.front().is_cancelled;
    waiting_.pop_front();
    lock.unlock();
    if (next.is_cancelled) return;
    if (unheard_ && unheard_->result.submission) {
      result.text = fmt::format(
          "You gave up waiting for a `submit`, which was finished all the same:\n{}\n\n"
          "The answer to this call:\n{}",
          unheard_->result.text, result.text);
    }
    unheard_.reset();
    if (!is_wanted) {
      unheard_ = {next.call, result};
      return;
    }
    send_rpc(next.id, "result",
             {{"content", Json::array({{{"type", "text"}, {"text", result.text}}})},
              {"isError", result.is_error}});
  }

  void report_progress() {
    const std::lock_guard lock(mutex_);
    for (Waiting& waiting : waiting_) {
      const int progress = static_cast<int>(waiting.watch.elapsed() / kProgressInterval);
      if (waiting.progress_token.is_null() || waiting.is_cancelled) continue;
      if (std::exchange(waiting.progress, progress) == progress) continue;
      send_message(
          {{"method", "notifications/progress"},
           {"params", {{"progressToken", waiting.progress_token}, {"progress", progress}}}});
    }
  }

  void take(const std::string& line) {
    if (trim(line).empty()) return;
    if (line.size() > kMcpLineBytes) {
      return send_rpc_error({}, RpcError::invalid_request,
                            fmt::format("A message may have {} MiB.", kMcpLineBytes >> 20));
    }
    const Json message = model::parse_json(line);
    if (message.is_null())
      return send_rpc_error({}, RpcError::not_json, "Send one JSON object on each line.");
    const std::string method = text_field(message, "method");
    const Json& parameters = field(message, "params");
    const Json& id = field(message, "id");
    if (!method.empty() && !message.contains("id")) {
      if (method == "notifications/cancelled") cancel(field(parameters, "requestId"));
      return;
    }
    const bool has_id = id.is_string() || id.is_number();
    if (method.empty() || !has_id) {
      return send_rpc_error(has_id ? id : Json(), RpcError::invalid_request,
                            "A request is an object with a method and an id.");
    }
    if (method == "initialize") return send_rpc(id, "result", greet(parameters));
    if (method == "ping") return send_rpc(id, "result", Json::object());
    if (method == "tools/list") return send_rpc(id, "result", listed_tools());
    if (method == "tools/call") return queue(id, parameters);
    send_rpc_error(id, RpcError::no_such_method, "This server has tools and nothing else.");
  }

  Json greet(const Json& parameters) {
    constexpr std::size_t kClientNameBytes = 60;
    client_ =
        shorten(single_line(text_field(field(parameters, "clientInfo"), "name")), kClientNameBytes);
    const std::string wanted = text_field(parameters, "protocolVersion");
    return {{"protocolVersion",
             std::ranges::count(kMcpRevisions, wanted) != 0 ? wanted : kMcpRevisions.front()},
            {"capabilities", {{"tools", Json::object()}}},
            {"serverInfo", {{"name", "autokernel"}, {"version", AUTOKERNEL_VERSION}}},
            {"instructions", service_.instructions}};
  }

  void queue(const Json& id, const Json& parameters) {
    const std::string tool = text_field(parameters, "name");
    if (tool.empty()) return send_rpc_error(id, RpcError::invalid_parameters, "Name a tool.");
    const Json& arguments = field(parameters, "arguments");
    const std::lock_guard lock(mutex_);
    if (waiting_.size() >= kMostWaitingCalls)
      return send_rpc_error(id, RpcError::too_busy, "Wait for the answers to earlier calls.");
    waiting_.push_back({id,
                        {client_, tool, arguments.is_null() ? "{}" : model::json_text(arguments)},
                        field(field(parameters, "_meta"), "progressToken")});
    arrived_.notify_one();
  }

  void cancel(const Json& id) {
    const std::lock_guard lock(mutex_);
    for (Waiting& waiting : waiting_) waiting.is_cancelled |= waiting.id == id;
  }

  const McpService& service_;
  std::optional<Unheard> unheard_;
  std::string client_;  ///< The reader's alone.
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Waiting> waiting_;  ///< The first stays here while it runs.
  bool has_input_ended_ = false;
};

}  // namespace

void serve_mcp(const McpService& service) {
  McpServer(service).serve();
}

}  // namespace autokernel
