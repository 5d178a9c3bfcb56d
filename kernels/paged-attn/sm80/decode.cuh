#pragma once

// Sequences with a few query rows, which are bound by memory and by latency.
//
// Their keys are laid end to end and cut into equal shares, one for each team, however ragged the
// lengths are. Within a block every warp streams its own keys, with no barrier on the way.

#include "accumulator.cuh"
#include "division.cuh"
#include "walk.cuh"

namespace decode {

constexpr int kWarps = 4;                    // knob: 2 4 8
constexpr int kWarpKilobytes = 16;           // knob: 8 16 24
constexpr int kBlocksPerMultiprocessor = 2;  // knob: 1 2 3
// In rounds, each of which is a step of every warp: the least share, and what starting on a
// sequence costs. That is at least 1, so that a sequence without keys has an owner too.
constexpr int kLeastShare = 2;   // knob: 1 2 4
constexpr int kStartRounds = 1;  // knob: 1 2 4

constexpr int kRows = 16;
constexpr int kStepKeys = 16;
constexpr int kRoundKeys = kWarps * kStepKeys;
constexpr int kThreads = kWarps * 32;

struct Stage {
  Matrix<kStepKeys> keys;
  Matrix<kStepKeys> values;
};

constexpr int kStages = larger<int>(kWarpKilobytes * 1024 / sizeof(Stage), 1);

struct Shared {
  Matrix<kRows> q;
  union alignas(128) WarpMemory {
    Stage stages[kStages];
    Partial partials[kRows];
  } warps[kWarps];
};

__host__ __device__ inline void divide(const ak::Problem& problem, const ak::Gpu& gpu,
                                       Division& division) {
  const int blocks = resident_blocks(gpu, sizeof(Shared), kBlocksPerMultiprocessor);
  const long long most_rounds =
      1LL * problem.batch * (ak::ceil_div(problem.max_kv_len, kRoundKeys) + kStartRounds);
  division.decode_teams =
      smaller<long long>(larger(blocks / ak::kKvHeads, 1), ak::ceil_div(most_rounds, kLeastShare));
  division.decode_rows = smaller(problem.max_q_len * ak::kGroup, kRows);
}

__host__ __device__ inline void launch(const Division& division, ak::Plan& plan) {
  plan.launch<"decode_attention">(
      division.config(division.decode_teams * ak::kKvHeads, kThreads, sizeof(Shared)));
}

// Leaves each warp's part of the keys from `begin` to `end` - 1 in its `partials`.
__device__ inline void attend(const ak::Call& call, const Tile& tile, int begin, int end,
                              Shared& shared) {
  const int warp = ptx::warp_index();
  const int lane = threadIdx.x % 32;
  Stage* const stages = shared.warps[warp].stages;
  begin += warp * kStepKeys;

  // Half of the lanes find a step's rows of K, and half its rows of V. Past the last key they find
  // that one again, which the mask then hides.
  const auto look_up = [&](int key) {
    return key < end ? tile.look_up(call, min(key + lane % kStepKeys, end - 1)) : KeyPlace{};
  };
  const auto address_of = [&](KeyPlace place) {
    return reinterpret_cast<uint64_t>(tile.cache_row(call, lane >= kStepKeys, place));
  };
  const auto copy = [&](Matrix<kStepKeys>& to, int key, uint64_t address, int first_lane) {
    if (key < end) {
      gather_rows<32>(to, [&](int row) {
        return reinterpret_cast<const Element*>(__shfl_sync(~0U, address, first_lane + row));
      });
    }
    ptx::cp_async_commit_group();
  };

  // The table is read a step ahead of the copies.
  KeyPlace places[kStages + 1];
#pragma unroll
  for (int stage = 0; stage <= kStages; ++stage)
    places[stage] = look_up(begin + stage * kRoundKeys);
  tile.copy_queries<kThreads>(call, shared.q);
#pragma unroll
  for (int stage = 0; stage < kStages; ++stage) {
    const uint64_t address = address_of(places[stage]);
    copy(stages[stage].keys, begin + stage * kRoundKeys, address, 0);
    copy(stages[stage].values, begin + stage * kRoundKeys, address, kStepKeys);
  }
  KeyPlace next_place = places[kStages];
  const ClearKeys clear(call, tile, 0, tile.rows.count, kStepKeys);
  ptx::cp_async_wait_group<2 * kStages>();
  __syncthreads();

  Accumulator<kRows, kStepKeys> accumulator(0);
  int stage = 0;
#pragma unroll 1
  for (int key = begin; key < end; key += kRoundKeys) {
    const int refill_key = key + kStages * kRoundKeys;
    const uint64_t address = address_of(next_place);
    next_place = look_up(refill_key + kRoundKeys);
    ptx::cp_async_wait_group<2 * kStages - 1>();
    __syncwarp();
    accumulator.compute_scores(shared.q, stages[stage].keys);
    __syncwarp();
    copy(stages[stage].keys, refill_key, address, 0);
    accumulator.softmax(call, tile, key, clear);
    ptx::cp_async_wait_group<2 * kStages - 1>();
    __syncwarp();
    accumulator.add_pv(stages[stage].values);
    __syncwarp();
    copy(stages[stage].values, refill_key, address, kStepKeys);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
  accumulator.store(shared.warps[warp].partials, tile.rows.count);
}

// Merges the warps' parts into the output, or else into a slot.
__device__ inline void finish(const ak::Call& call, const Tile& tile, const Shared& shared,
                              Partial* slot) {
  for (int i = threadIdx.x; i < tile.rows.count * kShares; i += kThreads) {
    const int row = i / kShares;
    Share share{i % kShares};
    share.add<kWarps>(
        kWarps, [&](int warp) -> auto& { return shared.warps[warp].partials[row]; });
    if (slot != nullptr) {
      share.store(slot[row]);
    } else {
      share.write_out(call, tile.rows.token(row), tile.rows.head(tile.kv_head, row));
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    decode_attention(const __grid_constant__ ak::Call call) {
  extern __shared__ __align__(128) uint8_t decode_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(decode_memory);
  const Division division = Division::of(call);
  const Slots slots = division.for_decode(call);
  const int kv_head = blockIdx.x % ak::kKvHeads;
  const int team = blockIdx.x / ak::kKvHeads;
  follow_previous_launch(call);

  const auto rounds_of = [&](int sequence) {
    const Tile tile = Tile::of_sequence(call, sequence);
    const bool is_ours = tile.rows.count > 0 && tile.rows.count <= division.decode_rows;
    return is_ours ? kStartRounds + ak::ceil_div(tile.keys(call), kRoundKeys) : 0;
  };
  const int rounds = uniform(sum_of_units(call.batch, rounds_of));
  const int share = max(ak::ceil_div(rounds, division.decode_teams), kLeastShare);
  const int end_round = min((team + 1) * share, rounds);

  const bool writes_split = kv_head == 0 && threadIdx.x == 0;
  if (writes_split) slots.splits[team].part = 0;
  Walk walk = {};
  for (int round = team * share; round < end_round;) {
    const Stretch stretch = walk.find(round, call.batch, rounds_of);
    const Tile tile = Tile::of_sequence(call, stretch.entry, kv_head);
    const auto key_at = [&](int at) {
      const int passed = max(at - stretch.first - kStartRounds, 0) * kRoundKeys;
      return uniform(min(tile.first_key(call) + passed, tile.end_key(call)));
    };
    attend(call, tile, key_at(round), key_at(min(end_round, stretch.end)), shared);

    const int first_team = stretch.first / share;
    const int parts = (stretch.end - 1) / share - first_team + 1;
    const int first_slot = division.decode_teams + first_team;
    if (writes_split && team > first_team) {
      slots.splits[team] = {tile.rows, team - first_team, parts, first_slot};
    }
    __syncthreads();
    finish(call, tile, shared,
           parts == 1 ? nullptr : slots.rows_of(team == first_team ? first_slot : team, kv_head));
    __syncthreads();
    round = stretch.end;
  }
}

}  // namespace decode
