#include "autokernel/harness/toolkit_search.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string>

namespace autokernel {
namespace {

#ifdef __aarch64__
const std::string kConda = "targets/sbsa-linux/";
#else
const std::string kConda = "targets/x86_64-linux/";
#endif
const std::string kWheels = "lib/python3.12/site-packages/nvidia/";
const std::string kSystemWheels = "lib/python3.11/dist-packages/nvidia/";

TEST(ToolkitSearch, KnowsEachLayoutAndNeedsBothParts) {
  const std::vector<ToolkitFiles> layouts = {
      {"lib64/libnvrtc.so.12", "include"},
      {"lib/libnvrtc.so.13", "include"},
      {kConda + "lib/libnvrtc.so.13", kConda + "include"},
      {kWheels + "cu13/lib/libnvrtc.so.13", kWheels + "cu13/include"},
      {kSystemWheels + "cu13/lib/libnvrtc.so.13", kSystemWheels + "cu13/include"},
      {kWheels + "cuda_nvrtc/lib/libnvrtc.so.12", kWheels + "cuda_runtime/include"}};
  for (const ToolkitFiles& layout : layouts) {
    SCOPED_TRACE(layout.nvrtc);
    const TemporaryFolder folder;
    const fs::path root = folder.path() / "café [1]";
    const ToolkitFiles files{root / layout.nvrtc, root / layout.include_folder};
    EXPECT_TRUE(toolkits_in(root).empty());
    write_file(files.nvrtc, "");
    EXPECT_TRUE(toolkits_in(root).empty());
    write_file(files.include_folder / "cuda_bf16.h", "");
    EXPECT_EQ(toolkits_in(root), std::vector{files});
    fs::remove(files.nvrtc);
    EXPECT_TRUE(toolkits_in(root).empty());
  }
}

TEST(ToolkitSearch, PrefersCudaHomeAndIgnoresRelativePathEntries) {
  setenv("CUDA_HOME", "/chosen", 1);
  setenv("CUDA_PATH", "", 1);
  setenv("PATH", "/env one/bin/:.::relative/bin", 1);
  const std::vector<fs::path> roots = toolkit_roots();
  EXPECT_EQ(roots.front(), "/chosen");
  EXPECT_EQ(std::ranges::count(roots, "/env one/"), 1);
  for (const fs::path& root : roots) EXPECT_TRUE(root.is_absolute()) << root;
}

}  // namespace
}  // namespace autokernel
