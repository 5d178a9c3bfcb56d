// Grouped-query attention for capability 90. Single queries take a path that is built for memory
// bandwidth (decode.cuh), and everything else one that is built for the tensor cores (prefill.cuh).
#include <autokernel/kernel.cuh>

#include "decode.cuh"
#include "prefill.cuh"

// A map over [batch, token, head, dim] whose box is one swizzled panel wide.
__host__ __device__ inline ak::TensorMapConfig panel_map(ak::Tensor tensor,
                                                         const ak::Strides& strides, int batch,
                                                         int tokens, int heads, int box_tokens,
                                                         int box_heads) {
  return {
      .tensor = tensor,
      .element_bytes = 2,
      .rank = 4,
      .dims = {ak::kHeadDim, heads, tokens, batch},
      .stride_bytes = {strides.head * 2, strides.token * 2, strides.batch * 2},
      .box = {prefill::kPanelChannels, box_heads, box_tokens, 1},
      .swizzle_bytes = 128,
      .l2_promotion_bytes = 128,
  };
}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  if (problem.q_len == 1) {
    plan.launch<"attention_decode">({
        .grid = problem.batch * ak::kKvHeads * decode::kCluster,
        .block = decode::kThreads,
        .shared_bytes = decode::kSharedBytes,
        .cluster = decode::kCluster,
    });
    return;
  }

  plan.add_tensor_map(panel_map(ak::Tensor::q, problem.q_strides, problem.batch, problem.q_len,
                                ak::kQHeads, prefill::kTileTokens, ak::kGroup));
  plan.add_tensor_map(panel_map(ak::Tensor::k, problem.k_strides, problem.batch, problem.kv_len,
                                ak::kKvHeads, prefill::kBlockKeys, 1));
  plan.add_tensor_map(panel_map(ak::Tensor::v, problem.v_strides, problem.batch, problem.kv_len,
                                ak::kKvHeads, prefill::kBlockKeys, 1));
  plan.add_tensor_map(panel_map(ak::Tensor::out, problem.out_strides, problem.batch, problem.q_len,
                                ak::kQHeads, prefill::kWarpTokens, ak::kGroup));
  const int tiles = prefill::tile_count(problem);
  plan.launch<"attention_prefill">({
      .grid = tiles < gpu.multiprocessors ? tiles : gpu.multiprocessors,
      .block = prefill::kThreads,
      .shared_bytes = prefill::kSharedBytes,
  });
}

extern "C" __global__ void __launch_bounds__(decode::kThreads, 1)
    attention_decode(const __grid_constant__ ak::Call call) {
  extern __shared__ __align__(1024) unsigned char decode_shared[];
  decode::run(call, decode_shared);
}

extern "C" __global__ void __launch_bounds__(prefill::kThreads, 1)
    attention_prefill(const __grid_constant__ ak::Call call,
                      const __grid_constant__ ak::TensorMaps maps) {
  extern __shared__ __align__(1024) unsigned char prefill_shared[];
  prefill::run(call, maps, prefill_shared);
}
