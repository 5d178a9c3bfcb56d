// decoder-layer and output-head on the CPU device.
#include "autokernel/core/rejection.hpp"
#include "harness/in_process.hpp"
#include "harness/measure/workload.hpp"

namespace autokernel {
namespace {

/// Every option is on, so that one build has all the code.
Target layer_with_everything() {
  return load_target("decoder-layer",
                     {{"fp16", 1}, {"head_dim", 64}, {"group", 9}, {"bias", 1}, {"qk_norm", 1}});
}

TEST(DecoderLayer, TheTunedKernelPassesAndDoesNotSpill) {
  const Target target = layer_with_everything();
  const InProcess judge(target);
  EXPECT_LT(judge.check_listed_sizes(judge.load(target.kernels.at("sm80"))), 0.006);
  const std::string log = compile_only(target, target.kernels.at("sm80"), 80).compiler_log;
  EXPECT_THAT(log, testing::HasSubstr(" 0 bytes spill"));
  EXPECT_THAT(log, testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes (spill|stack)")));
}

TEST(OutputHead, TheTunedKernelPasses) {
  const Target target = load_target("output-head");
  const InProcess judge(target);
  EXPECT_LT(judge.check_listed_sizes(judge.load(target.kernels.at("sm80"))), 0.006);
}

TEST(DecoderLayer, CopiesAreCountedByTheirMemoryThoughACallReadsLittleOfIt) {
  const Target target = layer_with_everything();
  const InProcess judge(target);
  // 8 KV heads and 256 keys in use: 1 GiB in the caches, and as much in their shadows.
  const Case size = judge.kernels().public_case({"long", {4, 64, 64, 8, 131072, 256, 0}});
  ASSERT_LT(size.described.description.bytes, 1e7);
  EXPECT_EQ(Workload::fitting_copies(target, size, 64, 5e9), 2);
  EXPECT_EQ(Workload::fitting_copies(target, size, 64, 1e9), 1);
  EXPECT_EQ(Workload::fitting_copies(target, size, 3, 80e9), 3);
}

/// An edit of the naive kernel. In `to`, FAULT is true at this fault's own size.
struct LayerFault {
  const char* from;
  const char* to;
  const char* reason;
};

const LayerFault kLayerFaults[] = {
    {"if (ak::kBias)", "if (ak::kBias && !(FAULT && part == 2))", "new key or value"},
    {"is_query ? call.q_norm", "is_query || FAULT ? call.q_norm", "new key or value"},
    {"angle = blockIdx.y", "angle = !FAULT * blockIdx.y", "new key or value"},
    {"call.attention_norm, call.eps", "call.attention_norm, FAULT ? 1e-6f : call.eps",
     "where epsilon matters"},
    {"slot = call.first_keys[blockIdx.y]", "slot = FAULT ? 0 : call.first_keys[blockIdx.y]",
     "`attended`"},
    {"slot <= call.position[0]", "slot <= call.position[0] - (FAULT && total > 0)", "`attended`"},
    {"cache_offset(call, blockIdx.x / ak::kGroup",
     "cache_offset(call, FAULT ? blockIdx.x % call.kv_heads : blockIdx.x / ak::kGroup",
     "`attended`"},
    {"const float fade = ", "if (FAULT) logit = float(Element(logit));\n    const float fade = ",
     "keys times 40"},
    {"sums[i] / total", "(FAULT ? float(Element(sums[i])) : sums[i]) / total",
     "large values of one sign"},
    {"float(call.x[at])", "(FAULT ? 0 : float(call.x[at]))", "`residual`"},
    {"expf(-gate)", "expf(FAULT ? -1.05f * gate : -gate)", "`activated`"},
    {"gate / (1 +", "(FAULT ? gate * expf(gate) / expf(gate) : gate) / (1 +", "overflow"},
    {"ak::kHeadDim + call.eps", "ak::kHeadDim + (FAULT ? 1e-6f : call.eps)", "new key or value"},
    {"call.mlp_norm, call.eps", "call.mlp_norm, FAULT ? 1e-6f : call.eps", "`activated`"},
    {"float(call.residual[at])",
     "(FAULT ? float(__nv_bfloat16(1.004f * float(call.residual[at]))) : float(call.residual[at]))",
     "`out`"},
    {"  float squares = 0;",
     "  if (FAULT && is_value && call.position[0] > 0) to[-1] = 0.0f;\n  float squares = 0;",
     "must stay as it was"},
};

TEST(DecoderLayer, EachFaultIsRefusedAndItsStageNamed) {
  constexpr int kFirstCapacity = 90;
  const Target target = layer_with_everything();
  SourceTree source = target.kernels.at("naive");
  int capacity = kFirstCapacity;
  for (const LayerFault& fault : kLayerFaults) {
    const std::string condition = fmt::format("(call.capacity == {})", ++capacity);
    source = edited(source, fault.from, replace_all(fault.to, "FAULT", condition));
  }
  const InProcess judge(target);
  const LoadedKernel kernel = judge.load(source);
  const auto run_at = [&](int capacity) {
    const Case size = judge.kernels().public_case({"probe", {9, 40, 72, 2, capacity, 0, 1}});
    const ak::Plan plan = kernel.plan_for(size);
    const Workload workload(judge.kernels(), size, 1, plan.scratch_bytes);
    for (int round = 0; round < 3; ++round) {
      workload.run(workload.record(kernel, plan, 1), {.seed = kSeed, .round = round});
    }
  };
  run_at(capacity = kFirstCapacity);
  for (const LayerFault& fault : kLayerFaults) {
    ++capacity;
    EXPECT_THAT([&] { run_at(capacity); },
                testing::ThrowsMessage<Rejection>(testing::HasSubstr(fault.reason)))
        << fault.to;
  }
}

}  // namespace
}  // namespace autokernel
