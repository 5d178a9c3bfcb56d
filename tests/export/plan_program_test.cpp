#include "autokernel/compile/plan_program.hpp"
#include "autokernel/backend/device.hpp"

#include <gmock/gmock.h>

#include <random>

#include "autokernel/core/rejection.hpp"
#include "autokernel/judge/build.hpp"
#include "autokernel/support/files.hpp"
#include "plans/arithmetic.hpp"

namespace autokernel {
namespace {

constexpr ak::Gpu kSomeGpu{90, 132, 232448, 233472, 50 << 20};

std::string entry_with(const std::string& body) {
  return ".visible .entry autokernel_plan(.param .align 8 .b8 request[40]) {\n"
         ".reg .b64 %rd<9>; .reg .pred %p<2>; .local .align 8 .b8 depot[16];\n"
         "ld.param.u64 %rd1, [request];\n" +
         body + "\nret; }";
}

std::string rejection_of_plan(const std::string& ptx) {
  try {
    evaluate_plan(read_plan_program(ptx), kSomeGpu, "");
  } catch (const Rejection& rejection) {
    return rejection.what();
  }
  return "";
}

TEST(PlanProgram, ComputesWhatTheHostsCompilerDoes) {
  const SourceTree kernel = {
      {"arithmetic.hpp", read_file(AUTOKERNEL_SOURCE_DIR "/tests/export/plans/arithmetic.hpp")},
      {"kernel.cu", R"(#include <autokernel/kernel.cuh>
#include "arithmetic.hpp"
__device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  arithmetic::compute(problem.rows, problem.width, plan);
  plan.scratch_bytes = gpu.l2_bytes + gpu.multiprocessors;
})"}};
  const KernelBuild build =
      build_kernel(load_target("rmsnorm"), kernel, {.capability = 90},
                   {.worker_command = {AUTOKERNEL_BINARY_DIR "/autokernel", "worker"}});
  ASSERT_EQ(build.verdict.reason, "") << build.verdict.compiler_log;
  const ak::PlanProgram program = read_plan_program(build.binaries.ptx);
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    int sizes[2];
    for (int& size : sizes) size = static_cast<int>(random() >> (2 + random() % 30)) + 1;
    ak::Plan expected;
    arithmetic::compute(sizes[0], sizes[1], expected);
    const ak::Plan plan = evaluate_plan(program, kSomeGpu, bytes_of(sizes));
    ASSERT_EQ(plan.scratch_bytes, (50 << 20) + 132);
    for (int i = 0; i < ak::kMaxTensorMaps; ++i) {
      SCOPED_TRACE(fmt::format("a = {}, b = {}, results from {}", sizes[0], sizes[1], 9 * i));
      const ak::TensorMapConfig& map = expected.tensor_maps[i];
      ASSERT_THAT(plan.tensor_maps[i].dims, testing::ElementsAreArray(map.dims));
      ASSERT_THAT(plan.tensor_maps[i].stride_bytes, testing::ElementsAreArray(map.stride_bytes));
    }
  }
}

TEST(PlanProgram, ReachesNothingButItsOwnMemory) {
  const std::pair<const char*, const char*> cases[] = {
      {"mov.u64 %rd2, %clock64;", "`%clock64`"},
      {"mov.u64 %rd2, %globaltimer;", "`%globaltimer`"},
      {"ld.shared.u64 %rd2, [%rd1];", "`ld.shared.u64`"},
      {"atom.add.u64 %rd2, [%rd1], 1;", "`atom.add.u64`"},
      {"add.cc.u64 %rd2, %rd1, 1;", "`add.cc.u64`"},
      {"call.uni vprintf, (depot);", "`vprintf`"},
      {"call.uni autokernel_plan, ();", "without recursion"},
      {".local .b64 huge[100000];", "`huge`"},
      {"st.u64 [%rd1+100000], 1;", "not its own"},
      {"st.u64 [depot+9], 1;", "not its own"},
      {"ld.u8 %rd2, [%rd1+-257];", "not its own"},
      {"trap;", "trapped"},
      {"again: bra again;", "took over"},
  };
  EXPECT_EQ(rejection_of_plan(entry_with("st.u64 [depot+8], 1; div.s64 %rd2, %rd1, 0;")), "");
  for (const auto& [body, message] : cases) {
    EXPECT_THAT(rejection_of_plan(entry_with(body)), testing::HasSubstr(message)) << body;
  }
}

TEST(PlanProgram, AnyTextGivesAPlanOrARejection) {
  const std::string whole =
      ".const .align 2 .b8 table[4] = {1, 2};\n"
      ".func (.param .b64 out) twice(.param .b64 in) { .reg .b64 x; ld.param.u64 x, [in];\n"
      "shl.b64 x, x, 1; st.param.b64 [out+0], x; ret; }\n" +
      entry_with(
          "ld.const.v2.u8 {%rd2, %rd3}, [table]; { .param .b64 p; .param .b64 q; /* a call */\n"
          "st.param.b64 [p], %rd3; call.uni (q), twice, (p); ld.param.b64 %rd4, [q]; }\n"
          "list: .branchtargets no, yes; brx.idx %rd2, list; no: trap; yes:\n"
          "setp.ne.s64 %p1, %rd4, 4; mov.b64 %rd5, {%rd4, %rd2}; @!%p1 st.u64 [%rd1], %rd5;");
  EXPECT_EQ(evaluate_plan(read_plan_program(whole), kSomeGpu, "").scratch_bytes, (1LL << 32) + 4);
  std::mt19937 random(2);
  for (int i = 0; i < 1000; ++i) {
    std::string text = whole;
    const std::size_t from = random() % text.size(), to = random() % text.size();
    text.replace(to, random() % 8, whole.substr(from, random() % 8));
    EXPECT_NO_THROW(rejection_of_plan(text)) << text;
  }
}

}  // namespace
}  // namespace autokernel
