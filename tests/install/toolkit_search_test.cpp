#include "autokernel/compile/toolkit_search.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "autokernel/support/error.hpp"
#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"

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
    const ToolkitFiles files{root / layout.nvrtc, root / layout.include_folder,
                             layout.nvrtc.extension() == ".12" ? 12090 : 13000};
    EXPECT_TRUE(toolkits_in(root).empty());
    write_file(files.nvrtc, "");
    write_file(files.builtins(), "");
    EXPECT_TRUE(toolkits_in(root).empty());
    write_file(files.include_folder / "cuda_bf16.h", "");
    EXPECT_EQ(toolkits_in(root), std::vector{files});
    fs::remove(files.nvrtc);
    EXPECT_TRUE(toolkits_in(root).empty());
  }
}

class Toolkits : public testing::Test {
 protected:
  fs::path installed(CudaVersion version) const {
    fs::path root = folder_.path() / describe_cuda(version);
    if (fs::exists(root)) return root;
    const ToolkitFiles files{root / fmt::format("lib/libnvrtc.so.{}", version / 1000),
                             root / "include", version};
    for (const fs::path& file :
         {files.nvrtc, files.builtins(), root / "include/cuda_bf16.h", root / "include/nvrtc.h"}) {
      write_file(file, "");
    }
    write_file(root / "include/cuda.h", fmt::format("#define CUDA_VERSION {}\n", version));
    return root;
  }

  /// Runs a function of setup's, where nvidia-smi prints `cards`.
  static ProcessResult as_setup(const std::string& cards, const std::string& function,
                                const fs::path& root = {}) {
    const std::string script =
        R"(set -euo pipefail; source "$0"; cards=$1; nvidia-smi() { echo "$cards"; }; "$2" "$3")";
    return run_process(
        {.command = {"/usr/bin/env", "bash", "-c", script,
                     fs::path(AUTOKERNEL_SOURCE_DIR) / "scripts/toolkit.sh", cards, function, root},
         .environment = {"PATH=/usr/bin:/bin", "CUDA_HOME=" + root.string()}});
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(Toolkits, TheFirstThatSuitsCardAndDriverIsChosen) {
  const std::vector roots = {installed(12000), installed(12020), installed(12060), installed(13000),
                             installed(12080)};
  EXPECT_EQ(choose_toolkit(roots, {}).version, 12060);
  EXPECT_EQ(choose_toolkit(roots, {89, 12020}).version, 12060);
  EXPECT_EQ(choose_toolkit(roots, {120, 13000}).version, 13000);
  EXPECT_EQ(choose_toolkit(roots, {120, 12080}).version, 12080);
}

TEST_F(Toolkits, ThatDoNotSuitAreRefusedWithTheCauseAndTheFix) {
  const auto refusal = [&](CudaVersion version, ToolkitNeeds needs) -> std::string {
    try {
      return choose_toolkit({installed(version)}, needs).nvrtc;
    } catch (const Error& error) {
      return error.what();
    }
  };
  using testing::ContainsRegex;
  EXPECT_THAT(refusal(12000, {}), ContainsRegex("NVRTC 12.0 .*needs 12.3.*scripts/setup"));
  EXPECT_THAT(refusal(12060, {120, 12080}), ContainsRegex("GPU needs 12.8.*nvrtc-cu12"));
  EXPECT_THAT(refusal(13000, {89, 12040}), ContainsRegex("supports CUDA 12.4.*nvrtc-cu12"));
}

TEST_F(Toolkits, SuitSetupExactlyWhenTheySuitTheBinary) {
  const std::vector<std::pair<std::string, ToolkitNeeds>> machines = {
      {"No devices were found", {}},
      {"535.183.01, 8.6", {86, 12020}},
      {"570.86, 12.0", {120, 12080}},
      {"581.29, 12.0\r", {120, 13000}},
      {"580.65, 8.9\n580.65, 12.1", {121, 13000}},
      {"580.65, 10.0", {100, 13000}},
      {"580.65, 10.3", {103, 13000}},
      {"580.65, 11.0", {110, 13000}}};
  for (const auto& [cards, needs] : machines) {
    for (const CudaVersion version : {12020, 12030, 12080, 12090, 13000}) {
      EXPECT_EQ(as_setup(cards, "is_suitable_toolkit", installed(version)).succeeded(),
                why_unsuited(version, needs).empty())
          << cards << " with " << version;
    }
    EXPECT_THAT(as_setup(cards, "suitable_wheels").output,
                testing::HasSubstr(needs.driver / 1000 == 12 ? "nvrtc-cu12==12.9" : "nvrtc==13.0"))
        << cards;
  }
}

TEST_F(Toolkits, ThatSuitsNoCardStillLendsTheBuildItsHeaders) {
  // No version is both old enough for this driver and new enough for this card.
  const ProcessResult found = as_setup("570.86, 11.0", "find_toolkit", installed(12060));
  EXPECT_FALSE(found.succeeded());
  EXPECT_TRUE(fs::exists(fs::path(trim(found.output)) / "include/nvrtc.h")) << found.output;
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
