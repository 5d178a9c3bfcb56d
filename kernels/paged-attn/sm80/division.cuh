#pragma once

// How the plan divides the card, and the scratch through which split tiles reach `combine`.
//
// A team is one block for each KV head. Its blocks do the same work at about the same time, so
// between them they read whole pages.

#include "partial.cuh"

// Says that a slot holds part `part` of a tile's `parts`. The first is in `first_slot`, and the
// others lie in a row.
struct alignas(32) Split {
  Rows rows;
  int part;
  int parts;
  int first_slot;
};

// A slot has a Partial for each row of each KV head.
struct Slots {
  __device__ Partial* rows_of(int slot, int kv_head) const {
    return partials + (slot * ak::kKvHeads + kv_head) * rows;
  }

  Split* splits;
  Partial* partials;
  int rows;
};

// Travels in each launch's arguments.
struct Division {
  __device__ static Division of(const ak::Call& call) {
    return {call.args[0], call.args[1], call.args[2], call.args[3], call.args[4], call.args[5]};
  }

  // Every kernel first waits for the one before it, so each may start early.
  __host__ __device__ ak::LaunchConfig config(ak::Dim grid, int threads, int shared_bytes) const {
    return {.grid = grid,
            .block = threads,
            .shared_bytes = shared_bytes,
            .dependent = true,
            .args = {decode_teams, decode_rows, prefill_teams, prefill_rows, prefill_slots,
                     most_parts}};
  }

  // Scratch holds the count of prefill's used slots, then all Splits, then all Partials. A decode
  // team has one slot for the sequence that it goes on with, and one for that which it leaves open.
  __host__ __device__ int splits_bytes() const {
    return (1 + decode_teams + prefill_slots) * sizeof(Split);
  }
  __host__ __device__ int decode_partials() const {
    return 2 * decode_teams * ak::kKvHeads * decode_rows;
  }
  __host__ __device__ long long scratch_bytes() const {
    return splits_bytes() +
           (decode_partials() + prefill_slots * ak::kKvHeads * prefill_rows) * sizeof(Partial);
  }

  __device__ static int& used_prefill_slots(const ak::Call& call) {
    return *static_cast<int*>(call.scratch);
  }
  __device__ Slots for_decode(const ak::Call& call) const {
    return {static_cast<Split*>(call.scratch) + 1,
            reinterpret_cast<Partial*>(static_cast<char*>(call.scratch) + splits_bytes()),
            decode_rows};
  }
  __device__ Slots for_prefill(const ak::Call& call) const {
    const Slots before = for_decode(call);
    return {before.splits + decode_teams, before.partials + decode_partials(), prefill_rows};
  }

  int decode_teams = 0;
  int decode_rows = 0;  // A sequence with more is prefill's.
  int prefill_teams = 0;
  int prefill_rows = 0;  // Of a tile.
  int prefill_slots = 0;
  int most_parts = 1;  // Of a prefill tile.
};

// As many blocks as can run at once, up to `most` on each multiprocessor.
__host__ __device__ inline int resident_blocks(const ak::Gpu& gpu, int shared_bytes, int most) {
  constexpr int kReservedBytes = 1024;
  const int fitting = gpu.shared_bytes_per_multiprocessor / (shared_bytes + kReservedBytes);
  return gpu.multiprocessors * larger(smaller(fitting, most), 1);
}

// Meanwhile it asks for the lengths and for a small table, which spares two trips to memory.
__device__ inline void follow_previous_launch(const ak::Call& call) {
  constexpr int kLineEntries = 32;
  const unsigned lines = ak::ceil_div(ak::ceil_div(call.max_kv_len, call.page_size), kLineEntries);
  const unsigned line = threadIdx.x * gridDim.x + blockIdx.x;
  if (threadIdx.x < 8 && line * kLineEntries <= call.batch) {
    ptx::prefetch_l2(call.q_starts + line * kLineEntries);
    ptx::prefetch_l2(call.kv_lens + min(line * kLineEntries, call.batch - 1U));
  }
  if (threadIdx.x < 8 && line / lines < call.batch) {
    ptx::prefetch_l2(call.page_table +
                     call.table_layout.offset(line / lines, line % lines * kLineEntries));
  }
  ptx::griddepcontrol_wait();
  ptx::griddepcontrol_launch_dependents();
}
