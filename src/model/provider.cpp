#include "autokernel/model/provider.hpp"

#include <algorithm>
#include <array>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "endpoint.hpp"
#include "providers.hpp"

namespace autokernel {
namespace {

void reject_stray_flags(const std::string& name, const ProviderOptions& options) {
  const auto check = [&](std::string_view flag, bool is_given, bool applies) {
    if (is_given && !applies) {
      throw Error("{} does not apply to the {} provider. Drop it or change --provider.", flag,
                  name);
    }
  };
  const bool is_http = is_http_provider(name);
  check("--base-url", !options.base_url.empty(), is_http);
  check("--effort", !options.effort.empty(), is_http);
  check("--max-output-tokens", options.max_output_tokens.has_value(), is_http);
  check("--price", options.prices.has_value(), is_http);
  check("--allow-plain-http", options.allows_plain_http, is_http);
  check("--command", !options.command.empty(), name == "command");
  check("--replies", !options.replies.empty(), name == "files");
  check("--steps", !options.steps.empty(), name == "steps");
}

void check_request_settings(const std::string& name, const ProviderOptions& options) {
  if (options.max_output_tokens.value_or(1) < 1) {
    throw Error("--max-output-tokens is {}. Give a positive number.", *options.max_output_tokens);
  }
  constexpr std::array<std::string_view, 6> kEfforts{"", "low", "medium", "high", "xhigh", "max"};
  const bool is_openai = name == "openai" || name == "responses";
  if (std::ranges::count(kEfforts, options.effort) == 0 &&
      !(is_openai && (options.effort == "none" || options.effort == "minimal"))) {
    throw Error("--effort {} is not a level. Use {}low, medium, high, xhigh or max.",
                single_line(options.effort), is_openai ? "none, minimal, " : "");
  }
}

}  // namespace

bool is_http_provider(std::string_view name) {
  return name == "anthropic" || name == "openai" || name == "responses";
}

std::optional<std::string> provider_with_key() {
  const auto has = [](const char* variable) { return !model::read_variable(variable).empty(); };
  if (has("ANTHROPIC_API_KEY") || has("ANTHROPIC_AUTH_TOKEN")) return "anthropic";
  if (has("OPENAI_API_KEY") || has("OPENROUTER_API_KEY")) return "openai";
  return std::nullopt;
}

std::optional<std::string> chosen_provider(const ProviderOptions& options) {
  if (!options.name.empty()) return options.name;
  if (!options.replies.empty()) return "files";
  if (!options.steps.empty()) return "steps";
  if (!options.command.empty()) return "command";
  // Nearly all other servers speak OpenAI's protocol.
  if (!options.base_url.empty()) {
    return model::is_anthropic_address(options.base_url) ? "anthropic" : "openai";
  }
  return provider_with_key();
}

std::unique_ptr<Provider> make_provider(const ProviderOptions& options) {
  const std::string name = chosen_provider(options).value_or("");
  if (name.empty()) {
    throw Error(
        "there is no key for a model. Set ANTHROPIC_API_KEY, OPENAI_API_KEY or OPENROUTER_API_KEY, "
        "or choose a --provider.");
  }
  if (!is_http_provider(name) && name != "command" && name != "files" && name != "steps") {
    throw Error(
        "there is no provider named {}. Use anthropic, openai, responses, command, files, steps or "
        "sweep.",
        single_line(name));
  }
  reject_stray_flags(name, options);
  check_request_settings(name, options);
  if (name == "anthropic") return model::make_anthropic_provider(options);
  if (is_http_provider(name)) return model::make_openai_provider(options);
  if (name == "steps") {
    if (options.steps.empty()) {
      throw Error("the steps provider has no folder for its requests. Name one with --steps.");
    }
    return model::make_steps_provider(options);
  }
  if (name == "command") {
    if (trim(options.command).empty()) {
      throw Error("the command provider has no program. Give its command line with --command.");
    }
    return model::make_command_provider(options);
  }
  if (options.replies.empty()) {
    throw Error("the files provider has no replies. Give their folder with --replies.");
  }
  return model::make_files_provider(options);
}

}  // namespace autokernel
