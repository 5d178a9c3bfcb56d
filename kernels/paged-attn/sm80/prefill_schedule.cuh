#pragma once

// Prefill's work: tiles of rows, each whole or split over its keys. Split tiles come first, so the
// index of a part is its slot. Within a sequence the last tile is first, as it sees the most keys.

#include "division.cuh"
#include "walk.cuh"

namespace prefill {

// Below this, a part costs more to merge than it saves.
constexpr int kLeastPartKeys = 256;  // knob: 128 256 512 1024
// How many times finer the parts are, if one for each team would leave the teams uneven.
constexpr int kFineness = 3;  // knob: 1 2 3 4

__host__ __device__ inline long long most_items(const ak::Problem& problem,
                                                const Division& division) {
  const int rows = division.prefill_rows;
  return division.most_parts *
         smaller(1LL * problem.batch * ak::ceil_div(problem.max_q_len * ak::kGroup, rows),
                 1LL * problem.tokens * ak::kGroup / rows + problem.batch);
}

__host__ __device__ inline void divide_among(int blocks, int tile_rows, const ak::Problem& problem,
                                             Division& division) {
  division.prefill_rows = tile_rows;
  division.prefill_teams = larger(blocks / ak::kKvHeads, 1);
  const int slots = kFineness * division.prefill_teams;
  division.most_parts = larger(smaller(problem.max_kv_len / kLeastPartKeys, slots), 1);
  if (division.most_parts == 1) return;
  division.prefill_slots = smaller<long long>(slots, most_items(problem, division));
}

__host__ __device__ inline int useful_blocks(int blocks, const ak::Problem& problem,
                                             const Division& division) {
  return smaller<long long>(blocks, most_items(problem, division) * ak::kKvHeads);
}

// What a block does next. It has ended if `parts` is 0.
struct Work {
  // Keeps `count` rows of the tile, from its row `first` on. There may be none.
  __device__ void keep_rows(int first, int count) {
    tile.rows = {tile.rows.first_token, tile.rows.first + first,
                 min(tile.rows.count - first, count)};
    first_slot_row = first;
  }

  template <typename Accumulator, typename Staging>
  __device__ void finish(const ak::Call& call, const Accumulator& sums, Staging& staging) const {
    if (uniform(parts) == 1) return sums.write_out(call, tile, staging);
    sums.store(Division::of(call).for_prefill(call).rows_of(slot, tile.kv_head) + first_slot_row,
               tile.rows.count);
  }

  Tile tile;
  int begin;
  int end;
  int parts;
  int slot;
  int first_slot_row;
};

// The first tickets are the takers' own indices. `combine` puts the counter back to zero.
__device__ inline int draw_ticket(const ak::Call& call, int takers) {
  return takers + uniform(threadIdx.x == 0 ? atomicAdd(call.counters, 1U) : 0);
}

// Lives in shared memory. The block's first warp calls it. A part begins at a multiple of
// kAlignment, which can be before the first key that it sees.
template <int kBlockKeys, int kAlignment = 1>
class Schedule {
 public:
  __device__ void open(const ak::Call& call) {
    const long long all_keys = sum_of_units(call.batch, [&](int sequence) {
      const Tile whole = Tile::of_sequence(call, sequence);
      return 1LL * tiles_of(call, whole) * whole.keys(call);
    });
    if (threadIdx.x == 0) {
      teams_per_key_ =
          __fdividef(Division::of(call).prefill_teams * kAgainstRounding, max(all_keys, 1LL));
      walk_ = {};
    }
    __syncwarp();
  }

  // KV heads vary fastest in `ticket`, which rises from call to call.
  __device__ void take(const ak::Call& call, int ticket, Work& work) {
    const int item = ticket / ak::kKvHeads;
    Walk walk = walk_;
    const Stretch stretch =
        walk.find(item, 2 * call.batch, [&](int entry) { return items_of(call, entry); });
    __syncwarp();
    if (threadIdx.x != 0) return;
    walk_ = walk;
    work.parts = 0;
    if (stretch.entry == 2 * call.batch) return;

    const Division division = Division::of(call);
    Tile tile = Tile::of_sequence(call, sequence_of(call, stretch.entry), ticket % ak::kKvHeads);
    const int parts = parts_of(call, tile);
    const int part = (item - stretch.first) % parts;
    tile.rows.first = (stretch.end - 1 - item) / parts * division.prefill_rows;
    tile.rows.count = min(tile.rows.count - tile.rows.first, division.prefill_rows);
    const int first_key = tile.first_key(call) & -kAlignment;
    const int end_key = tile.end_key(call);
    const int part_keys = ak::ceil_div(end_key - first_key, parts * kBlockKeys) * kBlockKeys;
    const int begin = first_key + part * part_keys;
    work = {tile, begin, min(begin + part_keys, end_key), parts, item};
    if (parts > 1 && tile.kv_head == 0) {
      division.for_prefill(call).splits[item] = {tile.rows, part, parts, item - part};
    }
  }

  // Tells `combine` how many slots are in use.
  __device__ void close(const ak::Call& call) const {
    if (blockIdx.x != gridDim.x - 1) return;
    const int slots = sum_of_units(call.batch, [&](int entry) { return items_of(call, entry); });
    if (threadIdx.x == 0) Division::used_prefill_slots(call) = slots;
  }

 private:
  // Keys that make exactly n shares must not come out as n - 1. It is too little to add a slot.
  static constexpr float kAgainstRounding = 1 + 0x1p-16f;

  // The list holds the batch twice: first for its split sequences, then for the others.
  __device__ static int sequence_of(const ak::Call& call, int entry) {
    return entry < call.batch ? entry : entry - call.batch;
  }

  __device__ int items_of(const ak::Call& call, int entry) const {
    const Tile whole = Tile::of_sequence(call, sequence_of(call, entry));
    const int parts = parts_of(call, whole);
    return (parts > 1) == (entry < call.batch) ? tiles_of(call, whole) * parts : 0;
  }

  __device__ static int tiles_of(const ak::Call& call, const Tile& whole) {
    const bool is_ours = whole.rows.count > Division::of(call).decode_rows;
    return is_ours ? ak::ceil_div(whole.rows.count, Division::of(call).prefill_rows) : 0;
  }

  // Rounded down, so that all parts fit into kFineness slots for each team.
  __device__ int parts_of(const ak::Call& call, const Tile& whole) const {
    const int keys = whole.keys(call);
    const float shares = keys * teams_per_key_;
    const bool is_even = floorf(shares) >= 0.8f * shares;
    const float parts = fminf(is_even ? shares : kFineness * shares, Division::of(call).most_parts);
    return max(min(static_cast<int>(parts), keys / kLeastPartKeys), 1);
  }

  float teams_per_key_;  // Of the sum, over all tiles, of their sequence's keys.
  Walk walk_;
};

}  // namespace prefill
