#include "autokernel/conversation/plain_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <span>

#include "autokernel/conversation/json_fields.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/text.hpp"
#include "autokernel/support/text_template.hpp"

namespace autokernel {
namespace {

using model::Json;
using Lines = std::span<const std::string>;

/// NAME, if the line is `<tag name="NAME">`.
std::optional<std::string> opened(std::string_view line, std::string_view tag) {
  line = trim(line);
  const std::string start = fmt::format("<{} name=\"", tag);
  if (!line.starts_with(start)) return std::nullopt;
  line.remove_prefix(start.size());
  if (!line.ends_with("\">")) return std::nullopt;
  return std::string(line.substr(0, line.size() - 2));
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

/// From after a call's first line to its last.
std::string take_arguments(Lines& lines) {
  std::string json;
  Json texts = Json::object();
  while (!lines.empty() && !opened(lines.front(), "call")) {
    const std::string line = take_line(lines);
    if (trim(line) == "</call>") {
      Json arguments = model::parse_json(trim(json).empty() ? "{}" : json);
      if (!arguments.is_object()) return json;
      arguments.update(texts);
      return model::json_text(arguments);
    }
    if (const auto name = opened(line, "text")) {
      texts[*name] = take_until(lines, "</text>");
    } else {
      json += line + '\n';
    }
  }
  // The reply may have been cut in the middle of an edit.
  return "(the call has no closing </call> line)";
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
  // What a model only thinks of calling is not called. Some templates write the opening tag for it.
  bool is_thinking = trim(reply).starts_with("<think>");
  const std::vector<std::string> all = split_lines(reply);
  for (Lines lines = all; !lines.empty();) {
    const std::string line = take_line(lines);
    if (const auto name = opened(line, "call"); name && !is_thinking) {
      turn.calls.push_back({.name = *name, .arguments = take_arguments(lines)});
      continue;
    }
    turn.text += line + '\n';
    if (line.find("</think>") == std::string::npos) continue;
    is_thinking = false;
    turn.calls.clear();
  }
  if (turn.calls.empty()) turn.text = reply;
  return turn;
}

}  // namespace autokernel
