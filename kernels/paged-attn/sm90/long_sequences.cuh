#pragma once

// On Hopper, tall tiles can go to the warpgroup MMA.

#include "prefill.cuh"
#include "warpgroup_consumer.cuh"
#include "warpgroup_producer.cuh"

namespace long_sequences {

// Off until the harness has passed it on a card.
constexpr bool kWantsWarpgroups = false;  // knob: false true

constexpr bool kHasWarpgroups =
    kWantsWarpgroups && !ak::kFp16 && (ak::kHeadDim == 64 || ak::kHeadDim == 128);

__host__ __device__ inline bool uses_warpgroups(const ak::Problem& problem) {
  return kHasWarpgroups && problem.max_q_len * ak::kGroup > warpgroups::kTileRows / 2;
}

__host__ __device__ inline void divide(const ak::Problem& problem, const ak::Gpu& gpu,
                                       Division& division) {
  if (!uses_warpgroups(problem)) return prefill::divide(problem, gpu, division);
  prefill::divide_among(gpu.multiprocessors, warpgroups::kTileRows, problem, division);
}

__host__ __device__ inline void launch(const ak::Problem& problem, const ak::Gpu& gpu,
                                       const Division& division, ak::Plan& plan) {
  if (!uses_warpgroups(problem)) return prefill::launch(problem, gpu, division, plan);
  plan.launch<"warpgroup_tiles">(
      division.config(prefill::useful_blocks(gpu.multiprocessors, problem, division),
                      warpgroups::kThreads, sizeof(warpgroups::Shared)));
}

extern "C" __global__ void __launch_bounds__(warpgroups::kThreads, 1)
    warpgroup_tiles(const __grid_constant__ ak::Call call) {
  using namespace warpgroups;
  if constexpr (kHasWarpgroups) {
    extern __shared__ __align__(1024) uint8_t warpgroup_memory[];
    Shared& shared = *reinterpret_cast<Shared*>(warpgroup_memory);
    if (threadIdx.x == 0) shared.init_barriers();
    __syncthreads();
    follow_previous_launch(call);
    if (const int warp = ptx::warp_index(); warp < kProducerWarps) {
      ptx::setmaxnreg_dec<kProducerRegisters>();
      Producer(call, shared, warp).run();
    } else {
      ptx::setmaxnreg_inc<kConsumerRegisters>();
      Consumer(call, shared, warp - kProducerWarps).run();
    }
  }
}

}  // namespace long_sequences
