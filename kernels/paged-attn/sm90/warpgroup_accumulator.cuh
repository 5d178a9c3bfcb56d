#pragma once

// A warp's 16 rows of a wgmma lie in its registers as those of an mma.sync do.

#include "accumulator.cuh"
#include "trusted_p.cuh"
#include "warpgroup_shared.cuh"

namespace warpgroups {

class WarpgroupAccumulator : public Accumulator<16, kBlockKeys> {
 public:
  using Accumulator::Accumulator;

  // Rows past the last repeat it, so that no other sequence's queries have any effect.
  __device__ void load_queries(const Panels<kTileRows>& q, int rows) {
    const int row = max(min(first_row_ + lane_ % 16, rows - 1), 0);
#pragma unroll
    for (int step = 0; step < kDepth; ++step) {
      ptx::ldmatrix_x4(queries_[step], q.address(row, 2 * step + lane_ / 16));
    }
  }

  __device__ void issue_scores(const Panels<kBlockKeys>& keys) {
#pragma unroll
    for (int step = 0; step < kDepth; ++step) {
      ptx::wgmma_rs</*kTransB=*/false, Element>(slabs_[0].scores, queries_[step],
                                                keys.descriptor(0, step), step > 0);
    }
    ptx::wgmma_commit_group();
  }

  template <int kFirstKey, int kEndKey>
  __device__ void issue_pv(const Panels<kBlockKeys>& values) {
#pragma unroll
    for (int key = kFirstKey; key < kEndKey; key += 16) {
      ptx::wgmma_rs</*kTransB=*/true, Element>(slabs_[0].o, slabs_[0].p[key / 16],
                                               values.descriptor(key, 0), key > 0 || has_o_);
    }
    ptx::wgmma_commit_group();
    has_o_ = true;
  }

  // For a tile's first block. The next P V overwrites O.
  __device__ void restart(const ak::Call& call, const Tile& tile, int first_key, ClearKeys clear) {
    Slab& slab = slabs_[0];
    cap_and_mask(call, tile, first_key, clear);
    float highest[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < kBlockKeys / 2; ++i) {
      highest[ptx::half_of(i)] = fmaxf(highest[ptx::half_of(i)], slab.scores[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      slab.max[half] =
          fmaxf(ptx::quad_max(highest[half]) * logit_scale(call) - kLeastLag, kNoLogit);
    }
    compute_trusted_p<Element>(slab.scores, logit_scale(call), slab.max, slab.p, slab.sum, [] {});
    has_o_ = false;
  }

  // As softmax, while the second half of P V still runs. `finish_pv` waits for that.
  template <typename Action>
  __device__ void softmax_on_trust(const ak::Call& call, const Tile& tile, int first_key,
                                   ClearKeys clear, Action finish_pv) {
    Slab& slab = slabs_[0];
    // Most blocks then take one branch, and not two.
    if (__builtin_expect(call.softcap != 0 || !clear.holds(first_key), 0))
      cap_and_mask(call, tile, first_key, clear);
    float sums[2];
    if (!compute_trusted_p<Element>(slab.scores, logit_scale(call), slab.max, slab.p, sums,
                                    finish_pv)) {
      return slab.compute_p(logit_scale(call));
    }
    slab.sum[0] += sums[0];
    slab.sum[1] += sums[1];
  }

  __device__ void write_out(const ak::Call& call, const Tile& tile,
                            Panels<kTileRows>& staging) const {
    const unsigned lane = fresh_lane();
    const float scales[2] = {finish(call, tile, 0, 0), finish(call, tile, 0, 1)};
#pragma unroll
    for (int step = 0; step < kDepth; ++step) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* pair = &slabs_[0].o[8 * step + 2 * i];
        pairs[i] = ptx::pack<Element>(pair[0] * scales[i % 2], pair[1] * scales[i % 2]);
      }
      ptx::stmatrix_x4(staging.address(first_row_ + lane % 16, 2 * step + lane / 16), pairs);
    }
    copy_out(call, tile, staging);
  }

  __device__ void pin_scores() {
    pin(slabs_[0].scores);
  }

  __device__ void pin_o() {
    pin(slabs_[0].o);
  }

 private:
  static constexpr int kDepth = ak::kHeadDim / 16;

  // By index: a loop over pointers into this object is not unrolled, and moves it to local memory.
  template <int kCount>
  __device__ static void pin(float (&values)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) ptx::pin(values[i]);
  }

  uint32_t queries_[kDepth][4];
  bool has_o_ = false;
};

}  // namespace warpgroups
