#include "autokernel/compile/ptx.hpp"

#include <algorithm>
#include <cctype>
#include <span>
#include <unordered_map>
#include <vector>

namespace autokernel {
namespace {

using PtxStatement = std::vector<std::string>;

/// Of the comment, string, name or sign that `text` starts with.
std::size_t ptx_token_length(std::string_view text, std::string_view joiners) {
  const auto is_in_name = [joiners](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' ||
           letter == '$' || joiners.find(letter) != std::string_view::npos;
  };
  const auto through = [text](std::string_view end, std::size_t from) {
    return std::min(text.find(end, from), text.size() - end.size()) + end.size();
  };
  if (text.starts_with("//")) return through("\n", 2);
  if (text.starts_with("/*")) return through("*/", 2);
  if (text.starts_with('"')) return through("\"", 1);
  if (!text.starts_with('%') && !is_in_name(text.front())) return 1;
  return std::find_if_not(text.begin() + 1, text.end(), is_in_name) - text.begin();
}

/// %rd05 may be taken for %rd5.
std::string without_leading_zeros(std::string name) {
  const std::size_t number = name.find_last_not_of("0123456789") + 1;
  while (name.starts_with('%') && number + 1 < name.size() && name[number] == '0')
    name.erase(number, 1);
  return name;
}

/// The statements of each function, and each declaration between them by itself. Inline PTX reaches
/// us as it was typed, so lines mean nothing.
std::vector<std::vector<PtxStatement>> split_into_scopes(std::string_view ptx) {
  std::vector<std::vector<PtxStatement>> scopes(1, {{}});
  for (int depth = 0; const std::string_view token : split_ptx(ptx)) {
    depth += static_cast<int>(token == "{") - static_cast<int>(token == "}");
    if (depth == 0 && (token == ";" || token == "}")) {
      scopes.emplace_back(1);
    } else if (token == ";") {
      scopes.back().emplace_back();
    } else {
      scopes.back().back().push_back(without_leading_zeros(std::string(token)));
    }
  }
  return scopes;
}

/// From the opcode on, without the braces, labels and predicate before it.
std::span<const std::string> instruction_of(std::span<const std::string> words) {
  while (words.size() > 3) {
    if (words[0] == "{" || words[0] == "}") {
      words = words.subspan(1);
    } else if (words[0] == "@" || words[1] == ":") {
      words = words.subspan(words[1] == "!" ? 3 : 2);
    } else {
      break;
    }
  }
  return words;
}

/// Follows a global's address through a function's registers, in whatever order they are written.
bool only_loads_from(const std::string& global, const std::vector<PtxStatement>& function) {
  std::set<std::string> addresses = {global};
  const auto is_address = [&](const std::string& word) { return addresses.contains(word); };
  for (std::size_t known = 0; known != addresses.size();) {
    known = addresses.size();
    for (const PtxStatement& statement : function) {
      if (std::ranges::none_of(statement, is_address)) continue;
      const auto words = instruction_of(statement);
      if (words[0] == "ld") continue;
      const bool derives_address =
          words[0] == "mov" || words[0] == "cvta" || words[0] == "add" || words[0] == "selp";
      // Half of an address, or the carry of a sum, would give it away unfollowed.
      const auto comma = std::ranges::find(words, ",");
      if (!derives_address || comma == words.end() || !comma[-1].starts_with('%') ||
          std::find(words.begin(), comma, "{") != comma ||
          std::find(words.begin(), comma, "cc") != comma) {
        return false;
      }
      addresses.insert(comma[-1]);
    }
  }
  return true;
}

/// The name in `.global .align 4 .b8 name[4] = {1`, or nothing if that is not what `words` are.
std::string global_defined_by(const PtxStatement& words) {
  const auto end = std::ranges::find_if(
      words, [](const std::string& word) { return word == "[" || word == "=" || word == "("; });
  const auto space = std::find(words.begin(), end, "global");
  if (space == end || (end != words.end() && *end == "(")) return "";
  return end[-1];
}

}  // namespace

std::vector<std::string_view> split_ptx(std::string_view ptx, std::string_view joiners) {
  std::vector<std::string_view> tokens;
  while (!ptx.empty()) {
    const std::string_view token = ptx.substr(0, ptx_token_length(ptx, joiners));
    ptx.remove_prefix(token.size());
    const bool is_comment = token.starts_with("//") || token.starts_with("/*");
    if (!is_comment && std::isspace(static_cast<unsigned char>(token[0])) == 0)
      tokens.push_back(token);
  }
  return tokens;
}

ReadOnlyGlobals find_read_only_globals(std::string_view ptx) {
  const std::vector<std::vector<PtxStatement>> scopes = split_into_scopes(ptx);
  std::unordered_map<std::string_view, std::vector<std::size_t>> scopes_naming;
  for (std::size_t scope = 0; scope < scopes.size(); ++scope) {
    for (const PtxStatement& statement : scopes[scope]) {
      for (const std::string& word : statement) {
        auto& list = scopes_naming[word];
        if (list.empty() || list.back() != scope) list.push_back(scope);
      }
    }
  }
  ReadOnlyGlobals globals;
  for (std::size_t scope = 0; scope < scopes.size(); ++scope) {
    const PtxStatement& definition = scopes[scope].front();
    const std::string name = global_defined_by(definition);
    // One that names itself holds its own address.
    if (scopes[scope].size() > 1 || std::ranges::count(definition, name) != 1) continue;
    const std::vector<std::size_t>& users = scopes_naming[name];
    const auto may_write = [&](std::size_t user) {
      return user != scope && !only_loads_from(name, scopes[user]);
    };
    if (std::ranges::any_of(users, may_write)) continue;
    globals.names.insert(name);
    if (users.size() == 1) continue;
    // Without the name, which for a static variable depends on the file's.
    for (const std::string& word : definition) globals.tables += word == name ? "" : word;
  }
  return globals;
}

}  // namespace autokernel
