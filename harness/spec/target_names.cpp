#include "autokernel/spec/target_names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

// Of C, C++ and Python, leaving out those that nobody would choose.
constexpr std::string_view kKeywords =
    " and as assert async auto await bool break case catch char class concept const continue def"
    " default del delete do double elif else enum except explicit export extern false False"
    " finally float for friend from global goto if import in inline int is lambda long mutable"
    " namespace new None not operator or pass private protected public raise register requires"
    " restrict return short signed sizeof static struct switch template this throw true True try"
    " typedef union unsigned using virtual void volatile while with xor yield ";

bool is_spelt_with(std::string_view name, std::string_view punctuation) {
  return !name.empty() && name.size() <= kLongestTargetName &&
         std::ranges::all_of(name, [punctuation](unsigned char letter) {
           return std::isalnum(letter) != 0 ||
                  punctuation.find(static_cast<char>(letter)) != std::string_view::npos;
         });
}

}  // namespace

bool is_target_name(std::string_view name) {
  return is_spelt_with(name, "-_") && std::islower(name.front()) != 0 &&
         std::isalnum(name.back()) != 0 &&
         std::ranges::none_of(name, [](char letter) { return std::isupper(letter) != 0; });
}

std::string NameScope::identifier(const JsonField& field, const std::string& name) {
  if (!is_spelt_with(name, "_") || std::isalpha(name.front()) == 0) {
    field.refuse(
        fmt::format("\"{}\" cannot be a name in CUDA. Use up to {} letters, digits and "
                    "underscores, starting with a letter.",
                    shorten(single_line(name), 60), kLongestTargetName));
  }
  if (kKeywords.find(' ' + name + ' ') != std::string_view::npos) {
    field.refuse(fmt::format("\"{}\" is a keyword of C++ or Python. Choose another name.", name));
  }
  return claim(field, name);
}

std::string NameScope::label(const JsonField& field) {
  const std::string name = field.text();
  if (!is_spelt_with(name, "_-.")) {
    field.refuse(
        fmt::format("\"{}\" cannot head a column. Use up to {} letters, digits, '_', '-' and '.'.",
                    shorten(name, 60), kLongestTargetName));
  }
  return claim(field, name);
}

std::string NameScope::claim(const JsonField& field, const std::string& name) {
  if (!taken_.insert(name).second) {
    field.refuse(fmt::format("\"{}\" is already in use. Choose another name.", name));
  }
  return name;
}

}  // namespace autokernel
