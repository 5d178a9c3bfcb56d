#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "autokernel/store/run_writer.hpp"
#include "autokernel/support/error.hpp"
#include "records.hpp"

namespace autokernel {
namespace {

/// What a start that was killed may have left.
bool is_of_a_start(const fs::path& path) {
  const std::string name = path.filename();
  if (name == "experiments") {
    return std::all_of(fs::directory_iterator(path), {},
                       [](const auto& entry) { return entry.path().filename() == "0000"; });
  }
  return name == kStartingFile || name == "base" || name == kTargetFolder || name == kPendingFolder;
}

void refuse_foreign_folder(const fs::path& folder, std::string_view mark) {
  std::error_code missing;
  const bool was_starting = fs::exists(folder / kStartingFile, missing);
  for (const auto& entry : fs::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    if (name == "run.lock" || name == "steer.md" || is_partial_file(name)) continue;
    if (was_starting && is_of_a_start(entry.path())) continue;
    if (fs::exists(folder / mark, missing)) return;
    throw Error(
        "{} is not a run folder and is not empty: it holds {} but no {}. Name a new "
        "or empty folder with --run.",
        folder.string(), name, mark);
  }
}

/// Other threads write by path, so they may have made a renamed folder anew, for a reply that was
/// paid for. A folder with a lock file is another run's.
void bring_along(const fs::path& old_place, const fs::path& new_place) {
  std::error_code error;
  if (fs::exists(old_place / "run.lock", error) || !fs::is_directory(new_place, error)) return;
  for (const auto& entry : fs::directory_iterator(old_place, error)) {
    const fs::path name = entry.path().filename();
    if (name != kPendingFolder && name != kRetractionsFolder && name != kDigestFile &&
        name != kNightFile && name != "report.html") {
      continue;
    }
    fs::copy(entry.path(), new_place / name,
             fs::copy_options::recursive | fs::copy_options::overwrite_existing, error);
    if (!error) fs::remove_all(entry.path(), error);
  }
  fs::remove(old_place, error);
}

}  // namespace

RunLock::RunLock(const fs::path& folder, std::string_view mark) : folder_(folder) {
  refuse_foreign_folder(folder, mark);
  refuse_link(folder / "run.lock");
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) == 0) {
    descriptor_ = open((folder / "run.lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) {
    throw Error("cannot write to {}: {}. Name a folder that you can write to with --run.",
                folder.string(), error ? error.message() : std::strerror(errno));
  }
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) {
    folder_descriptor_ = open(folder.c_str(), O_PATH | O_CLOEXEC);
    return;
  }
  const int cause = errno;
  close(descriptor_);
  if (cause == EWOULDBLOCK) {
    throw RunInUse(
        "another autokernel is using {}. Stop it first, or name another folder with --run.",
        folder.string());
  }
  throw Error("cannot lock {}: {}. Name a folder on a local disk with --run.", folder.string(),
              std::strerror(cause));
}

RunLock::~RunLock() {
  if (const std::optional<fs::path> new_place = moved_to()) bring_along(folder_, *new_place);
  close(folder_descriptor_);
  close(descriptor_);
}

std::optional<fs::path> RunLock::moved_to() const {
  const fs::path held = fmt::format("/proc/self/fd/{}", folder_descriptor_);
  std::error_code gone;
  if (fs::equivalent(held, folder_, gone)) return std::nullopt;
  return fs::read_symlink(held, gone);
}

}  // namespace autokernel
