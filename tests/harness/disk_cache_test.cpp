#include "autokernel/compile/disk_cache.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "autokernel/judge/build.hpp"
#include "autokernel/support/hash.hpp"

namespace autokernel {
namespace {

class Cached : public testing::Test {
 protected:
  TemporaryFolder home_;
  const fs::path folder_ = home_.path() / "autokernel/builds";
  const CompileOutput output_{std::string("\x7F\0\xFF", 3) + std::string(1000, 'x'), "log", "ptx"};
};

TEST_F(Cached, BuildsComeBackWholeOrNotAtAll) {
  DiskCache(folder_).store("key", output_);
  const DiskCache cache(folder_);
  const CompileOutput found = cache.find("key").value();
  EXPECT_EQ(found.binary + found.log + found.ptx, output_.binary + "logptx");
  const std::string entry = read_file(folder_ / sha256("key"));
  write_file(folder_ / sha256("other"), entry);
  EXPECT_FALSE(cache.find("other"));
  std::mt19937 random(1);
  for (int i = 0; i < 20; ++i) {
    std::string damaged = entry;
    const std::size_t at = random() % (i < 5 ? 64 : entry.size());
    damaged[at] ^= 1;
    write_file(folder_ / sha256("key"), i % 2 == 0 ? damaged : entry.substr(0, at));
    EXPECT_FALSE(cache.find("key")) << i;
  }
}

TEST_F(Cached, BuildsAreIgnoredWhereOthersCouldHaveWrittenThem) {
  DiskCache(folder_).store("key", output_);
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  fs::permissions(folder_, fs::perms::group_write, fs::perm_options::add);
  EXPECT_FALSE(DiskCache(folder_).find("key"));
}

TEST_F(Cached, BuildsThatWentUnusedForLongestMakeRoom) {
  const DiskCache cache(folder_, 3500);
  for (const char* key : {"used", "unused"}) {
    cache.store(key, output_);
    fs::last_write_time(folder_ / sha256(key),
                        fs::file_time_type::clock::now() - std::chrono::hours(1));
  }
  EXPECT_TRUE(cache.find("used"));
  cache.store("new", output_);
  EXPECT_TRUE(cache.find("used") && cache.find("new"));
  EXPECT_FALSE(cache.find("unused"));
}

class CachedCompiles : public Cached {
 protected:
  CachedCompiles() { setenv("XDG_CACHE_HOME", home_.path().c_str(), 1); }
  ~CachedCompiles() override { setenv("XDG_CACHE_HOME", usual_.c_str(), 1); }

  /// Whether building the target starts a compiler.
  bool compiles(const Target& target, int capability) const {
    const std::string script = R"(touch "$0"; echo '@autokernel {"result": ["QUJD", "", ""]}')";
    const fs::path mark = home_.path() / "started";
    EXPECT_EQ(build_target(target, {.capability = capability},
                           {.worker_command = {"sh", "-c", script, mark}})
                  .cubin,
              "ABC");
    return fs::remove(mark);
  }

 private:
  const fs::path usual_ = DiskCache::default_folder().parent_path().parent_path();
};

TEST_F(CachedCompiles, AreRepeatedOnlyForOtherSourceOrAnotherCard) {
  Target target = load_target("rmsnorm");
  EXPECT_TRUE(compiles(target, 80));
  EXPECT_FALSE(compiles(target, 80));
  EXPECT_TRUE(compiles(target, 90));
  target.files["problem.cuh"] += '\n';
  EXPECT_TRUE(compiles(target, 80));
}

TEST_F(CachedCompiles, AreKeptUntilExitWhereNoFolderCanBeMade) {
  write_file(home_.path() / "autokernel", "");
  EXPECT_TRUE(compiles(load_target("rmsnorm"), 80));
  EXPECT_FALSE(compiles(load_target("rmsnorm"), 80));
}

}  // namespace
}  // namespace autokernel
