#include "autokernel/support/files.hpp"

#include <fcntl.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/stringbuffer.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

bool write_and_sync(const fs::path& path, std::string_view content) {
  unlink(path.c_str());
  const File file(std::fopen(path.c_str(), "wbxe"));  // "x" follows no link.
  return file && std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
         std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0;
}

/// Not every file system can, and the content is safe either way.
void sync_parent(const fs::path& path) {
  const int folder = open((path.has_parent_path() ? path.parent_path() : ".").c_str(),
                          O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

void create_parents(const fs::path& path, std::error_code& error) {
  const fs::path parent = path.parent_path();
  if (std::error_code missing; parent.empty() || parent == path || fs::exists(parent, missing))
    return;
  create_parents(parent, error);
  if (!error && fs::create_directory(parent, error)) sync_parent(parent);
}

constexpr std::string_view kTemporaryPrefix = "autokernel-scratch-";

int open_folder(const fs::path& path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/// A temporary folder is locked for as long as its process lives.
void remove_abandoned_folders(const fs::path& root) {
  std::error_code ignored;
  for (fs::directory_iterator entry(root, ignored), end; entry != end; entry.increment(ignored)) {
    if (!entry->path().filename().string().starts_with(kTemporaryPrefix)) continue;
    const int folder = open_folder(entry->path());
    if (folder < 0) continue;
    struct stat status {};
    if (fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
        flock(folder, LOCK_EX | LOCK_NB) == 0) {
      fs::remove_all(entry->path(), ignored);
    }
    close(folder);
  }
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
  const std::string bytes = read_file(path, limit_bytes);
  rapidjson::MemoryStream stream(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> unicode(stream);
  rapidjson::StringBuffer utf8;
  using Transcoder = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;
  bool is_valid = true;
  while (is_valid && unicode.Peek() != 0) is_valid = Transcoder::Transcode(unicode, utf8);
  const std::string_view text(utf8.GetString(), utf8.GetSize());
  if (is_valid && stream.Tell() == bytes.size()) return normalize_text(text);
  throw Error("{}, line {}, is not Unicode text. Save the file as UTF-8, or convert it with iconv.",
              path.string(), 1 + std::ranges::count(text, '\n'));
}

void write_file(const fs::path& path, std::string_view content) {
  std::error_code error;
  create_parents(path, error);
  const fs::path partial = fmt::format("{}.{}.partial", path.string(), gettid());
  if (!error && !write_and_sync(partial, content)) error.assign(errno, std::generic_category());
  if (!error) fs::rename(partial, path, error);
  if (error) {
    unlink(partial.c_str());
    throw Error("cannot write {}: {}. Choose a folder that you can write to and that has room.",
                path.string(), error.message());
  }
  sync_parent(path);
}

bool is_partial_file(const fs::path& path) {
  const std::string thread = path.stem().extension();
  return path.extension() == ".partial" && thread.size() > 1 &&
         thread.find_first_not_of("0123456789", 1) == std::string::npos;
}

void write_new_folder(const fs::path& folder, const std::map<std::string, std::string>& files) {
  std::error_code ignored;
  if (fs::exists(folder, ignored) && !fs::is_empty(folder, ignored))
    throw Error("{} is no longer empty. Name another folder with --out.", folder.string());
  try {
    for (const auto& [name, text] : files) write_file(folder / name, text);
  } catch (const Error&) {
    for (const auto& [name, text] : files)
      fs::remove_all(folder / *fs::path(name).begin(), ignored);
    throw;
  }
}

void rename_durably(const fs::path& from, const fs::path& to) {
  std::error_code error;
  create_parents(to, error);
  if (!error) fs::rename(from, to, error);
  if (error) {
    throw Error("cannot create {}: {}. Make room or mend the permissions, then run again.",
                to.string(), error.message());
  }
  sync_parent(to);
}

void refuse_link(const fs::path& path) {
  std::error_code missing;
  const fs::file_status status = fs::symlink_status(path, missing);
  if (!fs::is_symlink(status) && !fs::is_other(status)) return;
  throw Error("{} is not a plain file or folder, and a link is never followed. Put a copy there.",
              path.string());
}

TemporaryFolder::TemporaryFolder() {
  const char* variable = std::getenv("TMPDIR");
  const fs::path root = variable != nullptr && *variable != '\0' ? variable : "/tmp";
  static std::once_flag once;
  std::call_once(once, remove_abandoned_folders, root);
  // Until it is locked, another process may take the new folder for an abandoned one.
  do {
    if (lock_ >= 0) close(lock_);
    std::string name = root / fmt::format("{}XXXXXX", kTemporaryPrefix);
    if (mkdtemp(name.data()) == nullptr) {
      throw Error("cannot create {}: {}. Set TMPDIR to a writable folder.", name,
                  std::strerror(errno));
    }
    path_ = name;
    lock_ = open_folder(path_);
    flock(lock_, LOCK_SH);
  } while (!fs::exists(path_));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  close(lock_);
}

}  // namespace autokernel
