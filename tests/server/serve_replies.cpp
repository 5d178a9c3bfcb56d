// serve_replies DIR PORT_FILE: serves the files of DIR in name order, one per request, over any
// protocol, until it is signalled. Files may be added while it runs.

#include <cstdio>
#include <set>

#include "autokernel/support/error.hpp"
#include "autokernel/support/files.hpp"
#include "reply_server.hpp"

namespace autokernel {
namespace {

std::optional<fs::path> file_after(const fs::path& folder, const fs::path& last) {
  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const bool is_hidden = entry.path().filename().string().starts_with('.');
    if (entry.is_regular_file() && !is_hidden) files.insert(entry.path());
  }
  const auto next = files.upper_bound(last);
  return next == files.end() ? std::nullopt : std::optional(*next);
}

void serve(const fs::path& folder, const fs::path& port_file) {
  if (!fs::is_directory(folder)) {
    throw Error("{} is not a folder. Name a folder of replies.", folder.string());
  }
  stop_on_signals();
  fs::path last;
  const auto next_reply = [&](const RecordedRequest&) -> std::optional<ScriptStep> {
    const std::optional<fs::path> file = file_after(folder, last);
    if (!file) return std::nullopt;
    last = *file;
    return ScriptStep{.text = read_text(last)};
  };
  // The replies were written beforehand, so any token count would be invented.
  const ReplyServer server({.reports_usage = false, .fallback = next_reply});
  write_file(port_file, fmt::format("{}\n", server.port()));
  for (;;) sleep_unless_stopped(Seconds(60));
}

}  // namespace
}  // namespace autokernel

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: serve_replies DIR PORT_FILE\n", stderr);
    return 2;
  }
  try {
    autokernel::serve(argv[1], argv[2]);
  } catch (const autokernel::Stopped&) {
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "serve_replies: %s\n", error.what());
  }
  return 2;
}
