#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "autokernel/store/run_writer.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

void refuse_foreign_folder(const fs::path& folder) {
  std::error_code missing;
  if (fs::exists(folder / "run.json", missing)) return;
  for (const auto& entry : fs::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    if (name == "run.lock" || name == "steer.md" || name.ends_with(".partial")) continue;
    throw Error(
        "{} is not a run folder and is not empty: it holds {} but no run.json. Name a new "
        "or empty folder with --run.",
        folder.string(), name);
  }
}

}  // namespace

RunLock::RunLock(const fs::path& folder) {
  refuse_foreign_folder(folder);
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) == 0) {
    descriptor_ = open((folder / "run.lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) {
    throw Error("cannot write to {}: {}. Name a folder that you can write to with --run.",
                folder.string(), error ? error.message() : std::strerror(errno));
  }
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;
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
  close(descriptor_);
}

}  // namespace autokernel
