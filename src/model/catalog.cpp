#include "catalog.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "autokernel/conversation/json_fields.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel::model {
namespace {

constexpr std::size_t kNamesShown = 6;

/// What this response proves about every later request, if anything.
std::optional<Outcome> lasting_failure(const HttpResponse& response) {
  if (response.is_success()) return std::nullopt;
  const Outcome outcome = classify_response(response);
  // A restricted OpenAI key may be allowed to chat and not to list models.
  const bool lacks_scope = outcome.detail.find("scope") != std::string::npos;
  const bool is_lasting =
      response.status == 0 || outcome.ending == Ending::no_credit ||
      outcome.ending == Ending::redirected ||
      ((outcome.ending == Ending::bad_key || response.status == 401) && !lacks_scope);
  return is_lasting ? std::optional(outcome) : std::nullopt;
}

/// Ollama lists "name:latest" for "name", and OpenRouter takes "name:variant" for "name".
bool is_same_model(const std::string& listed, const std::string& model, Service service) {
  return listed == model || listed == model + ":latest" ||
         (service == Service::openrouter && model.starts_with(listed + ":"));
}

/// Those that start most like `model` come first, which puts a typo's target in view.
std::string nearest_names(std::vector<std::string> names, const std::string& model) {
  const auto shared_start = [&](const std::string& name) {
    return std::ranges::mismatch(name, model).in1 - name.begin();
  };
  std::ranges::stable_sort(names, std::greater(), shared_start);
  const bool has_more = names.size() > kNamesShown;
  if (has_more) names.resize(kNamesShown);
  return fmt::format("{}{}", fmt::join(names, ", "), has_more ? " and more" : "");
}

/// OpenRouter's, which are decimal strings of dollars per token.
Prices published_prices(const Json& entry) {
  const auto price = [&](const char* name) {
    return 1e6 * parse_amount(text_field(field(entry, "pricing"), name)).value_or(0);
  };
  // It lists the write that lasts five minutes, and we ask for an hour.
  return {price("prompt"), price("input_cache_read"),
          price("input_cache_write") > 0 ? 2 * price("prompt") : 0, price("completion")};
}

ModelLookup find_in_list(const Json& list, Service service, const std::string& model,
                         bool may_substitute) {
  std::vector<std::string> names;
  bool ignores_name = false;
  for (const Json& entry : field(list, "data")) {
    const std::string name = text_field(entry, "id");
    if (is_same_model(name, model, service)) {
      return {.model = model,
              .prices = service == Service::openrouter ? published_prices(entry) : Prices{}};
    }
    if (!name.empty()) names.push_back(name);
    ignores_name = text_field(entry, "owned_by") == "llamacpp";
  }
  if (names.size() == 1 && may_substitute) return {single_line(names.front())};
  const bool is_partial = field(list, "has_more") == true && service == Service::other;
  if (names.empty() || is_partial || (names.size() == 1 && ignores_name)) return {model};
  return {model, {}, Outcome{Ending::not_found, "it lists " + nearest_names(names, model)}};
}

}  // namespace

ModelLookup look_up_model(const Endpoint& endpoint, const std::string& model, bool may_substitute) {
  const auto get = [&](const std::string& path) {
    return send_request({endpoint.base_url + path, endpoint.headers});
  };
  // OpenRouter shows its models to anyone, so only another path can test the key.
  const bool is_router = endpoint.service == Service::openrouter;
  const HttpResponse first = get(is_router ? "/key" : "/models/" + escape_for_path(model));
  if (auto failure = lasting_failure(first)) return {model, {}, std::move(failure)};
  // Only this path resolves aliases, which lists leave out.
  const Json entry = parse_json(first.body);
  if (!is_router && first.is_success() && !text_field(entry, "id").empty()) {
    return {model, count_field(entry, "max_tokens")};
  }
  if (!first.is_success() && classify_response(first).ending == Ending::unavailable)
    return {.model = model, .is_loading = first.status == 503};

  const HttpResponse list = get("/models");
  if (auto failure = lasting_failure(list)) return {model, {}, std::move(failure)};
  if (!list.is_success()) return {.model = model, .is_loading = list.status == 503};
  return find_in_list(parse_json(list.body), endpoint.service, model, may_substitute);
}

}  // namespace autokernel::model
