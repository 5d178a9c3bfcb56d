#include "autokernel/model/listings.hpp"

#include <algorithm>
#include <array>

#include "autokernel/conversation/json_fields.hpp"
#include "autokernel/support/embedded.hpp"

namespace autokernel::model {
namespace {

const Json& model_data() {
  static const Json data = Json::parse(embedded_file("src/model/data/models.json"));
  return data;
}

/// The name itself or a dated snapshot of it. Any other suffix is a model with its own price.
bool is_listed_as(std::string_view model, const std::string& name) {
  if (!model.starts_with(name)) return false;
  const std::string_view suffix = model.substr(name.size());
  return suffix.empty() || (suffix.starts_with("-20") && suffix.size() >= 9 &&
                            suffix.find_first_not_of("-0123456789") == std::string_view::npos);
}

Prices prices_in(const Json& listing, std::int64_t prompt_tokens) {
  const auto [input, read, write, output] = listing.at("prices").get<std::array<double, 4>>();
  const auto [above, in, out] = listing.value("long_prompt", std::array<double, 3>{0, 1, 1});
  if (static_cast<double>(prompt_tokens) <= above) return {input, read, write, output};
  return {input * in, read * in, write * in, output * out};
}

}  // namespace

std::string default_model(const char* service) {
  return model_data().at("defaults").at(service);
}

bool has_trait(std::string_view model, const char* trait) {
  const Json& prefixes = model_data().at("name_prefixes").at(trait);
  return std::any_of(prefixes.begin(), prefixes.end(), [&](const Json& prefix) {
    return model.starts_with(prefix.get<std::string>());
  });
}

std::optional<Prices> list_prices(std::string_view model, std::int64_t prompt_tokens) {
  for (const Json& listing : model_data().at("listings")) {
    for (const Json& name : listing.at("models")) {
      if (is_listed_as(model, name.get<std::string>())) return prices_in(listing, prompt_tokens);
    }
  }
  return std::nullopt;
}

Prices dearest_prices(std::int64_t prompt_tokens, const Prices& least) {
  Prices most = least;
  for (const Json& listing : model_data().at("listings")) {
    const Prices prices = prices_in(listing, prompt_tokens);
    for (const auto kind :
         {&Prices::input, &Prices::cache_read, &Prices::cache_write, &Prices::output}) {
      most.*kind = std::max(most.*kind, prices.*kind);
    }
  }
  return most;
}

}  // namespace autokernel::model
