// A kernel as nvcc compiles it. Running that build needs a GPU.
#include "autokernel/harness/build.hpp"
#include "harness/kernel_cases.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;

class AsExported : public testing::Test {
 protected:
  ~AsExported() override { setenv("PATH", path_.c_str(), 1); }

  static ExportBuild build(const SourceTree& kernel) {
    return build_as_exported(load_target("gqa-attn"), kernel, {.capability = 90}, {});
  }

  /// Puts first on PATH an nvcc that reports `version` and compiles nothing.
  void install_broken_nvcc(const std::string& version) {
    const fs::path nvcc = folder_.path() / "bin/nvcc";
    write_file(nvcc, fmt::format("#!/bin/sh\n[ $1 = --version ] && exec echo 'release {}, V'\n"
                                 "echo 'error: unsupported GNU version' >&2; exit 1\n",
                                 version));
    fs::permissions(nvcc, fs::perms::owner_all);
    setenv("PATH", (nvcc.parent_path().string() + ':' + path_).c_str(), 1);
  }

 private:
  TemporaryFolder folder_;
  std::string path_ = std::getenv("PATH");
};

TEST_F(AsExported, SourceThatOnlyNvrtcAcceptsIsRefused) {
  if (const std::string why = probe_toolkit().why_no_nvcc(); !why.empty()) GTEST_SKIP() << why;
  SourceTree kernel = naive();
  kernel["kernel.cu"] += "#ifndef __CUDACC_RTC__\n#error only for NVRTC\n#endif\n";
  const ExportBuild built = build(kernel);
  ASSERT_TRUE(built.kernel) << built.why_none;
  EXPECT_EQ(built.kernel->verdict.outcome, Outcome::compile_error);
  EXPECT_THAT(built.kernel->verdict.reason, testing::ContainsRegex("^kernel.cu.*only for NVRTC"));
}

TEST_F(AsExported, ABrokenNvccIsNotTheKernelsFault) {
  install_broken_nvcc(probe_toolkit().nvrtc_version);
  const ExportBuild built = build(naive());
  EXPECT_FALSE(built.kernel);
  EXPECT_THAT(built.why_none, HasSubstr("unsupported GNU version"));
}

TEST_F(AsExported, AnNvccOfAnotherMajorVersionIsLeftAlone) {
  install_broken_nvcc("11.8");
  const ExportBuild built = build(naive());
  EXPECT_FALSE(built.kernel);
  EXPECT_THAT(built.why_none, HasSubstr("nvcc is 11.8 and NVRTC 1"));
}

}  // namespace
}  // namespace autokernel
