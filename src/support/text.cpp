#include "autokernel/support/text.hpp"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

namespace autokernel {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

bool is_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0) == 0x80;
}

template <typename Predicate>
std::string keep_characters(std::string_view text, Predicate allowed) {
  std::string result;
  while (!text.empty()) {
    rapidjson::MemoryStream stream(text.data(), text.size());
    unsigned code = 0;
    const bool is_valid = rapidjson::UTF8<>::Decode(stream, &code);
    result += is_valid && allowed(code) ? text.substr(0, stream.Tell()) : kReplacement;
    text.remove_prefix(is_valid ? stream.Tell() : 1);
  }
  return result;
}

}  // namespace

std::string normalize_text(std::string_view bytes) {
  const std::string utf8 = valid_utf8(bytes);
  std::string_view text = utf8;
  while (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
}

std::string valid_utf8(std::string_view bytes) {
  return keep_characters(bytes, [](char32_t) { return true; });
}

std::string printable(std::string_view text) {
  return keep_characters(text, [](char32_t code) {
    const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    // Line separators, and the marks that reorder what a terminal shows.
    const bool moves_text =
        (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    return code == '\n' || code == '\t' || !(is_control || moves_text);
  });
}

std::string single_line(std::string_view text) {
  std::string result;
  for (const char byte : trim(text)) {
    if (kWhiteSpace.find(byte) == std::string_view::npos) {
      result += byte;
    } else if (result.back() != ' ') {
      result += ' ';
    }
  }
  return printable(result);
}

std::string shorten(std::string_view text, std::size_t limit_bytes) {
  if (text.size() <= limit_bytes) return std::string(text);
  const std::string_view ellipsis = std::string_view("...").substr(0, limit_bytes);
  std::size_t length = limit_bytes - ellipsis.size();
  while (length > 0 && is_continuation(text[length])) --length;
  return std::string(text.substr(0, length)).append(ellipsis);
}

std::string_view trim(std::string_view text, std::string_view characters) {
  const std::size_t first = text.find_first_not_of(characters);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(characters) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::optional<double> parse_amount(std::string_view text) {
  double amount = -1;
  const bool is_whole = std::from_chars(text.begin(), text.end(), amount).ptr == text.end();
  return is_whole && std::isfinite(amount) && amount >= 0 ? std::optional(amount) : std::nullopt;
}

std::vector<std::string> split_lines(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    lines.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (auto at = text.find(from); !from.empty() && at != std::string_view::npos;
       at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace autokernel
