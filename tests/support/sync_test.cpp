// Only a power cut shows a missing fsync, so this suite has one of its own that takes notes.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "autokernel/support/files.hpp"

namespace autokernel {
namespace {

std::vector<fs::path>* synced_paths = nullptr;

TEST(Sync, ReachesAFileBeforeItsRenameAndThenEachFolderThatChanged) {
  const TemporaryFolder temporary;
  const fs::path root = fs::canonical(temporary.path());
  std::vector<fs::path> synced;
  synced_paths = &synced;
  write_file(root / "new/file", "text");
  synced_paths = nullptr;
  EXPECT_THAT(synced, testing::ElementsAre(root, testing::Ne(root / "new/file"), root / "new"));
  EXPECT_EQ(synced.at(1).parent_path(), root / "new");
}

}  // namespace
}  // namespace autokernel

extern "C" int fsync(int descriptor) {
  using namespace autokernel;
  if (synced_paths != nullptr)
    synced_paths->push_back(fs::read_symlink(fmt::format("/proc/self/fd/{}", descriptor)));
  return 0;
}
