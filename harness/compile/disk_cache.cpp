#include "autokernel/compile/disk_cache.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <tuple>
#include <vector>

#include "autokernel/support/hash.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kChecksumBytes = 64;

/// It covers the key, so that an entry under another's name is damaged too.
std::string entry_checksum(const std::string& key, const std::string& body) {
  return sha256(key + body);
}

}  // namespace

void to_json(nlohmann::json& json, const CompileOutput& output) {
  json = {encode_base64(output.binary), output.log, output.ptx};
}

void from_json(const nlohmann::json& json, CompileOutput& output) {
  output = {decode_base64(json.at(0).get<std::string>()), json.at(1), json.at(2)};
}

DiskCache DiskCache::usual() {
  if (DiskCache cache(default_folder()); cache.is_usable_) return cache;
  static const TemporaryFolder until_exit;
  return DiskCache(until_exit.path());
}

fs::path DiskCache::default_folder() {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", "."}, {"HOME", ".cache"}}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && *base == '/') return fs::path(base) / below / "autokernel/builds";
  }
  return {};
}

DiskCache::DiskCache(fs::path folder, std::uintmax_t limit_bytes)
    : folder_(std::move(folder)), limit_bytes_(limit_bytes) {
  std::error_code ignored;
  fs::create_directories(folder_.parent_path(), ignored);
  mkdir(folder_.c_str(), S_IRWXU);
  struct stat status {};
  is_usable_ = lstat(folder_.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
               status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<CompileOutput> DiskCache::find(const std::string& key) const {
  if (!is_usable_) return std::nullopt;
  try {
    const fs::path path = folder_ / sha256(key);
    const std::string entry = read_file(path);
    const std::string body = entry.substr(kChecksumBytes);
    if (!entry.starts_with(entry_checksum(key, body))) return std::nullopt;
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return nlohmann::json::from_cbor(body).get<CompileOutput>();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void DiskCache::store(const std::string& key, const CompileOutput& output) const {
  if (!is_usable_) return;
  try {
    std::string body;
    nlohmann::json::to_cbor(output, body);
    write_file(folder_ / sha256(key), entry_checksum(key, body) + body);
    make_room();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The next build is slower, and no more.
  }
}

void DiskCache::make_room() const {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    std::error_code gone;
    const auto used = entry.last_write_time(gone);
    const std::uintmax_t bytes = entry.file_size(gone);
    if (!gone) entries.emplace_back(used, bytes, entry.path());
  }
  std::ranges::sort(entries, std::greater());
  std::uintmax_t total = 0;
  for (const auto& [used, bytes, path] : entries) {
    total += bytes;
    if (total > limit_bytes_) fs::remove(path);
  }
}

}  // namespace autokernel
