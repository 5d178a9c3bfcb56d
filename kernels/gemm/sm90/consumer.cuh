#pragma once

// The consumers: two warpgroups that compute, each on 64 rows of the tile.

#include "producer.cuh"

// The epilogue overlaps the next tile's main loop: a finished tile waits in registers as bf16, and
// one panel of it is stored every so many steps.
constexpr int kStepsPerPanel = 4;  // knob: 1 2 4 8 12

class Consumer {
 public:
  __device__ Consumer(const ak::TensorMaps& maps, Shared& shared, int warp)
      : maps_(maps), shared_(shared), warp_(warp) {}

  __device__ __forceinline__ void run(const ak::Call& call) {
    const int steps = ak::ceil_div(call.k, kPanelColumns);
    Tiles(call).for_each([&](Corner tile) {
      multiply(steps);
      hold(tile);
    });
    store_panels_due(0, kLastDueStep);
    ptx::cp_async_bulk_wait_group_read<0>();
  }

 private:
  static constexpr int kPanels = kTileColumns / kPanelColumns;
  static constexpr int kLastDueStep = kPanels * kStepsPerPanel;  // When the last panel is stored.

  // A step starts before the one before it is awaited, so the tensor cores always have work queued.
  __device__ __forceinline__ void multiply(int steps) {
    int earlier = start_step(false);
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      const int stage = start_step(true);
      ptx::wgmma_wait_group<1>();
      release_stage(earlier);
      earlier = stage;
      store_panels_due(step, step);
    }
    ptx::wgmma_wait_group<0>();
    ptx::pin(accumulator_);
    release_stage(earlier);
    store_panels_due(steps, kLastDueStep);  // Any that a short k left no step for.
  }

  __device__ int start_step(bool accumulate) {
    return shared_.pipeline.issue_mmas(state_, warp_ / 4, accumulator_, accumulate);
  }

  __device__ void release_stage(int stage) {
    const int lane = threadIdx.x % 32;
    if (lane < kCluster) {
      ptx::mbarrier_arrive_cluster(ptx::mapa(&shared_.pipeline.stage_empty[stage], lane));
    }
  }

  // Rounds the finished accumulator to bf16, which frees its registers for the next tile.
  __device__ __forceinline__ void hold(Corner tile) {
#pragma unroll
    for (int i = 0; i < kTileColumns / 4; ++i) {
      held_[i] = ptx::cvt_bf16x2(accumulator_[2 * i], accumulator_[2 * i + 1]);
    }
    held_corner_ = {tile.column, tile.row + 16 * warp_};
    holding_ = true;
  }

  // Stores those panels of the held tile that are due from one step to another, both included.
  __device__ __forceinline__ void store_panels_due(int first_step, int last_step) {
    if (!holding_ || first_step > kLastDueStep) return;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const int due = (panel + 1) * kStepsPerPanel;
      if (first_step <= due && due <= last_step) store_panel(panel);
    }
  }

  // Each warp stores its own 16 rows, a panel at a time through two buffers, so none waits for
  // another.
  __device__ __forceinline__ void store_panel(int panel) {
    const int lane = threadIdx.x % 32;
    Panel<16>& staging = shared_.out[warp_][panel % 2];
    ptx::cp_async_bulk_wait_group_read<1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kPanelColumns / 16; ++i) {
      const int first = 16 * panel + 4 * i;
      const uint32_t pairs[] = {held_[first], held_[first + 1], held_[first + 2], held_[first + 3]};
      const int chunk = (2 * i + lane / 16) ^ lane % 8;
      ptx::stmatrix_x4(ptx::shared_address(staging[lane % 16]) + 16 * chunk, pairs);
    }
    ptx::fence_proxy_async();
    __syncwarp();
    if (ptx::elect_sync()) {
      ptx::tma_store(maps_.map[kMapC],
                     int2{held_corner_.column + panel * kPanelColumns, held_corner_.row}, staging);
      ptx::cp_async_bulk_commit_group();
    }
  }

  const ak::TensorMaps& maps_;
  Shared& shared_;
  const int warp_;
  PipelineState state_;
  float accumulator_[kTileColumns / 2];
  // This warp's rows of the last finished tile, as bf16 pairs, and where in c they belong.
  uint32_t held_[kTileColumns / 4];
  Corner held_corner_ = {};
  bool holding_ = false;
};
