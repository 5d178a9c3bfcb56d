#include "console.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "describe.hpp"

namespace autokernel {
namespace {

std::atomic<bool> has_lost_output = false;

/// A closed pipe or terminal must not end the night, so a failed write is passed over.
void write_now(std::string_view text, std::FILE* stream) {
  const bool is_written =
      std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
  if (!is_written && stream == stdout && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
    has_lost_output = true;
}

bool can_redraw(std::FILE* stream) {
  const char* kind = std::getenv("TERM");
  return isatty(fileno(stream)) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::size_t terminal_columns(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void print_line(std::string_view text, std::FILE* stream) {
  write_now(printable(text) + (text.ends_with('\n') ? "" : "\n"), stream);
}

void print_json(const nlohmann::json& json) {
  constexpr bool kAsciiOnly = true;
  print_line(json.dump(2, ' ', kAsciiOnly, nlohmann::json::error_handler_t::replace));
}

void require_whole_output() {
  if (has_lost_output) throw Error("the output is incomplete: its file had no room. Make room.");
}

Console::Console(bool prints_json)
    : stream_(prints_json ? stderr : stdout), is_terminal_(can_redraw(stream_)) {
  if (!is_terminal_) return;
  clock_ = std::jthread([this](const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!tick_.wait_for(lock, stop, Seconds(1), [&] { return stop.stop_requested(); })) {
      draw_status();
    }
  });
}

Console::~Console() {
  show_stage("");
}

void Console::print(std::string_view text) {
  const std::lock_guard lock(mutex_);
  erase_status();
  print_line(text, stream_);
  draw_status();
}

void Console::show_stage(const std::string& stage) {
  const std::lock_guard lock(mutex_);
  if (stage == stage_) return;
  if (stage.empty()) erase_status();
  stage_ = single_line(stage);
  draw_status();
}

void Console::show_score(double score) {
  const std::lock_guard lock(mutex_);
  score_ = score;
}

void Console::show_ratio(double ratio) {
  const std::lock_guard lock(mutex_);
  ratio_ = ratio;
}

void Console::show_spend(double usd) {
  const std::lock_guard lock(mutex_);
  spent_usd_ = usd;
}

void Console::draw_status() {
  if (!is_terminal_ || stage_.empty()) return;
  std::string line = describe_duration(watch_.elapsed().count());
  if (ratio_) line += fmt::format(" | {:.3g}x PyTorch", *ratio_);
  if (score_) line += fmt::format(" | score {:.3f}", *score_);
  if (spent_usd_) line += fmt::format(" | ${:.2f}", *spent_usd_);
  // A line that wrapped could not be erased.
  line = shorten(line + " | " + stage_, terminal_columns(stream_) - 1);
  write_now('\r' + line + "\x1b[K", stream_);
}

void Console::erase_status() {
  if (is_terminal_ && !stage_.empty()) write_now("\r\x1b[K", stream_);
}

}  // namespace autokernel
