#pragma once

#include <string>
#include <vector>

#include "autokernel/model/provider.hpp"

namespace autokernel::model {

/// Whose server it is. `other` is any that the user named, such as a gateway or llama.cpp.
enum class Service { anthropic, openai, openrouter, other };

/// Where requests go, and the one key that may go there.
struct Endpoint {
  Service service = Service::other;
  std::string base_url;      ///< With the version and no trailing slash: "https://host/v1".
  std::string url_setting;   ///< The flag or variable that changes the address.
  std::string key_variable;  ///< Where the key came from, or would have.
  bool has_key = false;
  bool may_get_key = true;  ///< False for an address that the user has tied to no provider.
  std::vector<std::string> headers;  ///< They hold the key.
  std::string default_model;
  bool speaks_responses = false;  ///< In place of Chat Completions.
};

/// These read the environment and contact nothing. They throw Error for a malformed address or
/// key, for a missing key where one is sure to be needed, and for a key that would travel in the
/// clear.
Endpoint anthropic_endpoint(const ProviderOptions& options);
Endpoint openai_endpoint(const ProviderOptions& options);

/// Whether the address is known to speak Anthropic's protocol.
bool is_anthropic_address(const std::string& base_url);

/// The variable's value without surrounding white space; empty if it is not set.
std::string read_variable(const char* name);

}  // namespace autokernel::model
