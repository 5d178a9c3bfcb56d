// How the harness covers a target's domain, on the CPU device.
#include <random>

#include "autokernel/judge/build.hpp"
#include "harness/measure/domain/survey.hpp"
#include "harness/measure/failing_case.hpp"
#include "harness/target_cases.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;

constexpr DeviceId kHost{DeviceId::kCpu};

/// rmsnorm's naive kernel, which leaves out its first row under this condition.
SourceTree wrong_if(const std::string& condition) {
  return edited(naive_of("rmsnorm"), "row >= call.rows",
                fmt::format("row >= call.rows || (row == 0 && ({}))", condition));
}

TEST(Domain, IsSearchedForAKernelsOwnConditions) {
  const auto judge = make_judge(load_target("rmsnorm"), {.device = kHost});
  for (const char* condition :
       {"call.rows == 777 && call.width == 136", "call.rows % 97 == 41 && call.width / 8 % 13 == 5",
        "call.rows * call.width > 90000 && call.rows * call.width < 90400",
        "call.width == 2872 && fabsf(__bfloat162float(call.weight[0])) > 1e9f"}) {
    EXPECT_EQ(judge->check(wrong_if(condition), kSeed).outcome, Outcome::incorrect) << condition;
  }
}

TEST(Domain, ShowsOneLastRowThatIsWrongOnHugeValuesAlone) {
  const SourceTree kernel =
      edited(naive_of("rmsnorm"), "sum * scale * weight",
             "sum * scale * (call.rows == 257 && row == 256 ? fminf(weight, 1e4f) : weight)");
  EXPECT_THAT(make_judge(load_target("rmsnorm"), {.device = kHost})->check(kernel, kSeed).reason,
              HasSubstr("Only the last rows are wrong"));
}

TEST(Domain, RefusesARareTailFaultEveryTime) {
  expect_a_rare_tail_fault_to_be_refused_every_time(kHost);
}

TEST(Domain, IsCheckedBeforeAKeepButNotForALoser) {
  const auto judge = make_judge(load_target("rmsnorm"), {.device = kHost});
  const SourceTree wrong = wrong_if("call.rows == 333 && call.width == 24");
  const auto slowed = [](const SourceTree& kernel) {
    return edited(
        kernel, "  float squares = 0;",
        "  float squares = 0;\n  for (int i = 0; i < 300 && call.width > 800; ++i) __syncwarp();");
  };
  EXPECT_EQ(judge->compare(slowed(wrong), naive_of("rmsnorm"), kSeed, {}).outcome,
            Outcome::not_faster);
  const Verdict winner = judge->compare(wrong, slowed(naive_of("rmsnorm")), kSeed, {});
  EXPECT_EQ(winner.outcome, Outcome::incorrect);
  EXPECT_TRUE(winner.runs.empty());
  EXPECT_THAT(nlohmann::json(winner).dump(), testing::Not(HasSubstr("\"rows\"")));
  EXPECT_THAT(winner.reason, testing::Not(HasSubstr("333")));
  EXPECT_THAT(winner.failing_case, HasSubstr(R"("size":{"rows":333,"width":24})"));

  judge->always_check({"damaged", winner.failing_case});
  EXPECT_THAT(judge->compare(slowed(wrong), naive_of("rmsnorm"), kSeed, {}).reason,
              HasSubstr("where an earlier kernel failed"));
}

// With a square root of the weights, a negative one gives NaN in the kernel and in the reference.
TEST(Domain, HoldsNoValueAgainstAKernelThatTheReferenceCannotJudge) {
  SourceTree files = load_target("rmsnorm").files;
  files = edited(files, "(ak::random_normals(~trial.seed, i).x)",
                 "(fabsf(ak::random_normals(~trial.seed, i).x))", "target.cu");
  files = edited(files, "__bfloat162float(trial.weight[column])",
                 "sqrtf(__bfloat162float(trial.weight[column]))", "target.cu");
  const SourceTree kernel = edited(naive_of("rmsnorm"), "__bfloat162float(call.weight[column])",
                                   "sqrtf(__bfloat162float(call.weight[column]))");
  const Verdict verdict =
      make_judge(parse_target(files, {}), {.device = kHost})->check(kernel, kSeed);
  EXPECT_EQ(verdict.outcome, Outcome::passed) << verdict.reason;
}

TEST(Domain, OfAStoredTargetFollowsFromItsOwnSizes) {
  const fs::path stored = source_folder() / "tests/fixtures/format-1-gqa-attn";
  const auto judge =
      make_judge(load_target(stored, {{"q_heads", 8}, {"head_dim", 64}}), {.device = kHost});
  const Verdict sound = judge->check(naive(), kSeed);
  EXPECT_EQ(sound.outcome, Outcome::passed) << sound.reason;
  EXPECT_THAT(judge->check(KernelCase("domain/finite_mask").kernel(), kSeed).reason,
              HasSubstr(" times "));
}

TEST(Domain, HasSizesThatFitASmallCacheAndPassThirtyTwoBits) {
  const Target target = load_target("gqa-attn");
  const auto device = open_cpu();
  const TargetKernels kernels(*device, target,
                              build_target(target, device->machine(), {}).runnable());
  const LoadedKernel kernel(kernels, build_kernel(target, naive(), device->machine(), {}).binaries);
  const std::vector<DrawnCase> drawn =
      survey_sizes(SizeSpace(kernels, kSeed), kernel, KernelComparisons(kernel.ptx()),
                   Effort::on({.memory_bytes = 24LL << 30}, target), kSeed);
  const auto count = [&](auto has) {
    return std::ranges::count_if(drawn, [&](const DrawnCase& next) { return has(next.size); });
  };
  EXPECT_GE(drawn.size(), 200);
  // The L2 of an RTX 3060.
  EXPECT_GE(count([](const Case& size) {
              return size.described.description.bytes < 3e6 &&
                     size.described.description.bytes > 5e5;
            }),
            6);
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    EXPECT_GE(count([i](const Case& size) {
                return size.described.description.tensors[i].bytes > 4.4e9;
              }),
              1)
        << target.tensors[i].name;
  }
  EXPECT_EQ(count([](const Case& size) { return size.fields.values[1] > size.fields.values[2]; }),
            0);
}

/// The text with a few characters dropped or replaced by others of its own.
std::string damaged(std::string text, std::mt19937& random) {
  for (int i = 0; i < 3; ++i) {
    const std::size_t at = random() % text.size();
    text.replace(at, random() % 4, random() % 2, text[random() % text.size()]);
  }
  return text;
}

TEST(Comparisons, FollowThePtxAndSurviveAnyText) {
  const std::string ptx = R"(.visible .entry k(.param .align 8 .b8 k_param_0[8])
{
  mov.b64 %rd1, k_param_0;
  ld.param.v2.u32 {%r1, %r2}, [%rd1];
  mul.hi.s32 %r3, %r1, 1431655766;  // A third.
  setp.eq.s32 %p1, %r3, 7;
  mov.u32 %r4, 100;
  @!%p1 bra $L1;
  add.s32 %r4, %r2, -50;
$L1:
  setp.gt.s32 %p2, %r4, %r2;
  setp.gt.f32 %p3, %f1, 0f461C4000;
})";
  const auto gaps = [](const std::string& text, std::array<int, 2> argument) {
    std::vector<Comparison> found;
    KernelComparisons(text).evaluate("k", {}, bytes_of(argument), found);
    std::vector<std::int64_t> result(found.size());
    std::ranges::transform(found, result.begin(), &Comparison::gap);
    return result;
  };
  EXPECT_THAT(gaps(ptx, {22, 9}), testing::ElementsAre(0, -50));
  EXPECT_THAT(gaps(ptx, {30, 9}), testing::ElementsAre(3, 91));
  EXPECT_THAT(KernelComparisons(ptx).floats(), testing::ElementsAre(1e4F));
  std::mt19937 random(kSeed);
  for (int i = 0; i < 2000; ++i) EXPECT_LE(gaps(damaged(ptx, random), {22, 9}).size(), 4);
}

TEST(FailingCases, SurviveBeingStoredAndAreNeverTrusted) {
  const Target target = load_target("rmsnorm");
  const std::string line =
      write_failing_case({.fields = {{3, 24}}, .multiprocessors = 7},
                         {.seed = ~0ULL,
                          .round = 1,
                          .cached_inputs = {0, 2},
                          .twist = Twist{5, {ak::TwistKind::scale, 0.25, 8, 2}}},
                         target);
  const FailingCase read = read_failing_case(line, target).value();
  EXPECT_EQ(write_failing_case(read.size, read.trial, target), line);
  std::mt19937 random(kSeed);
  for (int i = 0; i < 2000; ++i) {
    const std::optional<FailingCase> other = read_failing_case(damaged(line, random), target);
    if (other)
      EXPECT_TRUE(other->size.fields.values[0] > 0 && other->size.fields.values[1] % 8 == 0);
  }
}

}  // namespace
}  // namespace autokernel
