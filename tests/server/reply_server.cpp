#include "reply_server.hpp"

#include <httplib.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>

#include "autokernel/support/error.hpp"
#include "autokernel/support/process.hpp"
#include "requests.hpp"
#include "responses.hpp"

namespace autokernel {
namespace {

constexpr std::chrono::milliseconds kTick{10};
constexpr int kRequestsAtOnce = 32;

std::string lower_name(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  return name;
}

std::string offered_key(const httplib::Request& request) {
  if (request.has_header("x-api-key")) return request.get_header_value("x-api-key");
  const std::string credential = request.get_header_value("authorization");
  return credential.substr(credential.find(' ') + 1);
}

void send_raw(const RawResponse& raw, httplib::Response& response) {
  response.status = raw.status;
  response.body = raw.body;
  for (const auto& [name, value] : raw.headers) response.set_header(name, value);
  if (!response.has_header("content-type")) response.set_header("content-type", "application/json");
}

RawResponse unknown_model(Dialect dialect, const std::string& model) {
  return error_response(dialect, 404, "not_found_error", "model_not_found", "model: " + model);
}

}  // namespace

int RecordedRequest::input_tokens() const {
  const int all = static_cast<int>(text_bytes / 4);
  return std::max(1000, all - ReplyServer::kCacheReadTokens - ReplyServer::kCacheWriteTokens);
}

class ReplyServer::Implementation {
 public:
  explicit Implementation(ReplyServerOptions options) : options_(std::move(options)) {
    // Clients leave in the middle of a stream.
    std::signal(SIGPIPE, SIG_IGN);
    const auto handler = [this](const httplib::Request& request, httplib::Response& response) {
      answer(request, response);
    };
    server_.Get(".*", handler).Post(".*", handler);
    server_.set_tcp_nodelay(true).set_keep_alive_max_count(1);
    // The default options share a port between servers, and tests run side by side.
    server_.set_socket_options([](socket_t) {});
    server_.new_task_queue = [] { return new httplib::ThreadPool(kRequestsAtOnce); };
    port = server_.bind_to_any_port("127.0.0.1");
    if (port < 0) throw Error("cannot listen on 127.0.0.1. Check that loopback is up.");
    listener_ = std::thread([this] { server_.listen_after_bind(); });
    // stop() does nothing to a server that is not running yet.
    while (!server_.is_running()) std::this_thread::yield();
  }

  ~Implementation() {
    is_closing_ = true;
    server_.stop();
    listener_.join();
  }

  int port = 0;
  std::mutex mutex;
  std::deque<ScriptStep> script;
  std::vector<RecordedRequest> requests;

 private:
  void answer(const httplib::Request& request, httplib::Response& response) {
    const RecordedRequest recorded = record(request);
    const bool is_messages = request.path == "/v1/messages";
    const Dialect dialect = is_messages || request.has_header("anthropic-version")
                                ? Dialect::anthropic
                            : request.path == "/v1/responses" ? Dialect::responses
                                                              : Dialect::openai;
    const std::string key = offered_key(request);
    if (!options_.key.empty() && key != options_.key) {
      send_raw(*fault_response(dialect, Fault::bad_key, key), response);
    } else if (request.method == "POST" && (is_messages || dialect == Dialect::responses ||
                                            request.path == "/v1/chat/completions")) {
      answer_prompt(dialect, recorded, key, response);
    } else {
      send_raw(describe_models(dialect, request.path), response);
    }
  }

  RecordedRequest record(const httplib::Request& request) {
    RecordedRequest recorded{request.method, request.path, {}, request.body};
    for (const auto& [name, value] : request.headers) recorded.headers[lower_name(name)] = value;
    read_request(recorded);
    const std::lock_guard lock(mutex);
    requests.push_back(recorded);
    return recorded;
  }

  bool serves(const std::string& model) const {
    return options_.models.empty() || std::ranges::count(options_.models, model) > 0;
  }

  RawResponse describe_models(Dialect dialect, const std::string& path) {
    const std::string list = "/v1/models";
    if (++lookups_ <= options_.loading_lookups) return {503, "Loading model"};
    if (!options_.has_models_endpoint || !(path + "/").starts_with(list + "/")) {
      return {404, "Not Found", {{"content-type", "text/plain"}}};
    }
    if (path == list) return model_list_response(dialect, options_.models);
    const std::string model = path.substr(list.size() + 1);
    return serves(model) ? model_response(dialect, model) : unknown_model(dialect, model);
  }

  std::optional<ScriptStep> next_step(const RecordedRequest& request) {
    const std::lock_guard lock(mutex);
    if (script.empty()) return options_.fallback ? options_.fallback(request) : std::nullopt;
    ScriptStep step = std::move(script.front());
    script.pop_front();
    return step;
  }

  void answer_prompt(Dialect dialect, const RecordedRequest& request, const std::string& key,
                     httplib::Response& response) {
    if (!serves(request.model)) return send_raw(unknown_model(dialect, request.model), response);
    if (!request.problem.empty()) {
      return send_raw(
          error_response(dialect, 400, "invalid_request_error", "invalid_value", request.problem),
          response);
    }
    std::optional<ScriptStep> step = next_step(request);
    if (!step) {
      return send_raw(error_response(dialect, 402, "billing_error", "insufficient_quota",
                                     "The reply server has no more replies."),
                      response);
    }
    if (const auto raw = step->raw ? step->raw : fault_response(dialect, step->fault, key)) {
      return send_raw(*raw, response);
    }
    step->reports_usage &= options_.reports_usage;
    response.set_chunked_content_provider(
        "text/event-stream",
        [this, step = *step, stream = event_stream(dialect, *step, request)](
            std::size_t, httplib::DataSink& sink) { return send_stream(stream, step, sink); });
  }

  /// Returning false closes the socket without ending the body.
  bool send_stream(const EventStream& stream, const ScriptStep& step, httplib::DataSink& sink) {
    const auto send = [&](const std::string& bytes) {
      return !is_closing_ && sink.write(bytes.data(), bytes.size());
    };
    if (!send(stream.opening) || !send(stream.ping)) return false;
    for (const Stopwatch watch; watch.elapsed() < step.thinking_time;) {
      std::this_thread::sleep_for(kTick);
      if (!send(stream.ping)) return false;
    }
    if (!std::ranges::all_of(stream.events, send)) return false;
    const bool hangs = step.fault == Fault::stall || step.fault == Fault::keep_alives;
    while (hangs && !is_closing_ && sink.is_writable()) {
      std::this_thread::sleep_for(kTick);
      if (step.fault == Fault::keep_alives && !send(stream.ping)) break;
    }
    if (hangs || step.fault == Fault::dropped_connection) return false;
    sink.done();
    return true;
  }

  ReplyServerOptions options_;
  std::atomic<int> lookups_ = 0;
  httplib::Server server_;
  std::thread listener_;
  std::atomic<bool> is_closing_ = false;
};

ReplyServer::ReplyServer(ReplyServerOptions options)
    : implementation_(std::make_unique<Implementation>(std::move(options))) {}

ReplyServer::~ReplyServer() = default;

int ReplyServer::port() const {
  return implementation_->port;
}

std::string ReplyServer::url() const {
  return fmt::format("http://127.0.0.1:{}", port());
}

void ReplyServer::add(ScriptStep step) {
  const std::lock_guard lock(implementation_->mutex);
  implementation_->script.push_back(std::move(step));
}

void ReplyServer::add_reply(std::string text) {
  add({.text = std::move(text)});
}

void ReplyServer::add_fault(Fault fault, std::string text) {
  add({.text = std::move(text), .fault = fault});
}

void ReplyServer::add_raw(RawResponse response) {
  add({.raw = std::move(response)});
}

std::vector<RecordedRequest> ReplyServer::requests() const {
  const std::lock_guard lock(implementation_->mutex);
  return implementation_->requests;
}

std::vector<RecordedRequest> ReplyServer::prompts() const {
  std::vector<RecordedRequest> prompts = requests();
  std::erase_if(prompts, [](const RecordedRequest& request) { return request.method != "POST"; });
  return prompts;
}

void clear_provider_variables() {
  const auto is_provider_variable = [](std::string_view name) {
    return name.starts_with("ANTHROPIC_") || name.starts_with("OPENAI_") ||
           name.starts_with("OPENROUTER_");
  };
  for (const std::string& variable : environment_where(is_provider_variable)) {
    unsetenv(variable.substr(0, variable.find('=')).c_str());
  }
}

}  // namespace autokernel
