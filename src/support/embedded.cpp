#include "autokernel/support/embedded.hpp"

#include <set>

// Laid out by cmake/Embed.cmake.
extern "C" const char autokernel_embedded_table[];

namespace autokernel {
namespace {

const SourceTree& all_embedded() {
  static const SourceTree files = [] {
    SourceTree result;
    for (const char* at = autokernel_embedded_table; *at != '\0';) {
      const std::string_view path = at;
      const std::string_view text = at + path.size() + 1;
      result.emplace(path, text);
      at = text.data() + text.size() + 1;
    }
    return result;
  }();
  return files;
}

}  // namespace

const std::string& embedded_file(const std::string& path) {
  return all_embedded().at(path);
}

SourceTree embedded_tree(std::string_view folder) {
  const std::string prefix = std::string(folder) + '/';
  SourceTree tree;
  for (const auto& [path, text] : all_embedded()) {
    if (path.starts_with(prefix)) tree.emplace(path.substr(prefix.size()), text);
  }
  return tree;
}

std::vector<std::string> embedded_subfolders(std::string_view folder) {
  std::set<std::string> names;
  for (const auto& [path, text] : embedded_tree(folder)) {
    if (const std::size_t slash = path.find('/'); slash != path.npos)
      names.insert(path.substr(0, slash));
  }
  return {names.begin(), names.end()};
}

}  // namespace autokernel
