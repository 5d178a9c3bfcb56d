#pragma once

// How a decoding warp streams its own keys through shared memory, with no barrier on the way. It
// has room for one step: the next K is asked for once the scores are done, and the next V after P
// V.

#include "accumulator.cuh"

namespace decode {

constexpr int kRows = 16;

// Some of a tile's keys, of which a warp takes the step at `begin` and then one in every stride.
struct Run {
  Tile tile;
  int begin;
  int end;
};

template <int kStepKeys>
class KeyStream {
 public:
  struct Stage {
    Matrix<kStepKeys> keys;
    Matrix<kStepKeys> values;
  };

  __device__ KeyStream(const ak::Call& call, Stage& stage, int stride)
      : call_(call), stage_(stage), stride_(stride) {}

  // All of the block's threads call it. It returns once the queries are in `q`.
  __device__ void start(const Run& run, Matrix<kRows>& q) {
    const KeyPlace place = look_up(run);
    run.tile.copy_queries(call_, q);
    ptx::cp_async_commit_group();
    copy(run, place, false);
    copy(run, place, true);
    ptx::cp_async_wait_group<2>();
    __syncthreads();
  }

  // Leaves the first step of `next` under way. Copies from before the call have landed by then.
  __device__ void attend(const Run& run, const Run& next, const Matrix<kRows>& q,
                         Accumulator<kRows, kStepKeys>& accumulator) {
    const ClearKeys clear(call_, run.tile, 0, run.tile.rows.count, kStepKeys);
    int key = run.begin;
#pragma unroll 1
    do {
      const bool has_keys = key < run.end;
      const Run refill = key + stride_ < run.end ? Run{run.tile, key + stride_, run.end} : next;
      const KeyPlace place = look_up(refill);
      wait_for_all_but_one();
      if (has_keys) accumulator.compute_scores(q, stage_.keys);
      __syncwarp();
      copy(refill, place, false);
      if (has_keys) accumulator.softmax(call_, run.tile, key, clear);
      wait_for_all_but_one();
      if (has_keys) accumulator.add_pv(stage_.values);
      __syncwarp();
      copy(refill, place, true);
      key += stride_;
    } while (key < run.end);
    if (key == run.begin + stride_ && next.tile.rows.count > 0) wait_for_all_but_one();
  }

 private:
  // A lane finds one key of the run's first step. Past the last it finds that one, which the mask
  // hides.
  __device__ KeyPlace look_up(const Run& run) const {
    if (run.begin >= run.end) return {};
    return run.tile.look_up(
        call_, min(run.begin + static_cast<int>(threadIdx.x % kStepKeys), run.end - 1));
  }

  __device__ void copy(const Run& run, KeyPlace place, bool is_value) {
    if (run.begin < run.end) {
      const auto address = reinterpret_cast<uint64_t>(run.tile.cache_row(call_, is_value, place));
      gather_rows<32>(is_value ? stage_.values : stage_.keys, [&](int row) {
        return reinterpret_cast<const Element*>(__shfl_sync(~0U, address, row));
      });
    }
    ptx::cp_async_commit_group();
  }

  __device__ static void wait_for_all_but_one() {
    ptx::cp_async_wait_group<1>();
    __syncwarp();
  }

  const ak::Call& call_;
  Stage& stage_;
  const int stride_;
};

}  // namespace decode
