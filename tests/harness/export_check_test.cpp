// A kernel as nvcc compiles it. Running that build needs a GPU, so a stand-in does it here.
#include "autokernel/harness/export_check.hpp"

#include "autokernel/harness/rejection.hpp"
#include "autokernel/harness/toolkit_search.hpp"
#include "harness/kernel_cases.hpp"

namespace autokernel {
namespace {

using testing::ContainsRegex;

class AsExported : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = probe_toolkit().why_no_nvcc(); !why.empty()) GTEST_SKIP() << why;
  }
  ~AsExported() override { setenv("PATH", path_.c_str(), 1); }

  /// The verdict on a kernel that has won both timed runs.
  static Verdict judged(
      const SourceTree& kernel, const SourceTree* parent,
      const ExportCheck::Checker& check = [](const Binaries&) {}) {
    Verdict verdict{.code_hash = "from NVRTC", .runs = {{}, {}}};
    try {
      ExportCheck(load_target("gqa-attn"), {.capability = 90}, {})
          .run(kernel, parent, check, verdict);
    } catch (const Rejection& rejection) {
      verdict.outcome = rejection.outcome();
      verdict.reason = rejection.what();
    }
    return verdict;
  }

  /// NVRTC accepts it, since it never compiles for the host.
  static SourceTree with_intrinsic_in_plan() {
    return edited(naive(), "  plan.launch<",
                  "  plan.scratch_bytes = __popc(problem.batch);\n  plan.launch<");
  }

  fs::path first_on_path(const std::string& name) {
    const fs::path bin = folder_.path() / "bin";
    fs::create_directory(bin);
    setenv("PATH", (bin.string() + ':' + path_).c_str(), 1);
    return bin / name;
  }

  const SourceTree sound_ = naive();

 private:
  TemporaryFolder folder_;
  std::string path_ = std::getenv("PATH");
};

TEST_F(AsExported, AWrongBuildIsRefusedAndHasNoSpeed) {
  const Verdict verdict = judged(sound_, &sound_, [](const Binaries& binaries) {
    EXPECT_TRUE(read_cubin(binaries.cubin).kernels.contains("attention"));
    throw Rejection(Outcome::incorrect, "A row is wrong.");
  });
  EXPECT_EQ(verdict.outcome, Outcome::incorrect);
  EXPECT_THAT(verdict.reason, ContainsRegex("^Only as nvcc .* A row is wrong"));
  EXPECT_TRUE(verdict.runs.empty());
}

TEST_F(AsExported, AChangeThatNvccCannotCompileIsRefusedAndCanBeRepaired) {
  const Verdict verdict = judged(with_intrinsic_in_plan(), &sound_);
  EXPECT_EQ(verdict.outcome, Outcome::violation);
  EXPECT_THAT(verdict.reason, ContainsRegex("export: kernel.cu.*__popc"));
  EXPECT_TRUE(verdict.failed_to_compile());
  EXPECT_EQ(verdict.code_hash, "");
}

TEST_F(AsExported, AnInheritedCompileErrorIsOnlyReported) {
  const SourceTree kernel = with_intrinsic_in_plan();
  for (const SourceTree* parent : std::array<const SourceTree*, 2>{&kernel, nullptr}) {
    const Verdict verdict = judged(kernel, parent);
    EXPECT_EQ(verdict.outcome, Outcome::passed);
    EXPECT_THAT(verdict.export_check, ContainsRegex("^not checked, because nvcc cannot .*__popc"));
  }
}

TEST_F(AsExported, ALinkToNvccWillDo) {
  const fs::path nvcc = find_tool("nvcc").value();
  fs::create_symlink(nvcc, first_on_path("nvcc"));
  EXPECT_THAT(judged(sound_, nullptr).export_check, ContainsRegex("^passed, as nvcc 1"));
}

TEST_F(AsExported, AnNvccOfAnotherMajorVersionIsLeftAlone) {
  const fs::path nvcc = first_on_path("nvcc");
  write_file(nvcc, "#!/bin/sh\necho 'release 11.8, V11.8.89'\n");
  fs::permissions(nvcc, fs::perms::owner_all);
  EXPECT_THAT(judged(sound_, &sound_).export_check,
              ContainsRegex("^not checked, because nvcc is 11.8 and"));
}

}  // namespace
}  // namespace autokernel
