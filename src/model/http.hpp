#pragma once

#include <ctime>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/support/stop.hpp"

namespace autokernel::model {

struct Url {
  std::string origin;  ///< Scheme, host and port.
  std::string host;    ///< In lower case.
  std::string path;
};

/// Unset unless `text` is an http or https URL with no user, password, query or fragment.
std::optional<Url> parse_url(const std::string& text);

std::string escape_for_path(const std::string& text);

/// Whether the address is this machine's own.
bool is_loopback(const std::string& address);

/// Unset unless `text` is a date as HTTP headers give it.
std::optional<std::time_t> parse_http_date(const std::string& text);

/// What a piece of a body amounts to.
enum class Flow { idle, progress, done };

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;  ///< "name: value"
  std::string body;                  ///< Empty for a GET.
  Seconds progress_limit{20};        ///< The longest time without Flow::progress.
  /// If set, receives the body of a 2xx response as it arrives.
  std::function<Flow(std::string_view bytes)> on_body;
};

struct HttpResponse {
  int status = 0;                              ///< 0 if no response came.
  std::map<std::string, std::string> headers;  ///< Names in lower case.
  std::string body;                            ///< What `on_body` did not take, up to 16 MiB.
  std::string transport_error;                 ///< Why the transfer broke, if it did.
  bool was_sent = false;                       ///< Whether any of the request's body left.
  bool has_stalled = false;

  bool is_success() const { return status >= 200 && status < 300; }
  /// Empty if there is no such header.
  std::string header(const std::string& name) const;
};

/// Follows no redirect, since the headers hold a key. Throws Stopped.
HttpResponse send_request(const HttpRequest& request);

}  // namespace autokernel::model
