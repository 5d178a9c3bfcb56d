#include <regex>

#include "autokernel/compile/confinement.hpp"
#include "autokernel/judge/judge.hpp"
#include "harness/target_cases.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;

/// By the name of each header of wrappers.
SourceTree listed_wrappers(const Machine& machine) {
  SourceTree listed;
  for (const auto& [path, text] : headers_for_prompt(load_target("rmsnorm"), machine)) {
    if (path.starts_with("autokernel/ptx/")) listed[fs::path(path).stem()] = text;
  }
  return listed;
}

TEST(PtxHeaders, AreListedForTheCardsThatCanRunThem) {
  using testing::ElementsAre;
  using testing::Key;
  EXPECT_THAT(listed_wrappers({.is_cpu = true, .capability = 80}), ElementsAre(Key("sm80")));
  EXPECT_THAT(listed_wrappers({.capability = 86}), ElementsAre(Key("sm80")));
  EXPECT_THAT(listed_wrappers({.capability = 90}),
              ElementsAre(Key("sm80"), Key("sm90"), Key("wgmma")));
  EXPECT_THAT(listed_wrappers({.capability = 120}), ElementsAre(Key("sm80"), Key("sm90")));
}

TEST(PtxHeaders, AreListedWholeByCommentAndSignature) {
  const SourceTree listed = listed_wrappers({.capability = 90});
  EXPECT_THAT(listed.at("sm80"), HasSubstr("groups.\ntemplate <int kPending>\n"
                                           "void cp_async_wait_group();\n/// "));
  const std::regex wrapper(R"(\n__device__ (?:inline )?(.*\())");
  for (const auto& [name, listing] : listed) {
    EXPECT_THAT(listing, testing::Not(testing::ContainsRegex("asm[ (]|https|#define"))) << name;
    const std::string& header = shipped_ptx_headers().at(name + ".cuh");
    for (std::sregex_iterator at(header.begin(), header.end(), wrapper), end; at != end; ++at) {
      EXPECT_THAT(listing, HasSubstr(at->str(1)));
    }
  }
}

// A run's copy is read back under the rules for a target's files.
TEST(PtxHeaders, HaveOnlyDirectivesThatATargetMay) {
  EXPECT_NO_THROW(check_directives(shipped_ptx_headers()));
}

// The shipped kernels use the plain wrappers, but few of the forms that macros write.
constexpr const char* kEveryForm = R"(
#include <autokernel/ptx/wgmma.cuh>

__host__ __device__ void plan(const ak::Problem&, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"forms">({.grid = 1, .block = 128});
}

__device__ void copy(const ak::TensorMap& map, auto at) {
  __shared__ __align__(128) char box[128];
  __shared__ ptx::Mbarrier barrier;
  ptx::tma_load(box, map, at, barrier);
  ptx::tma_load_evict_first(box, map, at, barrier);
  ptx::cp_async_bulk(box, &map, 128, barrier);
  ptx::cp_async_bulk_evict_first(box, &map, 128, barrier);
  ptx::tma_store(map, at, box);
#if __CUDA_ARCH__ == 900
  ptx::tma_load_multicast(box, map, at, barrier, 2);
#endif
}

template <int kWidth, int... kOthers>
__device__ void multiply() {
  float d[kWidth / 2] = {};
  ptx::wgmma_ss(d, 0, 0, false);
  ptx::wgmma_rs<true>(d, {1, 2, 3, 4}, 0, true);
  if constexpr (sizeof...(kOthers) != 0) multiply<kOthers...>();
}

extern "C" __global__ void forms(const __grid_constant__ ak::Call call,
                                 const __grid_constant__ ak::TensorMaps maps) {
  copy(maps.map[0], int1{});
  copy(maps.map[0], int2{});
  copy(maps.map[0], int3{});
  copy(maps.map[0], int4{});
#if __CUDA_ARCH__ == 900
  multiply<8, 16, 32, 64, 96, 128, 160, 192, 224, 256>();
#endif
}
)";

TEST(PtxHeaders, CompileInEveryForm) {
  for (const int capability : {90, 120}) {
    const Verdict verdict =
        compile_only(load_target("rmsnorm"), {{"kernel.cu", kEveryForm}}, capability);
    EXPECT_EQ(verdict.reason, "") << capability << '\n' << verdict.compiler_log;
  }
}

/// Timed calls are checked calls, and far fewer than a whole check makes.
Verdict run_scored_sizes(const Target& target, const SourceTree& kernel) {
  return time_repeatedly(target, kernel, naive_of(target.name), 1, kSeed,
                         {.device = {DeviceId::kCpu}});
}

// That kernel is right on a card, so it is the emulation that is on trial here.
TEST(PtxOnTheCpu, RunsTheTunedAttentionAndShowsAMissingWait) {
  const SourceTree files = edited(load_target("gqa-attn").files, R"("q_len": 16, "kv_len": 16})",
                                  R"("q_len": 35, "kv_len": 70})", "target.json");
  const Target target = parse_target(files, {{"q_heads", 2}, {"kv_heads", 1}, {"head_dim", 64}});
  const SourceTree kernel = embedded_tree("kernels/gqa-attn/sm80");
  const Verdict verdict = run_scored_sizes(target, kernel);
  EXPECT_EQ(to_string(verdict.outcome), "passed") << verdict.reason;
  const SourceTree hasty = edited(kernel, "<2 * kStages - 1>", "<2 * kStages>", "decode.cuh");
  EXPECT_EQ(to_string(run_scored_sizes(target, hasty).outcome), "incorrect");
}

// What no shipped kernel for the CPU device uses. A wrong result traps.
constexpr const char* kRareWrappers = R"(
#include <autokernel/ptx/sm80.cuh>

extern "C" __global__ void rare(const __grid_constant__ ak::Call call) {
  __shared__ __align__(16) uint16_t matrices[32][8];
  const int lane = threadIdx.x % 32;
  if (threadIdx.x >= 32) {
    for (int i = 0; i < 8; ++i) matrices[lane][i] = 8 * lane + i;
    return ptx::bar_arrive<64>(1);
  }
  ptx::bar_sync<64>(1);
  uint32_t plain[4], transposed[4];
  ptx::ldmatrix_x4(plain, ptx::shared_address(matrices[lane]));
  ptx::ldmatrix_x4_trans(transposed, ptx::shared_address(matrices[lane]));
  if (plain[1] % 65536 != 64 + 2 * lane || ptx::movmatrix_trans(plain[1]) != transposed[1]) __trap();
}
)";

TEST(PtxOnTheCpu, HasNamedBarriersAndTransposes) {
  SourceTree kernel = edited(naive_of("rmsnorm"), "  plan.launch<",
                             "  plan.launch<\"rare\">({.grid = 1, .block = 64});\n  plan.launch<");
  kernel["kernel.cu"] += kRareWrappers;
  const Verdict verdict = run_scored_sizes(load_target("rmsnorm"), kernel);
  EXPECT_EQ(to_string(verdict.outcome), "passed") << verdict.reason;
}

}  // namespace
}  // namespace autokernel
