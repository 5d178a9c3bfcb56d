#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace autokernel {

namespace fs = std::filesystem;

inline constexpr std::size_t kDefaultFileLimitBytes = 64 << 20;

/// The file's bytes. Throws Error if it cannot be read or is larger than the limit.
std::string read_file(const fs::path& path, std::size_t limit_bytes = kDefaultFileLimitBytes);

/// read_file, then normalize_text: for every file that a user may have typed or saved. Throws
/// Error, naming the line, unless it is UTF-8, UTF-16 or UTF-32.
std::string read_text(const fs::path& path, std::size_t limit_bytes = kDefaultFileLimitBytes);

/// Creates the parent folders, then publishes the file by rename, so that a crash or a full disk
/// leaves the old content or the new. Throws Error.
void write_file(const fs::path& path, std::string_view content);

/// Whether write_file may have left this behind when it was killed.
bool is_partial_file(const fs::path& path);

/// Writes all of the files or none, into a folder that is new or empty. Throws Error.
void write_new_folder(const fs::path& folder, const std::map<std::string, std::string>& files);

/// Renames, and waits until the new name is on the disk. Throws Error.
void rename_durably(const fs::path& from, const fs::path& to);

/// Throws Error for a link, a pipe or a device. A missing path passes.
void refuse_link(const fs::path& path);

/// A fresh folder that is removed with its owner, or after a kill by the next process to make one.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  int lock_ = -1;
};

}  // namespace autokernel
