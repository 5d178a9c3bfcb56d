#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "autokernel/compile/compiler.hpp"

namespace autokernel {

/// What compilers have produced, a file for each key. Any number of processes may share it.
/// Whatever is wrong with it only makes a lookup miss.
class DiskCache {
 public:
  /// autokernel/builds in XDG_CACHE_HOME, or else in ~/.cache.
  static fs::path default_folder();

  /// The one in that folder, or if it cannot be used, one that ends with this process.
  static DiskCache usual();

  /// Holds nothing if anyone else could write in `folder`, since its entries get run.
  explicit DiskCache(fs::path folder, std::uintmax_t limit_bytes = 256 << 20);

  std::optional<CompileOutput> find(const std::string& key) const;

  /// Past the limit, it drops the entries that have gone unused for longest.
  void store(const std::string& key, const CompileOutput& output) const;

 private:
  void make_room() const;

  fs::path folder_;
  std::uintmax_t limit_bytes_;
  bool is_usable_ = false;
};

}  // namespace autokernel
