#include "autokernel/support/files.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

bool write_and_sync(const fs::path& path, std::string_view content) {
  const File file(std::fopen(path.c_str(), "wbe"));
  return file && std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
         std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0;
}

}  // namespace

std::string read_file(const fs::path& path, std::size_t limit_bytes) {
  const File file(std::fopen(path.c_str(), "rbe"));
  std::string content;
  std::array<char, 1 << 16> buffer;
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    content.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get()));
    if (content.size() > limit_bytes) {
      throw Error("{} is larger than the limit of {} KiB. Use a smaller file.", path.string(),
                  limit_bytes >> 10);
    }
  }
  if (!file || std::ferror(file.get())) {
    throw Error("cannot read {}: {}. Check the path and its permissions.", path.string(),
                std::strerror(errno));
  }
  return content;
}

std::string read_text(const fs::path& path, std::size_t limit_bytes) {
  return normalize_text(read_file(path, limit_bytes));
}

void write_file(const fs::path& path, std::string_view content) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  const fs::path partial = fmt::format("{}.{}.partial", path.string(), gettid());
  if (!error && !write_and_sync(partial, content)) error.assign(errno, std::generic_category());
  if (!error) fs::rename(partial, path, error);
  if (error) {
    unlink(partial.c_str());
    throw Error("cannot write {}: {}. Choose a folder that you can write to and that has room.",
                path.string(), error.message());
  }
}

TemporaryFolder::TemporaryFolder() {
  const char* root = std::getenv("TMPDIR");
  std::string name = fmt::format("{}/autokernel-XXXXXX", root && *root ? root : "/tmp");
  if (mkdtemp(name.data()) == nullptr) {
    throw Error("cannot create {}: {}. Set TMPDIR to a writable folder.", name,
                std::strerror(errno));
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace autokernel
