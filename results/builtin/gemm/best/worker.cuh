#pragma once

// The two warpgroups that compute, each on 64 rows of the tile.

#include "loader.cuh"
#include "wgmma.cuh"

template <int kTileColumns>
class Worker {
 public:
  __device__ Worker(const ak::TensorMaps& maps, Shared<kTileColumns>& shared, int warp)
      : maps_(maps), shared_(shared), warp_(warp) {}

  __device__ void run(const ak::Call& call) {
    const int steps = ak::ceil_div(call.k, kPanelColumns);
    Tiles<kTileColumns>(call).for_each([&](Corner tile) {
      multiply(steps);
      store(tile);
    });
    wait_for_stores<0>();
  }

 private:
  // A step starts before the one before it is awaited, so the tensor cores always have work queued.
  __device__ void multiply(int steps) {
    int earlier = start_step(false);
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      const int slot = start_step(true);
      wait_for_products<1>();
      free_slot(earlier);
      earlier = slot;
    }
    wait_for_products<0>();
    pin(sums_);
    free_slot(earlier);
  }

  __device__ int start_step(bool accumulate) {
    const auto [slot, parity] = ring_.advance();
    const auto& [a, b] = shared_.slots[slot];
    shared_.slot_full[slot].wait(parity);
    begin_products();
#pragma unroll
    for (int i = 0; i < kPanelColumns / 16; ++i) {
      wgmma(sums_, describe_rows(a[warp_ / 4 * 64], 32 * i), describe_rows(b, 32 * i),
            accumulate || i > 0);
    }
    commit_products();
    return slot;
  }

  __device__ void free_slot(int slot) {
    const int lane = threadIdx.x % 32;
    if (lane < kCluster) shared_.slot_free[slot].arrive_in_block(lane);
  }

  // Each warp stores its own 16 rows, a panel at a time through two buffers, so none waits for
  // another.
  __device__ void store(Corner tile) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int panel = 0; panel < kTileColumns / kPanelColumns; ++panel) {
      Panel<16>& staging = shared_.out[warp_][panel % 2];
      wait_for_stores<1>();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kPanelColumns / 16; ++i) {
        const int first = 32 * panel + 8 * i;
        const uint32_t pairs[] = {pack(first), pack(first + 2), pack(first + 4), pack(first + 6)};
        const int chunk = (2 * i + lane / 16) ^ lane % 8;
        store_matrices(shared_address(staging[lane % 16]) + 16 * chunk, pairs);
      }
      fence_before_copy();
      __syncwarp();
      if (is_elected()) {
        store_box(maps_.map[kMapC], {tile.column + panel * kPanelColumns, tile.row + 16 * warp_},
                  staging);
      }
    }
  }

  __device__ uint32_t pack(int first) const {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(sums_[first + 1]), "f"(sums_[first]));
    return pair;
  }

  const ak::TensorMaps& maps_;
  Shared<kTileColumns>& shared_;
  const int warp_;
  typename Shared<kTileColumns>::Position ring_;
  float sums_[kTileColumns / 2];
};
