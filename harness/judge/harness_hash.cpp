#include "autokernel/judge/judge.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {

std::string code_of(std::string_view source) {
  std::string code;
  for (const std::string& line : split_lines(source)) {
    // Slashes before a quotation mark may be in a string. To keep a comment does less harm.
    const std::size_t comment = line.find("//");
    const bool is_quoted = line.find('"') < comment && line.find('"', comment) != std::string::npos;
    const std::string_view kept =
        trim(std::string_view(line).substr(0, is_quoted ? line.size() : comment));
    if (!kept.empty()) code.append(kept) += '\n';
  }
  return code;
}

const std::string& harness_hash() {
  static const std::string hash = [] {
    std::string code;
    const auto add = [&code](const std::string& folder) {
      for (const auto& [name, text] : embedded_tree(folder)) code += code_of(text);
    };
    for (const std::string module :
         {"core", "backend", "compile", "spec", "oracle", "measure", "judge"}) {
      add("harness/" + module);
      add("include/autokernel/" + module);
    }
    for (const char* folder :
         {"include/autokernel/kernel", "include/autokernel/support", "src/support", "src/torch"})
      add(folder);
    return sha256(code);
  }();
  return hash;
}

}  // namespace autokernel
