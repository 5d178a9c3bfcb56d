// Grouped-query attention for capability 90. A single query streams the cache (decode.cuh);
// anything longer runs on warpgroup products (prefill.cuh).
#include <autokernel/kernel.cuh>

#include "decode.cuh"
#include "prefill.cuh"

__host__ __device__ inline void add_cache_map(ak::Plan& plan, const ak::Problem& problem,
                                              ak::Tensor tensor, const ak::Strides& strides) {
  // The map ends at the last key, so that anything beyond reads as zeros.
  plan.add_tensor_map({
      .tensor = tensor,
      .element_bytes = 2,
      .rank = 4,
      .dims = {ak::kHeadDim, problem.kv_len, ak::kKvHeads, problem.batch},
      .stride_bytes = {strides.token * 2, strides.head * 2, strides.batch * 2},
      .box = {prefill::kPanelChannels, prefill::kBlockKeys, 1, 1},
      .swizzle_bytes = 128,
      .l2_promotion_bytes = 128,
  });
}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  const long long streams = static_cast<long long>(problem.batch) * ak::kKvHeads;
  if (problem.q_len == 1) {
    plan.launch<"attend_decode">({
        .grid = streams * decode::kSplits,
        .block = decode::kThreads,
        .shared_bytes = decode::kSharedBytes,
        .cluster = decode::kSplits,
    });
    return;
  }

  add_cache_map(plan, problem, ak::Tensor::k, problem.k_strides);
  add_cache_map(plan, problem, ak::Tensor::v, problem.v_strides);
  const long long tiles = streams * ak::ceil_div(problem.q_len, prefill::kTileTokens);
  const long long blocks = tiles < gpu.multiprocessors ? tiles : gpu.multiprocessors;
  plan.launch<"attend_prefill">({
      .grid = blocks,
      .block = prefill::kThreads,
      .shared_bytes = prefill::kSharedBytes,
  });
}

extern "C" __global__ void __launch_bounds__(decode::kThreads, 1)
    attend_decode(const __grid_constant__ ak::Call call) {
  extern __shared__ __align__(128) unsigned char dynamic_shared[];
  decode::run(call, *reinterpret_cast<decode::Shared*>(dynamic_shared));
}

extern "C" __global__ void __launch_bounds__(prefill::kThreads, 1)
    attend_prefill(const __grid_constant__ ak::Call call,
                   const __grid_constant__ ak::TensorMaps maps) {
  extern __shared__ __align__(128) unsigned char dynamic_shared[];
  prefill::run(call, maps, (shared_address(dynamic_shared) + 1023) & ~1023U);
}
