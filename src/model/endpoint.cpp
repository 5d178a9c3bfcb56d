#include "endpoint.hpp"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "autokernel/model/listings.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "http.hpp"

namespace autokernel::model {
namespace {

constexpr const char* kAnthropicUrl = "https://api.anthropic.com";
constexpr const char* kOpenAiUrl = "https://api.openai.com/v1";
constexpr const char* kOpenRouterUrl = "https://openrouter.ai/api/v1";
constexpr std::string_view kMessagesPath = "/messages";
constexpr std::string_view kResponsesPath = "/responses";

struct Address {
  std::string text;
  std::string setting = "--base-url";
};

std::optional<Address> named_address(const std::string& flag,
                                     std::initializer_list<const char*> variables) {
  if (!trim(flag).empty()) return Address{std::string(trim(flag))};
  for (const char* name : variables) {
    if (const std::string value = read_variable(name); !value.empty()) return Address{value, name};
  }
  return std::nullopt;
}

Service service_at(const std::string& host) {
  if (host == "api.anthropic.com") return Service::anthropic;
  if (host == "api.openai.com" || host.ends_with(".api.openai.com")) return Service::openai;
  return host == "openrouter.ai" ? Service::openrouter : Service::other;
}

bool has_path_end(std::string_view url, std::string_view end) {
  while (url.ends_with('/')) url.remove_suffix(1);
  return url.ends_with(end);
}

/// `request_path` is dropped from the end, since people paste the whole URL of a request.
Endpoint endpoint_at(const Address& address, std::string_view request_path) {
  std::optional<Url> url = parse_url(address.text);
  if (!url) {
    // The value is not shown: it may hold a password, or be a key in the wrong variable.
    throw Error(
        "{} is not a usable address. Give an http or https URL with no password or query, such as "
        "http://localhost:8080/v1.",
        address.setting);
  }
  std::string& path = url->path;
  while (path.ends_with('/')) path.pop_back();
  const bool is_request_url = path.ends_with(request_path);
  if (is_request_url) path.resize(path.size() - request_path.size());
  const Service service = service_at(url->host);
  if (service == Service::openrouter && (path.empty() || path == "/api")) path = "/api/v1";
  // Under any other path, a compatible server may or may not have a version.
  if (path.empty() && !is_request_url) path = "/v1";
  return {service, url->origin + path, address.setting};
}

std::string header_value(const char* variable) {
  std::string value = read_variable(variable);
  if (!std::ranges::all_of(value, [](char byte) { return byte > ' ' && byte <= '~'; })) {
    throw Error("{} holds a space, a line break or a character that is not ASCII. Copy it again.",
                variable);
  }
  return value;
}

/// Whether one of the variables names the flag's address too.
bool repeats_variable(const std::string& flag, std::initializer_list<const char*> variables) {
  const std::optional<Address> address = named_address("", variables);
  const auto bare = [](std::string_view text) {
    text = trim(text);
    while (text.ends_with('/')) text.remove_suffix(1);
    return text.ends_with("/v1") ? text.substr(0, text.size() - 3) : text;
  };
  return address && bare(address->text) == bare(flag);
}

/// A key goes to its vendor, or to an address that came with the provider's name or in its
/// variable.
bool may_get_key(const ProviderOptions& options, bool is_vendor,
                 std::initializer_list<const char*> variables) {
  return is_vendor || !options.name.empty() || trim(options.base_url).empty() ||
         repeats_variable(options.base_url, variables);
}

void add_key(Endpoint& endpoint, const char* variable, const std::string& header_start,
             const ProviderOptions& options) {
  endpoint.key_variable = variable;
  const std::string key = endpoint.may_get_key ? header_value(variable) : "";
  endpoint.has_key = !key.empty();
  if (!endpoint.has_key) {
    if (endpoint.service == Service::other) return;
    throw Error("{} is not set. Export your key in it, or name a local server with --base-url.",
                variable);
  }
  if (endpoint.base_url.starts_with("http:") && !is_loopback(endpoint.base_url) &&
      !options.allows_plain_http) {
    throw Error(
        "the key in {} would travel unencrypted to the http address in {}. Use https, unset the "
        "key if the server needs none, or pass --allow-plain-http.",
        variable, endpoint.url_setting);
  }
  endpoint.headers.push_back(header_start + key);
}

void add_header(Endpoint& endpoint, const char* name, const char* variable) {
  const std::string value = header_value(variable);
  if (!value.empty()) endpoint.headers.push_back(fmt::format("{}: {}", name, value));
}

bool is_set(const char* variable) {
  return !read_variable(variable).empty();
}

/// OpenRouter's model names have the form vendor/model, and OpenAI's never do.
bool prefers_openrouter(const std::string& model) {
  return is_set("OPENROUTER_API_KEY") &&
         (!is_set("OPENAI_API_KEY") || model.find('/') != std::string::npos);
}

}  // namespace

Endpoint anthropic_endpoint(const ProviderOptions& options) {
  const auto named = named_address(options.base_url, {"ANTHROPIC_BASE_URL"});
  Endpoint endpoint = endpoint_at(named.value_or(Address{kAnthropicUrl}), kMessagesPath);
  if (!endpoint.base_url.ends_with("/v1")) endpoint.base_url += "/v1";
  if (endpoint.service == Service::openai) {
    throw Error("{} is OpenAI's address. Use --provider openai.", endpoint.url_setting);
  }
  endpoint.default_model = default_model("anthropic");
  endpoint.may_get_key =
      may_get_key(options, endpoint.service == Service::anthropic, {"ANTHROPIC_BASE_URL"});
  endpoint.headers = {"anthropic-version: 2023-06-01"};
  // Sending both credentials can get a request rejected.
  if (!is_set("ANTHROPIC_API_KEY") && is_set("ANTHROPIC_AUTH_TOKEN")) {
    add_key(endpoint, "ANTHROPIC_AUTH_TOKEN", "authorization: Bearer ", options);
  } else {
    add_key(endpoint, "ANTHROPIC_API_KEY", "x-api-key: ", options);
  }
  if (endpoint.has_key) add_header(endpoint, "anthropic-workspace-id", "ANTHROPIC_WORKSPACE_ID");
  return endpoint;
}

Endpoint openai_endpoint(const ProviderOptions& options) {
  constexpr std::string_view kPath = "/chat/completions";
  const auto named = named_address(options.base_url, {"OPENAI_BASE_URL", "OPENAI_API_BASE"});
  const Address router =
      named_address("", {"OPENROUTER_BASE_URL"}).value_or(Address{kOpenRouterUrl});
  const Address unnamed = prefers_openrouter(options.model) ? router : Address{kOpenAiUrl};
  const Address address = named.value_or(unnamed);
  const bool names_responses = has_path_end(address.text, kResponsesPath);
  Endpoint endpoint = endpoint_at(address, names_responses ? kResponsesPath : kPath);
  // OpenAI's later models take tools together with thinking only through Responses.
  endpoint.speaks_responses =
      options.name == "responses" || names_responses ||
      (endpoint.service == Service::openai && !has_path_end(address.text, kPath));
  if (endpoint.service == Service::anthropic) {
    throw Error("{} is Anthropic's address. Use --provider anthropic.", endpoint.url_setting);
  }
  if (endpoint.service == Service::other && is_set("OPENROUTER_API_KEY") &&
      endpoint.base_url == endpoint_at(router, kPath).base_url) {
    endpoint.service = Service::openrouter;
  }

  const bool is_router = endpoint.service == Service::openrouter;
  endpoint.default_model = default_model(is_router ? "openrouter" : "openai");
  endpoint.may_get_key = may_get_key(options, endpoint.service != Service::other,
                                     {"OPENAI_BASE_URL", "OPENAI_API_BASE"});
  // People keep OpenRouter's key in OPENAI_API_KEY, where its prefix tells it from OpenAI's.
  const bool has_router_key_elsewhere =
      !is_set("OPENROUTER_API_KEY") && read_variable("OPENAI_API_KEY").starts_with("sk-or-");
  add_key(endpoint,
          is_router && !has_router_key_elsewhere ? "OPENROUTER_API_KEY" : "OPENAI_API_KEY",
          "authorization: Bearer ", options);
  if (endpoint.service == Service::openai) {
    if (read_variable("OPENAI_API_KEY").starts_with("sk-or-")) {
      throw Error("OPENAI_API_KEY holds a key for OpenRouter. Move it to OPENROUTER_API_KEY.");
    }
    add_header(endpoint, "openai-organization", "OPENAI_ORG_ID");
    add_header(endpoint, "openai-project", "OPENAI_PROJECT_ID");
  }
  return endpoint;
}

bool is_anthropic_address(const std::string& base_url) {
  const Url url = parse_url(std::string(trim(base_url))).value_or(Url{});
  return service_at(url.host) == Service::anthropic || url.path.ends_with(kMessagesPath) ||
         repeats_variable(base_url, {"ANTHROPIC_BASE_URL"});
}

std::string read_variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value == nullptr ? "" : value));
}

}  // namespace autokernel::model
