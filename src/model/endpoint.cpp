#include "autokernel/model/endpoint.hpp"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "autokernel/model/http.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel::model {
namespace {

constexpr const char* kAnthropicUrl = "https://api.anthropic.com";
constexpr const char* kOpenAiUrl = "https://api.openai.com/v1";
constexpr const char* kOpenRouterUrl = "https://openrouter.ai/api/v1";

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

void add_key(Endpoint& endpoint, const char* variable, const std::string& header_start) {
  const std::string key = header_value(variable);
  endpoint.key_variable = variable;
  endpoint.has_key = !key.empty();
  if (endpoint.has_key) {
    endpoint.headers.push_back(header_start + key);
  } else if (endpoint.service != Service::other) {
    throw Error("{} is not set. Export your key in it, or name a local server with --base-url.",
                variable);
  }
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
  Endpoint endpoint = endpoint_at(named.value_or(Address{kAnthropicUrl}), "/messages");
  if (!endpoint.base_url.ends_with("/v1")) endpoint.base_url += "/v1";
  if (endpoint.service == Service::openai) {
    throw Error("{} is OpenAI's address. Use --provider openai.", endpoint.url_setting);
  }
  endpoint.default_model = "claude-opus-5-6";
  endpoint.headers = {"anthropic-version: 2023-06-01"};
  // Sending both credentials can get a request rejected.
  if (!is_set("ANTHROPIC_API_KEY") && is_set("ANTHROPIC_AUTH_TOKEN")) {
    add_key(endpoint, "ANTHROPIC_AUTH_TOKEN", "authorization: Bearer ");
  } else {
    add_key(endpoint, "ANTHROPIC_API_KEY", "x-api-key: ");
  }
  return endpoint;
}

Endpoint openai_endpoint(const ProviderOptions& options) {
  constexpr std::string_view kPath = "/chat/completions";
  const auto named = named_address(options.base_url, {"OPENAI_BASE_URL", "OPENAI_API_BASE"});
  const Address router =
      named_address("", {"OPENROUTER_BASE_URL"}).value_or(Address{kOpenRouterUrl});
  const Address unnamed = prefers_openrouter(options.model) ? router : Address{kOpenAiUrl};
  Endpoint endpoint = endpoint_at(named.value_or(unnamed), kPath);
  if (endpoint.service == Service::anthropic) {
    throw Error("{} is Anthropic's address. Use --provider anthropic.", endpoint.url_setting);
  }
  if (endpoint.service == Service::other && is_set("OPENROUTER_API_KEY") &&
      endpoint.base_url == endpoint_at(router, kPath).base_url) {
    endpoint.service = Service::openrouter;
  }

  const bool is_router = endpoint.service == Service::openrouter;
  endpoint.default_model = is_router ? "openai/gpt-6.2-sol" : "gpt-6.2-sol";
  // People keep OpenRouter's key in OPENAI_API_KEY, where its prefix tells it from OpenAI's.
  const bool has_router_key_elsewhere =
      !is_set("OPENROUTER_API_KEY") && read_variable("OPENAI_API_KEY").starts_with("sk-or-");
  add_key(endpoint,
          is_router && !has_router_key_elsewhere ? "OPENROUTER_API_KEY" : "OPENAI_API_KEY",
          "authorization: Bearer ");
  if (endpoint.service == Service::openai) {
    if (read_variable("OPENAI_API_KEY").starts_with("sk-or-")) {
      throw Error("OPENAI_API_KEY holds a key for OpenRouter. Move it to OPENROUTER_API_KEY.");
    }
    if (is_set("OPENAI_ORG_ID")) {
      endpoint.headers.push_back("openai-organization: " + header_value("OPENAI_ORG_ID"));
    }
    if (is_set("OPENAI_PROJECT_ID")) {
      endpoint.headers.push_back("openai-project: " + header_value("OPENAI_PROJECT_ID"));
    }
  }
  return endpoint;
}

std::string read_variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value == nullptr ? "" : value));
}

}  // namespace autokernel::model
