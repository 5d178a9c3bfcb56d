#pragma once

#include "model_test.hpp"

namespace autokernel::model {

/// A provider of each protocol, with a server on loopback.
class Http : public ModelTest, public ::testing::WithParamInterface<std::string> {
 protected:
  Http() {
    set(key_variable(), kKey);
    options.name = GetParam();
    options.patience.retry_unit = Seconds(1e-4);
    serve({.key = kKey});
  }

  static bool is_anthropic() { return GetParam() == "anthropic"; }
  static const char* key_variable() {
    return is_anthropic() ? "ANTHROPIC_API_KEY" : "OPENAI_API_KEY";
  }

  void serve(const ReplyServerOptions& server_options) {
    server = std::make_unique<ReplyServer>(server_options);
    options.base_url = server->url();
  }

  Reply ask(Provider& provider) {
    return provider.ask(prompt, [&](const std::string& line) { notices += line; });
  }

  Reply ask() {
    const auto provider = make_provider(options);
    provider->charge_to(&*budget);
    return ask(*provider);
  }

  std::string ask_error() {
    return error_of([&] { ask(); });
  }

  std::string verify_error() {
    return error_of([&] { make_provider(options)->verify(); });
  }

  Prompt prompt{"the rules", "the kernel"};
  ProviderOptions options;
  std::unique_ptr<ReplyServer> server;
  std::optional<Budget> budget{std::in_place};
  std::string notices;
};

using OneProtocol = ModelTest;

}  // namespace autokernel::model
