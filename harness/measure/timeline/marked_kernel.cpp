#include <algorithm>
#include <cctype>

#include "autokernel/core/rejection.hpp"
#include "autokernel/measure/timeline.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kMostMarks = 14;
constexpr std::size_t kMarkNameBytes = 40;

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

/// The word, string, comment or single character that `source` starts with.
std::string_view first_source_token(std::string_view source) {
  if (source.starts_with("//")) return source.substr(0, source.find('\n'));
  if (source.starts_with("/*"))
    return source.substr(0, std::min(source.find("*/", 2), source.size() - 2) + 2);
  if (source.starts_with("'\"'")) return source.substr(0, 3);
  std::size_t end = 1;
  if (source.starts_with('"')) {
    while (end < source.size() && source[end] != '"' && source[end] != '\n')
      end += source[end] == '\\' ? 2 : 1;
    return source.substr(0, end + 1);
  }
  while (end < source.size() && is_word_letter(source[0]) && is_word_letter(source[end])) ++end;
  return source.substr(0, end);
}

/// The code of a file without its blanks and comments, as views into it.
std::vector<std::string_view> source_tokens(std::string_view source) {
  std::vector<std::string_view> tokens;
  while (!source.empty()) {
    const std::string_view token = first_source_token(source);
    source.remove_prefix(token.size());
    if (!trim(token).empty() && token != "\\" && !token.starts_with("//") &&
        !token.starts_with("/*")) {
      tokens.push_back(token);
    }
  }
  return tokens;
}

std::size_t number_of_mark(std::string_view quoted, std::vector<std::string>& marks) {
  const std::string name =
      shorten(single_line(quoted.substr(1, quoted.size() - 2)), kMarkNameBytes);
  const auto number = static_cast<std::size_t>(std::ranges::find(marks, name) - marks.begin());
  if (number == kMostMarks) {
    throw Rejection(Outcome::violation, "A timeline holds {} names of AK_MARK. Use fewer.",
                    kMostMarks);
  }
  if (number == marks.size()) marks.push_back(name);
  return number;
}

std::string with_records(const std::string& source, std::vector<std::string>& marks) {
  const std::vector<std::string_view> tokens = source_tokens(source);
  std::string result;
  std::size_t copied = 0;
  const auto replace = [&](std::string_view from, std::string_view through, std::string_view text) {
    result.append(source, copied, from.data() - source.data() - copied).append(text);
    copied = through.data() - source.data() + through.size();
  };
  bool is_in_signature = false;
  std::string_view call;
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    const std::string_view token = tokens[i];
    if (token == "__global__") {
      is_in_signature = true;
      call = {};
    } else if (is_in_signature && token == "Call" && is_word_letter(tokens[i + 1][0])) {
      call = tokens[i + 1];
    } else if (is_in_signature && (token == ";" || (token == "{" && !call.empty()))) {
      if (token == "{") replace(token, token, fmt::format("{{ ak::WarpLife ak_life({});", call));
      is_in_signature = false;
    } else if (token == "AK_MARK" && i + 4 < tokens.size() && tokens[i + 1] == "(" &&
               tokens[i + 4].starts_with('"')) {
      replace(token, tokens[i + 1],
              fmt::format("AK_NUMBERED_MARK({}, ", number_of_mark(tokens[i + 4], marks)));
    }
  }
  return result.append(source, copied);
}

}  // namespace

MarkedKernel with_recorded_marks(const SourceTree& kernel) {
  MarkedKernel marked;
  for (const auto& [name, text] : kernel) marked.source[name] = with_records(text, marked.marks);
  marked.source[std::string(kKernelEntryFile)].insert(0, "#include <autokernel/marks.cuh>\n");
  for (const std::string name : {"marks.cuh", "mark_log.hpp"})
    marked.source["autokernel/" + name] = embedded_file("harness/measure/timeline/" + name);
  return marked;
}

}  // namespace autokernel
