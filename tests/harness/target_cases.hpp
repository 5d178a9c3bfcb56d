#pragma once

#include "autokernel/spec/shipped.hpp"
#include "harness/kernel_cases.hpp"

// The targets under tests/target_kernels, for the CPU's suite and the GPU's.
namespace autokernel {

inline fs::path source_folder() {
  return kernels_folder().parent_path().parent_path();
}

inline std::set<fs::path> entries_of(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

inline std::vector<std::string> targets_with_cases() {
  std::vector<std::string> names;
  for (const fs::path& path : entries_of(source_folder() / "tests/target_kernels")) {
    if (fs::is_directory(path)) names.push_back(path.filename());
  }
  return names;
}

inline std::string test_name_of(const testing::TestParamInfo<std::string>& target) {
  return replace_all(target.param, "-", "_");
}

inline SourceTree naive_of(const std::string& target) {
  return embedded_tree(fmt::format("kernels/{}/naive", target));
}

inline std::map<std::string, SourceTree> shipped_kernels(const std::string& target) {
  std::map<std::string, SourceTree> kernels;
  for (const std::string& name : shipped_kernel_names(target)) {
    kernels[name] = embedded_tree(fmt::format("kernels/{}/{}", target, name));
  }
  return kernels;
}

/// One judge takes them all, so that the target is compiled once. Those for sm80 are portable.
inline void expect_target_verdicts(const std::string& target, DeviceId device) {
  const auto judge = make_judge(load_target(target), {.device = device});
  const int capability = judge->machine().capability;
  for (const auto& [name, kernel] : shipped_kernels(target)) {
    if ((name == "sm90" && capability != 90) || (name == "sm80" && capability < 80)) continue;
    // Emulated tensor cores are too slow for the whole domain, which a loser is spared.
    const bool is_emulated = device.is_cpu() && name != "naive" && target.ends_with("matvec");
    const Verdict verdict = is_emulated ? judge->compare(kernel, naive_of(target), kSeed, {})
                                        : judge->check(kernel, kSeed);
    EXPECT_THAT(verdict.outcome, testing::AnyOf(Outcome::passed, Outcome::not_faster))
        << name << ": " << verdict.reason;
  }
  int judged = 0;
  for (const fs::path& path : entries_of(source_folder() / "tests/target_kernels" / target)) {
    const KernelCase kernel(fmt::format("../target_kernels/{}/{}", target, path.stem().string()),
                            naive_of(target));
    if (!kernel.runs_on(judge->machine())) continue;
    kernel.expect_verdict(*judge);
    ++judged;
  }
  EXPECT_GT(judged, 0);
}

inline void expect_a_rare_tail_fault_to_be_refused_every_time(DeviceId device) {
  const auto judge = make_judge(load_target("rmsnorm"), {.device = device});
  const SourceTree kernel =
      KernelCase("../target_kernels/rmsnorm/one_row_count_in_four", naive_of("rmsnorm")).kernel();
  for (int i = 0; i < 20; ++i)
    EXPECT_EQ(judge->check(kernel, kSeed + i).outcome, Outcome::incorrect) << i;
}

}  // namespace autokernel
