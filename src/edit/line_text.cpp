#include "line_text.hpp"

#include <algorithm>
#include <utility>

#include "autokernel/support/text.hpp"

namespace autokernel::edit {
namespace {

using Substitutions = std::initializer_list<std::pair<std::string_view, std::string_view>>;

std::string substitute(std::string_view text, Substitutions substitutions) {
  std::string result(text);
  for (const auto& [from, to] : substitutions) result = replace_all(result, from, to);
  return result;
}

/// `comment` is in lower case. Ordinary comments use these words too, so one alone is not enough.
bool speaks_of_omitted_code(std::string_view comment) {
  const std::string_view words = trim(comment, " .()[]<>");
  if (comment.starts_with("...") || comment.ends_with("...")) {
    if (contains_any(words, {"unchanged", "omitted", "existing", "as before", "as above"}) ||
        starts_with_any(words, {"rest ", "the rest", "same", "remaining", "previous", "other "})) {
      return true;
    }
  }
  for (const std::string_view phrase :
       {"unchanged", "rest unchanged", "same as before", "existing code", "existing code here"}) {
    if (words == phrase) return true;
  }
  return contains_any(words, {"omitted for brevity"}) ||
         (starts_with_any(words, {"rest of", "the rest", "remaining", "everything else"}) &&
          contains_any(words, {"file", "code", "kernel", "function", "everything else"}) &&
          contains_any(words, {"unchanged", "as before", "omitted", "remains the same"}));
}

}  // namespace

bool starts_with_any(std::string_view text, Words prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](std::string_view prefix) { return text.starts_with(prefix); });
}

bool contains_any(std::string_view text, Words parts) {
  return std::ranges::any_of(parts,
                             [&](std::string_view part) { return text.find(part) != text.npos; });
}

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool is_blank(std::string_view line) {
  return trim(line).empty();
}

bool is_digit(char byte) {
  return byte >= '0' && byte <= '9';
}

std::string_view indentation(std::string_view line) {
  return line.substr(0, line.find_first_not_of(" \t"));
}

std::string join_lines(LineSpan lines) {
  std::string text;
  for (const std::string& line : lines) text.append(line).push_back('\n');
  return text;
}

std::string quote(std::string_view text) {
  return '`' + printable(shorten(trim(text), 160)) + '`';
}

std::string loose_form(std::string_view line) {
  std::string result(line);
  if (line.find_first_of("\xC2\xE2") != line.npos) {
    result = substitute(line, {{"\u00A0", ""},
                               {"\u2009", ""},
                               {"\u202F", ""},
                               {"\u2010", "-"},
                               {"\u2011", "-"},
                               {"\u2013", "-"},
                               {"\u2014", "-"},
                               {"\u2212", "-"},
                               {"\u2018", "'"},
                               {"\u2019", "'"},
                               {"\u201C", "\""},
                               {"\u201D", "\""},
                               {"\u2026", "..."}});
  }
  std::erase_if(result, [](char byte) { return byte == ' ' || byte == '\t'; });
  return result;
}

std::optional<std::string_view> after_line_number(std::string_view line) {
  line.remove_prefix(indentation(line).size());
  const std::size_t digits = std::min(line.find_first_not_of("0123456789"), line.size());
  if (digits == 0) return std::nullopt;
  line.remove_prefix(digits);
  if (line.empty() || consume(line, "\t") || consume(line, "\u2192")) return line;
  if (!consume(line, ":") && !consume(line, "|") && !consume(line, " |")) return std::nullopt;
  consume(line, " ");
  return line;
}

bool all_have_line_numbers(LineSpan lines) {
  return !std::ranges::all_of(lines, is_blank) &&
         std::ranges::all_of(lines, [](const std::string& line) {
           return is_blank(line) || after_line_number(line).has_value();
         });
}

std::string unescape_html(std::string_view text) {
  // "&amp;" comes last, so that nothing is unescaped twice.
  return substitute(text, {{"&lt;", "<"},
                           {"&gt;", ">"},
                           {"&quot;", "\""},
                           {"&#39;", "'"},
                           {"&apos;", "'"},
                           {"&amp;", "&"}});
}

bool is_placeholder(std::string_view line) {
  const std::string text = lower_case(replace_all(trim(line), "\u2026", "..."));
  const std::size_t opener = std::min(text.find("//"), text.find("/*"));
  if (opener == text.npos) {
    return text == "..." || (text.starts_with("...") && speaks_of_omitted_code(text));
  }
  const std::string_view after = std::string_view(text).substr(opener + 2);
  const std::string_view comment = trim(after.substr(0, after.find("*/")), " \t/*");
  if (comment == "..." || comment == "[...]") return opener == 0 || text[opener + 1] == '*';
  // Beside code, a remark such as "// unchanged" describes that code.
  return (opener == 0 || contains_any(comment, {"..."})) && speaks_of_omitted_code(comment);
}

}  // namespace autokernel::edit
