#include "http.hpp"

#include <arpa/inet.h>
#include <curl/curl.h>

#include <array>
#include <exception>
#include <memory>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel::model {
namespace {

constexpr std::size_t kBodyLimitBytes = 16 << 20;
constexpr std::size_t kHeaderLimit = 256;
constexpr long kConnectSeconds = 15;
constexpr int kStopCheckMilliseconds = 100;

template <typename Handle, auto kFree>
struct CurlDeleter {
  void operator()(Handle* handle) const { kFree(handle); }
};
template <typename Handle, auto kFree>
using CurlOwner = std::unique_ptr<Handle, CurlDeleter<Handle, kFree>>;

void require_curl(bool succeeded, const char* call) {
  if (!succeeded) throw Error("{} failed. Check the libcurl installation and free memory.", call);
}

std::string url_part(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, 0) != CURLUE_OK) return {};
  return CurlOwner<char, curl_free>(text).get();
}

/// Uses curl's multi interface, whose bounded polls let a stop request through.
class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : request_(request) {
    require_curl(multi_ && easy_, "curl_easy_init");
    for (const std::string& header : request.headers) add_header(header);
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_USERAGENT, "autokernel/" AUTOKERNEL_VERSION);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_HEADERFUNCTION, &forward<&Transfer::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &forward<&Transfer::take_body>);
    set(CURLOPT_WRITEDATA, this);
#if LIBCURL_VERSION_NUM >= 0x075700
    // Otherwise a stop would wait for a name lookup that hangs. Older libraries ignore it.
    curl_easy_setopt(easy_.get(), CURLOPT_QUICK_EXIT, 1L);
#endif
    // A proxy cannot reach this machine's servers, and would see the key in the clear.
    if (is_loopback(request.url)) set(CURLOPT_PROXY, "");
    if (!request.body.empty()) {
      add_header("content-type: application/json");
      add_header("Expect:");
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      set(CURLOPT_POSTFIELDS, request.body.data());
    }
    set(CURLOPT_HTTPHEADER, headers_.get());
    require_curl(curl_multi_add_handle(multi_.get(), easy_.get()) == CURLM_OK,
                 "curl_multi_add_handle");
  }
  ~Transfer() {
    curl_multi_remove_handle(multi_.get(), easy_.get());
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  HttpResponse run() {
    while (advance()) {
      response_.has_stalled = since_progress_.elapsed() > request_.progress_limit;
      if (response_.has_stalled) {
        response_.transport_error =
            fmt::format("nothing came of it for {:.1f} s", request_.progress_limit.count());
        break;
      }
      require_curl(
          curl_multi_poll(multi_.get(), nullptr, 0, kStopCheckMilliseconds, nullptr) == CURLM_OK,
          "curl_multi_poll");
    }
    curl_off_t sent_bytes = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_SIZE_UPLOAD_T, &sent_bytes);
    response_.was_sent = sent_bytes > 0;
    int queued = 0;
    const CURLMsg* done = curl_multi_info_read(multi_.get(), &queued);
    if (done != nullptr && done->data.result != CURLE_OK && !has_hung_up_) {
      response_.transport_error =
          error_text_.front() != '\0' ? error_text_.data() : curl_easy_strerror(done->data.result);
    }
    return std::move(response_);
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    require_curl(curl_easy_setopt(easy_.get(), option, value) == CURLE_OK, "curl_easy_setopt");
  }

  void add_header(const std::string& header) {
    curl_slist* list = curl_slist_append(headers_.get(), header.c_str());
    require_curl(list != nullptr, "curl_slist_append");
    if (!headers_) headers_.reset(list);
  }

  /// Returns whether the transfer is still running.
  bool advance() {
    throw_if_stopped();
    int running = 0;
    require_curl(curl_multi_perform(multi_.get(), &running) == CURLM_OK, "curl_multi_perform");
    if (exception_) std::rethrow_exception(exception_);
    return running > 0;
  }

  /// An exception must not unwind through libcurl, so it is kept for advance().
  template <bool (Transfer::*kTake)(std::string_view)>
  static std::size_t forward(char* bytes, std::size_t, std::size_t count, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    try {
      if ((transfer.*kTake)({bytes, count})) return count;
    } catch (...) {
      transfer.exception_ = std::current_exception();
    }
    transfer.has_hung_up_ = true;
    return 0;
  }

  bool take_header(std::string_view line) {
    long status = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
    response_.status = static_cast<int>(status);
    if (const auto colon = line.find(':'); colon != std::string_view::npos) {
      response_.headers[lower_case(line.substr(0, colon))] = trim(line.substr(colon + 1));
    }
    return response_.headers.size() < kHeaderLimit;
  }

  bool take_body(std::string_view bytes) {
    if (request_.on_body && response_.is_success()) {
      const Flow flow = request_.on_body(bytes);
      if (flow == Flow::progress) since_progress_ = {};
      return flow != Flow::done;
    }
    response_.body += bytes;
    return response_.body.size() < kBodyLimitBytes;
  }

  const HttpRequest& request_;
  HttpResponse response_;
  Stopwatch since_progress_;
  bool has_hung_up_ = false;
  std::exception_ptr exception_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  CurlOwner<curl_slist, curl_slist_free_all> headers_;
  CurlOwner<CURLM, curl_multi_cleanup> multi_{curl_multi_init()};
  CurlOwner<CURL, curl_easy_cleanup> easy_{curl_easy_init()};
};

}  // namespace

std::optional<Url> parse_url(const std::string& text) {
  const CurlOwner<CURLU, curl_url_cleanup> url(curl_url());
  require_curl(url != nullptr, "curl_url");
  if (text.find_first_of("?# ") != std::string::npos ||
      curl_url_set(url.get(), CURLUPART_URL, text.c_str(), CURLU_DISALLOW_USER) != CURLUE_OK) {
    return std::nullopt;
  }
  const std::string scheme = url_part(url.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  const std::string host = lower_case(url_part(url.get(), CURLUPART_HOST));
  const std::string port = url_part(url.get(), CURLUPART_PORT);
  return Url{scheme + "://" + host + (port.empty() ? "" : ":" + port), host,
             url_part(url.get(), CURLUPART_PATH)};
}

std::string escape_for_path(const std::string& text) {
  return CurlOwner<char, curl_free>(curl_easy_escape(nullptr, text.c_str(), 0)).get();
}

bool is_loopback(const std::string& address) {
  const std::string host = parse_url(address).value_or(Url{}).host;
  std::array<unsigned char, 4> number{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), number.data()) == 1 && number[0] == 127);
}

std::optional<std::time_t> parse_http_date(const std::string& text) {
  const std::time_t time = curl_getdate(text.c_str(), nullptr);
  return time < 0 ? std::nullopt : std::optional(time);
}

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

HttpResponse send_request(const HttpRequest& request) {
  static const CURLcode initialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  require_curl(initialized == CURLE_OK, "curl_global_init");
  return Transfer(request).run();
}

}  // namespace autokernel::model
