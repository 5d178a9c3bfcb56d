#pragma once

// Merges the parts of split tiles, and clears the padding tokens. Each part brings blocks that take
// a share of its tile's rows, so a tile with many parts has many blocks.

#include "division.cuh"

namespace combine {

constexpr int kLoads = 8;  // knob: 4 8 16
// Blocks for each part of a prefill tile.
constexpr int kSlices = 4;  // knob: 2 4 8
// Whether the next call's blocks may start beside the attention, or only beside the merge.
constexpr int kInvitesNextCall = 1;  // knob: 0 1

// A crew has one thread for each Share of a row.
constexpr int kCrews = 8;
constexpr int kThreads = kCrews * kShares;

// Rows of blocks: decode's first, then prefill's slices.
__host__ __device__ inline void launch(const Division& division, ak::Plan& plan) {
  const int teams = larger(division.decode_teams, division.prefill_teams);
  const int slices = (division.decode_teams > 0) + (division.prefill_slots > 0 ? kSlices : 0);
  plan.launch<"combine_parts">(
      division.config({teams * ak::kKvHeads, larger(slices, 1)}, kThreads, 0));
}

// Decode's first parts bring none.
__device__ inline void merge_rows(const ak::Call& call, const Slots& slots, int slot, int slice,
                                  int slices, int idle_parts) {
  __shared__ Partial of_crews[kCrews];
  const Split split = slots.splits[slot];
  const int first_row = (split.part - idle_parts) * slices + slice;
  if (split.part < idle_parts || first_row >= split.rows.count) return;
  const int row_step = (split.parts - idle_parts) * slices;
  const int kv_head = blockIdx.x % ak::kKvHeads;
  const int crew = threadIdx.x / kShares;

  const auto merge = [&](int row, int first_part, int part_step) {
    Share share{static_cast<int>(threadIdx.x % kShares)};
    for (int first = first_part; first < split.parts; first += kLoads * part_step) {
      share.add<kLoads>(
          ak::ceil_div(split.parts - first, part_step), [&](int i) -> auto& {
            const int part = first + i * part_step;
            return slots.rows_of(part == 0 ? split.first_slot : slot - split.part + part,
                                 kv_head)[row];
          });
    }
    return share;
  };
  const auto write = [&](const Share& share, int row) {
    share.write_out(call, split.rows.token(row), split.rows.head(kv_head, row));
  };

  // The crews divide the rows, or if there is only one, its many parts.
  if (split.parts <= kLoads || first_row + row_step < split.rows.count) {
    for (int row = first_row + crew * row_step; row < split.rows.count; row += kCrews * row_step) {
      write(merge(row, 0, 1), row);
    }
    return;
  }
  merge(first_row, crew, kCrews).store(of_crews[crew]);
  __syncthreads();
  if (crew == 0) {
    Share share{static_cast<int>(threadIdx.x)};
    share.add<kCrews>(
        kCrews, [&](int i) -> auto& { return of_crews[i]; });
    write(share, first_row);
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(kThreads, 768 / kThreads)
    combine_parts(const __grid_constant__ ak::Call call) {
  const Division division = Division::of(call);
  const int team = blockIdx.x / ak::kKvHeads;
  const int slice = blockIdx.y - (division.decode_teams > 0);
  if (kInvitesNextCall) ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  if (!kInvitesNextCall) ptx::griddepcontrol_launch_dependents();
  const int used_tokens = call.q_starts[call.batch];
  if (slice < 0) {
    if (team < division.decode_teams) merge_rows(call, division.for_decode(call), team, 0, 1, 1);
  } else {
    const int slots = Division::used_prefill_slots(call);
    for (int slot = team; slot < slots; slot += gridDim.x / ak::kKvHeads) {
      merge_rows(call, division.for_prefill(call), slot, slice, kSlices, 0);
    }
  }
  clear_padding(call, used_tokens);
  if (blockIdx.x + blockIdx.y + threadIdx.x == 0) *call.counters = 0;
}

}  // namespace combine
