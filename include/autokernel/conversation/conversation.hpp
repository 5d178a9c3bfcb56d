#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

// What a model and the loop say to each other, in no protocol's terms.
namespace autokernel {

struct ToolSpec {
  std::string name;
  std::string description;
  std::string input_schema;  ///< JSON Schema, as text, so that its keys keep their order.
};

struct ToolCall {
  std::string id;  ///< The server's, if it gave one.
  std::string name;
  std::string arguments;  ///< As the model wrote them, so not always JSON.
  std::string result;     ///< Empty until the call has been answered.
  bool is_error = false;
};

/// One reply, and what the loop answered.
struct Turn {
  std::string text;
  std::vector<ToolCall> calls;
  std::string remark;  ///< The loop's own words, after the results.

  /// The reply as the server's JSON, thinking included. Only its author can take it back.
  std::string verbatim;
  std::string author;       ///< The protocol and the model.
  std::int64_t tokens = 0;  ///< For its author, the most in the conversation up to `verbatim`.

  /// Of what a person can read.
  std::size_t bytes() const;
};

/// A conversation so far. It only ever grows at its end, since a server binds both its cache and a
/// model's thinking to all that came before.
struct Prompt {
  std::string system;  ///< The same all through a run, so providers cache it.
  std::string user;
  std::vector<ToolSpec> tools;
  std::vector<Turn> turns;
  std::string name;  ///< Tells it from the run's other conversations.

  /// The opening as one text, as `autokernel prompt` prints it.
  std::string joined() const { return system + "\n" + user; }
  std::size_t opening_bytes() const;
  std::size_t bytes() const;
};

}  // namespace autokernel
