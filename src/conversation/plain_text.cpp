#include "autokernel/conversation/plain_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <span>

#include "autokernel/conversation/json_fields.hpp"
#include "autokernel/conversation/thinking.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/text.hpp"
#include "autokernel/support/text_template.hpp"

namespace autokernel {
namespace {

using model::Json;
using Lines = std::span<const std::string>;

struct Tag {
  std::string name;
  std::string rest;        ///< Of its line, up to the closing tag.
  bool is_closed = false;  ///< On the same line.
};

/// Set if the line starts with `<kind name="NAME">`.
std::optional<Tag> opened(std::string_view line, std::string_view kind) {
  line = trim(line);
  const std::size_t end = line.find('>');
  if (!line.starts_with(fmt::format("<{} ", kind)) || end == std::string_view::npos) return {};
  const std::string_view head = line.substr(0, end);
  const std::size_t first = head.find_first_of("\"'") + 1;
  Tag tag{std::string(head.substr(first, head.find_first_of("\"'", first) - first)),
          std::string(line.substr(end + 1)), head.ends_with('/')};
  if (const std::string closing = fmt::format("</{}>", kind); tag.rest.ends_with(closing)) {
    tag.rest.resize(tag.rest.size() - closing.size());
    tag.is_closed = true;
  }
  return tag;
}

std::string take_line(Lines& lines) {
  std::string line = lines.front();
  lines = lines.subspan(1);
  return line;
}

/// All up to the line `end`, which is taken too.
std::string take_until(Lines& lines, std::string_view end) {
  std::string text;
  while (!lines.empty()) {
    const std::string line = take_line(lines);
    if (trim(line) == end) break;
    text += line + '\n';
  }
  return text;
}

ToolCall call_not_run(const std::string& name, std::string_view why) {
  return {"", name, "{}", fmt::format("Not run: {}.", why), true};
}

/// From after a call's first line to its last.
ToolCall take_call(const Tag& call, Lines& lines) {
  std::string json = call.rest;
  Json texts = Json::object();
  bool has_repeat = false;
  for (bool is_closed = call.is_closed; !is_closed;) {
    // The reply may have been cut in the middle of an edit.
    if (lines.empty() || opened(lines.front(), "call")) {
      return call_not_run(call.name, "a closing </text> or </call> line is missing");
    }
    const std::string line = take_line(lines);
    if (const std::optional<Tag> text = opened(line, "text")) {
      const std::string first =
          text->is_closed || text->rest.empty() ? text->rest : text->rest + '\n';
      has_repeat |= texts.contains(text->name);
      texts[text->name] = first + (text->is_closed ? "" : take_until(lines, "</text>"));
    } else {
      is_closed = trim(line).ends_with("</call>");
      json += line.substr(0, is_closed ? line.rfind("</call>") : line.size()) + '\n';
    }
  }
  if (has_repeat)
    return call_not_run(call.name, "an argument is given twice. Make a call for each");
  Json arguments = model::parse_json(trim(json).empty() ? "{}" : json);
  if (!arguments.is_object()) return {"", call.name, json};
  arguments.update(texts);
  return {"", call.name, model::json_text(arguments)};
}

std::string call_text(const ToolCall& call) {
  const Json arguments = model::parse_json(call.arguments);
  std::string body = fmt::format("{}\n", trim(call.arguments));
  if (arguments.is_object()) {
    Json others = Json::object();
    std::string texts;
    for (const auto& [name, value] : arguments.items()) {
      const std::string text = value.is_string() ? value.get<std::string>() : "";
      if (text.find('\n') == std::string::npos || text.find("</text>") != std::string::npos) {
        others[name] = value;
      } else {
        texts += fmt::format("<text name=\"{}\">\n{}{}</text>\n", name, text,
                             text.ends_with('\n') ? "" : "\n");
      }
    }
    body = (others.empty() ? "" : model::json_text(others) + '\n') + texts;
  }
  return fmt::format("<call name=\"{}\">\n{}</call>\n", call.name, body);
}

}  // namespace

std::string opening_text(const Prompt& prompt) {
  if (prompt.tools.empty()) return prompt.joined();
  std::string tools;
  for (const ToolSpec& tool : prompt.tools) {
    tools += fmt::format("## {}\n\n{}\n\nArguments: {}\n\n", tool.name, tool.description,
                         model::json_text(model::parse_json(tool.input_schema)));
  }
  const std::string how = fill_template(embedded_file("prompts/calls-in-text.md"),
                                        {{"tools", std::string(trim(tools))}});
  return fmt::format("{}\n{}\n{}", prompt.system, how, prompt.user);
}

std::string reply_text(const Turn& turn) {
  std::string text = trim(turn.text).empty() ? "" : fmt::format("{}\n", trim(turn.text));
  for (const ToolCall& call : turn.calls) text += (text.empty() ? "" : "\n") + call_text(call);
  return text;
}

std::string answer_text(const Turn& turn) {
  std::string text;
  for (const ToolCall& call : turn.calls) {
    if (call.result.empty()) continue;
    text += fmt::format("<{0} name=\"{1}\">\n{2}{3}</{0}>\n\n", call.is_error ? "error" : "result",
                        call.name, call.result, call.result.ends_with('\n') ? "" : "\n");
  }
  return turn.remark.empty() ? text : text + turn.remark + "\n\n";
}

std::string turns_text(const std::vector<Turn>& turns) {
  std::string text;
  for (std::size_t index = 0; index < turns.size(); ++index) {
    text += fmt::format("# Turn {}: the model\n\n{}\n", index + 1, reply_text(turns[index]));
    const std::string answer = answer_text(turns[index]);
    if (!answer.empty()) text += fmt::format("# Turn {}: the answer\n\n{}", index + 1, answer);
  }
  return text;
}

Turn read_turn(std::string_view reply) {
  Turn turn;
  // What a model only thinks of calling is not called.
  const std::vector<std::string> all = split_lines(without_thinking(reply).value_or(""));
  for (Lines lines = all; !lines.empty();) {
    const std::string line = take_line(lines);
    if (const std::optional<Tag> call = opened(line, "call")) {
      turn.calls.push_back(take_call(*call, lines));
    } else if (trim(line).ends_with("</call>")) {
      turn.calls.push_back(call_not_run("", R"(a call must start with a line <call name="TOOL">)"));
    } else {
      turn.text += line + '\n';
    }
  }
  if (turn.calls.empty()) turn.text = reply;
  return turn;
}

}  // namespace autokernel
