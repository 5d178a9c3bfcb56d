#include "requests.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "autokernel/support/hash.hpp"

namespace autokernel {
namespace {

std::string content_text(const nlohmann::json& content) {
  if (content.is_string()) return content.get<std::string>();
  std::string text;
  for (const nlohmann::json& part : content) text += part.value("text", "");
  return text;
}

/// Reads a conversation from its start, and objects where the hosted APIs do.
class ConversationReader {
 public:
  using json = nlohmann::json;

  ConversationReader(RecordedRequest& request, const json& body) : request_(request) {
    const json tools = body.value("tools", json::array());
    for (const json& tool : tools) request.tools.push_back(tool.value("function", tool).at("name"));
    request.system = content_text(body.value("system", body.value("instructions", json(""))));
    bind(request.model + request.system + tools.dump());
    for (const json& entry : body.value("messages", body.value("input", json::array()))) {
      read_entry(entry);
    }
    require_answers();
  }

 private:
  void read_entry(const json& entry) {
    const std::string role = entry.value("role", "");
    const json content = entry.value("content", json(""));
    if (role == "system" || role == "developer") {
      request_.system += content_text(content);
      return bind(content_text(content));
    }
    if (role == "tool") return read_result(entry.at("tool_call_id"), content_text(content));
    if (role.empty()) return read_part(entry, role);
    if (entry.contains("reasoning_content")) read_thinking(entry["reasoning_content"]);
    if (content.is_string()) read_text(content, role);
    for (const json& part : content.is_array() ? content : json::array()) read_part(part, role);
    for (const json& call : entry.value("tool_calls", json::array())) {
      read_call(call.at("id"), call.at("function"), call["function"].at("arguments"));
    }
  }

  void read_part(const json& part, const std::string& role) {
    const std::string type = part.at("type");
    if (type == "thinking") {
      read_thinking(part.value("thinking", "") + part.value("signature", ""));
    } else if (type == "reasoning") {
      read_thinking(part.value("encrypted_content", ""));
    } else if (type == "tool_use") {
      read_call(part.at("id"), part, part.at("input").dump());
    } else if (type == "function_call") {
      read_call(part.at("call_id"), part, part.at("arguments"));
    } else if (type == "tool_result") {
      read_result(part.at("tool_use_id"), content_text(part.at("content")));
    } else if (type == "function_call_output") {
      read_result(part.at("call_id"), part.at("output"));
    } else if (type == "text" && part.at("text").get<std::string>().empty()) {
      request_.problem = "text content blocks must be non-empty";
    } else {
      read_text(part.value("text", ""), role);
    }
  }

  void read_text(const std::string& text, const std::string& role) {
    if (role == "user") {
      require_answers();
      is_in_reply_ = false;
      (request_.turns == 0 ? request_.user : request_.answer) += text;
    } else {
      begin_reply();
    }
    bind(text);
  }

  void read_thinking(const std::string& thinking) {
    if (thinking != kThought + request_.binding) request_.problem = "the history has been edited";
    begin_reply();
    ++request_.thoughts;
  }

  void read_call(const std::string& id, const json& named, const std::string& arguments) {
    begin_reply();
    if (!json::parse(arguments, nullptr, false).is_object()) request_.problem = "bad arguments";
    open_calls_.push_back(id);
    bind(id + named.at("name").get<std::string>() + arguments);
  }

  void read_result(const std::string& id, const std::string& text) {
    if (std::erase(open_calls_, id) != 1 || text.empty()) request_.problem = "a stray result";
    is_in_reply_ = false;
    request_.answer += text + '\n';
    bind(text);
  }

  void begin_reply() {
    if (std::exchange(is_in_reply_, true)) return;
    require_answers();
    ++request_.turns;
    request_.answer.clear();
  }

  void require_answers() {
    if (!open_calls_.empty()) request_.problem = "a call has no result";
  }

  void bind(const std::string& text) {
    request_.binding = sha256(request_.binding + text);
    request_.text_bytes += text.size();
  }

  RecordedRequest& request_;
  std::vector<std::string> open_calls_;
  bool is_in_reply_ = false;
};

}  // namespace

void read_request(RecordedRequest& request) {
  const auto body = nlohmann::json::parse(request.body, nullptr, false);
  if (!body.is_object()) return;
  request.model = body.value("model", "");
  for (const char* name : {"max_tokens", "max_completion_tokens", "max_output_tokens"}) {
    request.output_cap = body.value(name, request.output_cap);
  }
  const ConversationReader reader(request, body);
}

}  // namespace autokernel
