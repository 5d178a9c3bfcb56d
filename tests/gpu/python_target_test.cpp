#include "autokernel/support/text.hpp"
#include "gpu_fixture.hpp"
#include "test_python.hpp"

namespace autokernel {
namespace {

class PythonOnGpu : public Gpu {
 protected:
  void SetUp() override {
    Gpu::SetUp();
    if (!IsSkipped() && !test_python_has("torch")) GTEST_SKIP() << "There is no PyTorch.";
  }

  static Target example(const std::string& name) {
    const fs::path file = fs::path(AUTOKERNEL_SOURCE_DIR) / "examples" / (name + ".py");
    Target target = import_python({read_python_source(file), test_python()}, {});
    target.python = test_python();
    return target;
  }

  static SourceTree kernel_of(const std::string& name) {
    return read_kernel_folder(fs::path(AUTOKERNEL_SOURCE_DIR) / "tests/torch/kernels" / name);
  }

  static SourceTree edited(SourceTree kernel, std::string_view from, std::string_view to) {
    kernel["kernel.cu"] = replace_all(kernel["kernel.cu"], from, to);
    return kernel;
  }
};

using PythonTiming = PythonOnGpu;

TEST_F(PythonTiming, TheReadmesExampleGetsItsVerdictsInTime) {
  const auto judge = make_judge(example("route"), {});
  const SourceTree right = kernel_of("route");
  const SourceTree slow =
      edited(right, "  int own_expert", "  __nanosleep(50000);\n  int own_expert");
  const Verdict keep = judge->compare(right, slow, 1, {});
  EXPECT_EQ(keep.outcome, Outcome::passed) << keep.reason;
  EXPECT_LE(keep.seconds, 60);
  const Verdict loser = judge->compare(edited(slow, "50000", "90000"), right, 2, {});
  EXPECT_EQ(loser.outcome, Outcome::not_faster) << loser.reason;
  EXPECT_LE(loser.seconds, 15);
  std::cout << fmt::format("a keep took {:.0f} s, a loser {:.0f} s\n", keep.seconds, loser.seconds);
}

TEST_F(PythonOnGpu, JudgesAnUpdateInPlace) {
  const auto judge = make_judge(example("add_rms_norm"), {});
  const SourceTree right = kernel_of("add_rms_norm");
  const Verdict verdict = judge->bench(right, 1, false);
  EXPECT_EQ(verdict.outcome, Outcome::passed) << verdict.reason;
  EXPECT_EQ(judge->check(edited(right, "call.eps", "1e-6f"), 2).outcome, Outcome::incorrect);
}

TEST_F(PythonOnGpu, TheOtherExamplesPassTheirSelfTests) {
  for (const char* name : {"qk_norm_rope", "swiglu_fp8", "cross_entropy", "causal_conv"}) {
    const Verdict verdict = make_judge(example(name), {.self_test = true})->check({}, 1);
    EXPECT_EQ(verdict.outcome, Outcome::passed) << name << ": " << verdict.reason;
  }
}

}  // namespace
}  // namespace autokernel
