#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string_view>

#include "autokernel/judge/judge.hpp"

// Judging through a launcher. Every launch may be a wait in a queue, so one launch reaches a whole
// verdict: the remote worker is a judge, with disposable workers and deadlines of its own.
//
// It writes {"hello"}, and only then is sent one line of JSON. It goes on with any number of
// {"stage"} and {"pulse"}, and ends with one of {"result"}, {"unusable"} and {"error"}. It stops
// when its standard input closes.
namespace autokernel {

/// Comes before each message, since banners and job prologues share the stream.
inline constexpr std::string_view kMessageMark = "@autokernel ";

/// The way to the remote worker behind `options.launcher`.
class Link {
 public:
  explicit Link(JudgeOptions options) : options_(std::move(options)) {}

  /// Launches a worker and returns its result. Throws Unreachable, Error and Stopped.
  nlohmann::json ask(nlohmann::json request);

 private:
  JudgeOptions options_;
  std::optional<std::string> program_;  ///< The one that has answered.
};

/// A request that a judge for `target` is to answer.
nlohmann::json request_about(const Target& target, const std::string& job);

std::unique_ptr<Judge> make_remote_judge(const Target& target, const JudgeOptions& options);

}  // namespace autokernel
