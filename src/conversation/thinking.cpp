#include "autokernel/conversation/thinking.hpp"

#include <algorithm>
#include <array>

#include "autokernel/support/text.hpp"

// A server that does not know a model's template passes its thinking on as text.
namespace autokernel {
namespace {

struct ThinkingMark {
  std::string_view text;
  bool closes = false;
};

constexpr auto kThinkingPhrases = std::to_array<ThinkingMark>({
    {"<|channel|>analysis"},  // gpt-oss, with its special tokens and without
    {"<|channel|>final<|message|>", true},
    {"<|channel|>final", true},
    {"assistantfinal", true},
    {"<|channel>thought"},  // Gemma
    {"<channel|>", true},
    {"Thinking...\n"},  // `ollama run`
    {"...done thinking.", true},
    {"Here is my thought process:"},  // Granite
    {"Here is my response:", true},
    {"\u25C1think\u25B7"},  // Kimi
    {"\u25C1/think\u25B7", true},
    {"Here are my reasoning steps:"},  // Apriel
    {"[BEGIN FINAL RESPONSE]", true},
    {"<|inner_prefix|>"},  // Apertus
    {"<|inner_suffix|>", true},
    {"&lt;think&gt;"},
    {"&lt;/think&gt;", true},
    {"<details type=\"reasoning\""},  // Chat front ends, which close these with </details>
    {"<summary>Think"},
    {"<summary>Thought"},
    {"<summary>Reason"},
});

/// Such as <think>, [/THINK], </seed:think> or <|end_of_thought|>.
std::optional<ThinkingMark> thinking_tag(std::string_view rest) {
  constexpr std::size_t kLongestTag = 32;
  if (rest.front() != '<' && rest.front() != '[') return std::nullopt;
  const std::size_t end = rest.substr(0, kLongestTag).find_first_of(">] <\n", 1);
  if (end == rest.npos || rest[end] != (rest.front() == '<' ? '>' : ']')) return std::nullopt;
  const std::string name = lower_case(trim(rest.substr(1, end - 1), "|"));
  const std::string word = name.substr(name.find_last_of("/:_") + 1);
  constexpr std::array kWords{"think",     "thinking", "thought",    "thoughts",
                              "reasoning", "analysis", "scratchpad", "reflection"};
  if (std::ranges::count(kWords, word) == 0) return std::nullopt;
  return ThinkingMark{rest.substr(0, end + 1), name.starts_with('/') || name.starts_with("end_")};
}

std::optional<ThinkingMark> thinking_mark(std::string_view rest, std::string_view opening) {
  if ((opening.starts_with("<details") || opening.starts_with("<summary")) &&
      rest.starts_with("</details>")) {
    return ThinkingMark{"</details>", true};
  }
  for (const ThinkingMark& phrase : kThinkingPhrases) {
    if (rest.front() == phrase.text.front() && rest.starts_with(phrase.text)) return phrase;
  }
  return thinking_tag(rest);
}

}  // namespace

std::optional<std::string> without_thinking(std::string_view reply) {
  std::string answer;
  // Without its special tokens, gpt-oss runs the channel's name into its first sentence.
  bool is_thinking = reply.starts_with("analysis") && reply.find_first_of(" :\n") != 8;
  bool is_at_start = true;
  std::string_view opening;
  for (std::string_view rest = reply; !rest.empty();) {
    const std::optional<ThinkingMark> mark = thinking_mark(rest, opening);
    const bool is_quoted = !is_thinking && answer.ends_with('`') && !answer.ends_with("``");
    // Elsewhere in a line, <thought> may be a template's argument.
    if (!mark || is_quoted ||
        !(mark->closes || is_at_start || mark->text.starts_with("<|") ||
          mark->text.starts_with("<summary"))) {
      if (!is_thinking) answer += rest.front();
      is_at_start = rest.front() == '\n' || (is_at_start && rest.front() == ' ');
      rest.remove_prefix(1);
      continue;
    }
    // Many templates open the thinking in the prompt.
    if (mark->closes && !is_thinking) answer.clear();
    if (!is_thinking) answer += '\n';
    if (mark->closes || !is_thinking) opening = mark->text;
    is_thinking = !mark->closes;
    is_at_start = true;
    rest.remove_prefix(mark->text.size());
  }
  if (is_thinking) return std::nullopt;
  for (const char* mark : {"<|end|>", "<|return|>", "<|START_RESPONSE|>", "<|END_RESPONSE|>"}) {
    answer = replace_all(answer, mark, "\n");
  }
  return answer;
}

}  // namespace autokernel
