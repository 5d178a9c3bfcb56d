#pragma once

// What paged attention adds to WarpRows: soft-capping, a mask with two edges, and two ways out.

#include "partial.cuh"

// The blocks of keys that a warp's rows see whole, by their first key.
struct ClearKeys {
  ClearKeys() = default;
  __device__ ClearKeys(const ak::Call& call, const Tile& tile, int first_row, int rows, int keys)
      : first(uniform(tile.first_key(call, first_row + rows - 1))),
        last(uniform(tile.end_key(call, first_row) - keys)) {}

  __device__ bool holds(int first_key) const { return first_key >= first && first_key <= last; }

  int first;
  int last;
};

template <int kRows, int kKeys>
class Accumulator : public WarpRows<Element, kRows, kKeys> {
 protected:
  using Base = WarpRows<Element, kRows, kKeys>;
  using Base::first_row_;
  using Base::kSlabs;
  using Base::lane_;
  using Base::row_of;
  using Base::slabs_;

 public:
  __device__ explicit Accumulator(int first_row) : Base(first_row) {}

  // Turns the scores of the keys from `first_key` on into P.
  __device__ void softmax(const ak::Call& call, const Tile& tile, int first_key, ClearKeys clear) {
    cap_and_mask(call, tile, first_key, clear);
    this->compute_p(logit_scale(call));
  }

  __device__ void store(Partial* partials, int rows) const {
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto& slab = slabs_[s];
        const int row = row_of(s, half);
        const float sum = ptx::quad_sum(slab.sum[half]);
        if (row >= rows) continue;
        auto* const pairs = reinterpret_cast<float2*>(partials[row].o) + lane_ % 4;
#pragma unroll
        for (int i = 0; i < ak::kHeadDim / 2; i += 4) {
          pairs[i] = {slab.o[i + 2 * half], slab.o[i + 2 * half + 1]};
        }
        if (lane_ % 4 == 0) partials[row].max_and_sum = {slab.max[half], sum};
      }
    }
  }

  // Goes through the warp's own rows of `staging`, so that global memory gets 16 bytes a lane.
  template <typename Staging>
  __device__ void write_out(const ak::Call& call, const Tile& tile, Staging& staging) const {
    __syncwarp();
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto& o = slabs_[s].o;
        const float scale = finish(call, tile, s, half);
#pragma unroll
        for (int i = 2 * half; i < ak::kHeadDim / 2; i += 4) {
          reinterpret_cast<uint32_t*>(
              &staging.chunks[staging.place(row_of(s, half), i / 4)])[lane_ % 4] =
              ptx::pack<Element>(o[i] * scale, o[i + 1] * scale);
        }
      }
    }
    copy_out(call, tile, staging);
  }

 protected:
  // Through a shuffle, or the addresses that follow from it would stay in registers for good.
  __device__ unsigned fresh_lane() const {
    return __shfl_sync(~0U, lane_, lane_);
  }

  __device__ float finish(const ak::Call& call, const Tile& tile, int slab, int half) const {
    const int row = row_of(slab, half);
    return finish_row(call, tile.rows.token(row), tile.rows.head(tile.kv_head, row),
                      slabs_[slab].max[half], ptx::quad_sum(slabs_[slab].sum[half]),
                      lane_ % 4 == 0 && row < tile.rows.count);
  }

  template <typename Staging>
  __device__ void copy_out(const ak::Call& call, Tile tile, const Staging& staging) const {
    const unsigned lane = fresh_lane();
    const int first_row = uniform(first_row_);
    __syncwarp();
#pragma unroll 8
    for (int first = 0; first < kRows * kDataChunks; first += 32) {
      const int row = first_row + (first + lane) / kDataChunks;
      const unsigned chunk = (first + lane) % kDataChunks;
      const uint4 channels = staging.chunks[staging.place(row, chunk)];
      Element* const to = out_row(call, tile.rows.token(row), tile.rows.head(tile.kv_head, row));
      if (row < tile.rows.count) reinterpret_cast<uint4*>(to)[chunk] = channels;
    }
  }

  __device__ void cap_and_mask(const ak::Call& call, const Tile& tile, int first_key,
                               ClearKeys clear) {
    if (call.softcap > 0) cap(2 * kLog2E * __fdividef(call.scale, call.softcap));
    if (!clear.holds(first_key)) mask(call, tile, first_key);
  }

  __device__ static float logit_scale(const ak::Call& call) {
    return (call.softcap > 0 ? call.softcap : call.scale) * kLog2E;
  }

 private:
  // tanh through 2^x. tanh.approx is off by 0.05%, which at a cap of 50 is 2.5% of P.
  __device__ void cap(float to_exponent) {
#pragma unroll
    for (int i = 0; i < kSlabs * kKeys / 2; ++i) {
      float& score = slabs_[i / (kKeys / 2)].scores[i % (kKeys / 2)];
      score = 1 - 2 * ptx::rcp(1 + ptx::ex2(score * to_exponent));
    }
  }

  __device__ void mask(const ak::Call& call, const Tile& tile, int first_key) {
    const int own_key = first_key + lane_ % 4 * 2;
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int first = tile.first_key(call, row_of(s, half)) - own_key;
        const int end = tile.end_key(call, row_of(s, half)) - own_key;
#pragma unroll
        for (int i = 0; i < kKeys / 2; ++i) {
          const bool is_hidden = ptx::column_of(i) < first || ptx::column_of(i) >= end;
          if (ptx::half_of(i) == half && is_hidden) slabs_[s].scores[i] = -INFINITY;
        }
      }
    }
  }
};
