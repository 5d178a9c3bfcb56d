#pragma once

#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "autokernel/support/stop.hpp"

namespace autokernel {

/// Makes the text printable, since a model may have written it, and ends it with a line feed.
void print_line(std::string_view text, std::FILE* stream = stdout);

void print_json(const nlohmann::json& json);

/// Throws Error if standard output is a file that could not take all that was printed.
void require_whole_output();

/// Prints lines above a status line that is kept current. Anything but a terminal gets the lines
/// only. While it lives, all output goes through it.
class Console {
 public:
  /// With `prints_json`, lines go to standard error, which leaves standard output to the JSON.
  explicit Console(bool prints_json = false);
  ~Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  void print(std::string_view text);

  /// An empty stage hides the status line.
  void show_stage(const std::string& stage);
  void show_score(double score);
  void show_ratio(double ratio);  ///< Of the best kernel to the fastest peer.
  void show_spend(double usd);

 private:
  // These two need the mutex held.
  void draw_status();
  void erase_status();

  std::FILE* stream_;
  bool is_terminal_;
  Stopwatch watch_;
  std::mutex mutex_;
  std::string stage_;
  std::optional<double> score_;
  std::optional<double> ratio_;
  std::optional<double> spent_usd_;
  std::condition_variable_any tick_;
  std::jthread clock_;
};

}  // namespace autokernel
