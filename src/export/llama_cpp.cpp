#include "autokernel/export/llama_cpp.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "autokernel/plan/gguf.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "autokernel/support/text_template.hpp"

namespace autokernel {

bool is_for_llama_cpp(const Target& target) {
  if (target.name != kGgmlTarget || !target.parameters.contains("type")) return false;
  const Target builtin = builtin_target(kGgmlTarget);
  return target.size_fields == builtin.size_fields &&
         std::ranges::equal(target.tensors, builtin.tensors, {}, &TensorInfo::name,
                            &TensorInfo::name);
}

SourceTree llama_cpp_files(std::vector<Bundle> bundles) {
  SourceTree files;
  TemplateValues values;
  nlohmann::ordered_json timed;
  for (Bundle& bundle : bundles) {
    if (!is_for_llama_cpp(bundle.target)) {
      throw Error("llama.cpp can take only {}. Remove {} from the plan.", kGgmlTarget,
                  bundle.target.name);
    }
    const std::int64_t id = bundle.target.parameters.at("type");
    const std::string type = lower_case(ggml_type_name(id));
    if (timed["types"].contains(type)) {
      throw Error("two kernels are for {}, and llama.cpp can take one. Keep one in the plan.",
                  type);
    }
    timed["types"][type] = id;
    for (const NamedSize& size : bundle.target.gpu_sizes.scored) {
      timed["matrices"].push_back(fmt::format("{}:{}x{}", type, size.fields[0], size.fields[1]));
    }
    const std::string& name = bundle.name = "autokernel_" + type;
    for (auto& [path, text] : bundle_files(bundle)) {
      files[fmt::format("kernels/{}/{}", name, path)] = std::move(text);
    }
    values["kernel_rows"] += fmt::format(
        "| {0} | `{1}` | {2} | [card.md](kernels/{3}/card.md) |\n", ggml_type_name(id),
        replace_all(replace_all(single_line(bundle.origin), "`", "'"), "|", "\\|"),
        bundle.rehearsal ? "a rehearsal" : fmt::format("sm_{}", bundle.capability), name);
  }
  files["matrices.json"] = timed.dump(2) + '\n';
  for (const auto& [path, text] : embedded_tree("src/export/templates/llama-cpp")) {
    if (path.ends_with(".in")) {
      files[path.substr(0, path.rfind('.'))] = fill_template(text, values);
    } else {
      files[path] = text;
    }
  }
  return files;
}

}  // namespace autokernel
