#include "drop_in.hpp"

#include <nlohmann/json.hpp>
#include <regex>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

nlohmann::json checked_json(const Bundle& bundle) {
  const Sizes sizes = only_checked_sizes(bundle);
  if (sizes.empty()) return nullptr;
  return {{"fields", bundle.target.size_fields}, {"sizes", sizes}, {"has_gaps", bundle.has_gaps}};
}

}  // namespace

Sizes only_checked_sizes(const Bundle& bundle) {
  if (bundle.unchecked.empty()) return {};
  Sizes sizes = bundle.checked_sizes;
  // The reference never may fail at these.
  for (const NamedSize& size : bundle.target.sizes(bundle.rehearsal.has_value()).scored) {
    sizes.insert(size.fields);
  }
  return sizes;
}

TemplateValues drop_in_placeholders(const Target& target) {
  const auto signature = nlohmann::json::parse(target.files.at("signature.json"));
  const std::string entry = signature.at("entry");
  // It becomes a name in Python source.
  if (!std::regex_match(entry, std::regex(R"([^\x00-/:-@\[-^`{-\x7f]{1,200})"))) {
    throw Error("signature.json names no function or module. Restore the target from a copy.");
  }
  const bool is_module = signature.at("kind") == "module";
  return {{"entry", entry},
          {"is_module", is_module ? "yes" : ""},
          {"is_function", is_module ? "" : "yes"}};
}

SourceTree drop_in_support_files(const Bundle& bundle) {
  const std::string package = bundle.name + '/';
  SourceTree files = {{package + "call.json", bundle.target.files.at("signature.json")},
                      {package + "checked.json", checked_json(bundle).dump() + '\n'}};
  for (const std::string name : {"module_facts.py", "overrides.py", "user_file.py"}) {
    files[package + '_' + name] = embedded_file("src/torch/autokernel_torch/" + name);
  }
  for (const auto& [path, text] : bundle.target.files) {
    if (path.ends_with(".py")) files[package + "original_code/" + path] = text;
  }
  return files;
}

}  // namespace autokernel
