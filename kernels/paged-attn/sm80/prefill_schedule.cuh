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
  template <typename Accumulator, typename Staging>
  __device__ void finish(const ak::Call& call, const Accumulator& sums, Staging& staging) const {
    if (uniform(parts) == 1) return sums.write_out(call, tile, staging);
    sums.store(Division::of(call).for_prefill(call).rows_of(slot, tile.kv_head), tile.rows.count);
  }

  Tile tile;
  int begin;
  int end;
  int parts;
  int slot;
};

// Lives in shared memory. The block's first warp calls it.
template <int kTileRows, int kBlockKeys>
class Schedule {
 public:
  __device__ void take_first(const ak::Call& call, Work& work) {
    open(call);
    take(call, blockIdx.x, work);
  }

  // `combine` puts the counter back to zero.
  __device__ void take_next(const ak::Call& call, Work& work) {
    const unsigned drawn = threadIdx.x == 0 ? atomicAdd(call.counters, 1U) : 0;
    take(call, gridDim.x + uniform(drawn), work);
  }

 private:
  __device__ void open(const ak::Call& call) {
    const Division division = Division::of(call);
    const long long all_keys = sum_of_units(call.batch, [&](int sequence) {
      const Tile whole = Tile::of_sequence(call, sequence);
      return 1LL * tiles_of(call, whole) * whole.keys(call);
    });
    if (threadIdx.x == 0) {
      fair_keys_ = min(all_keys / division.prefill_teams + 1, 1LL * INT_MAX);
      walk_ = {};
    }
    __syncwarp();
    if (blockIdx.x != 0) return;
    const int slots = sum_of_units(call.batch, [&](int entry) { return items_of(call, entry); });
    if (threadIdx.x == 0) Division::used_prefill_slots(call) = slots;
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

    Tile tile = Tile::of_sequence(call, sequence_of(call, stretch.entry), ticket % ak::kKvHeads);
    const int parts = parts_of(call, tile);
    const int part = (item - stretch.first) % parts;
    tile.rows.first = (stretch.end - 1 - item) / parts * kTileRows;
    tile.rows.count = min(tile.rows.count - tile.rows.first, kTileRows);
    const int part_keys = ak::ceil_div(tile.keys(call), parts * kBlockKeys) * kBlockKeys;
    const int begin = tile.first_key(call) + part * part_keys;
    work = {tile, begin, min(begin + part_keys, tile.end_key(call)), parts, item};
    if (parts > 1 && tile.kv_head == 0) {
      Division::of(call).for_prefill(call).splits[item] = {tile.rows, part, parts, item - part};
    }
  }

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
    return is_ours ? ak::ceil_div(whole.rows.count, kTileRows) : 0;
  }

  // Rounded down, so that all parts fit into kFineness slots for each team.
  __device__ int parts_of(const ak::Call& call, const Tile& whole) const {
    const unsigned keys = whole.keys(call);
    const unsigned coarse = keys / fair_keys_;
    const bool is_even = keys - coarse * fair_keys_ <= keys / 5;
    const int parts = is_even ? coarse : kFineness * keys / fair_keys_;
    return max(
        min(min(parts, Division::of(call).most_parts), static_cast<int>(keys) / kLeastPartKeys), 1);
  }

  unsigned fair_keys_;  // A team's share of the sum, over all tiles, of their sequence's keys.
  Walk walk_;
};

}  // namespace prefill
