#pragma once

// Sequences with a few query rows, which are bound by memory and by latency.
//
// Their keys are laid end to end and cut into equal shares, one for each team, however ragged the
// lengths are. The loads go on from one sequence to the next without a pause.

#include "division.cuh"
#include "key_stream.cuh"
#include "walk.cuh"

namespace decode {

constexpr int kMostWarps = 8;
// Under way on each multiprocessor. More makes the memory slower.
constexpr int kMostKilobytes = 64;  // knob: 48 64 96
// A sequence of up to this many rounds counts one more, for the cost of starting and finishing it.
// So one without keys has an owner too.
constexpr int kShortRounds = 8;  // knob: 0 8 16
constexpr int kStepKeys = ak::kHeadDim == 64 ? 32 : 16;
// More than it has, which leaves registers for a block of `combine` to start beside it.
constexpr int kThreadsForRegisters = ak::kHeadDim > 128 ? 256 : 384;

using Stream = KeyStream<kStepKeys>;

// Shared memory holds the queries of two sequences, each warp's stage, and each warp's Partials.
__host__ __device__ inline int shared_bytes(int warps, int rows) {
  return 2 * sizeof(Matrix<kRows>) + warps * (sizeof(Stream::Stage) + rows * sizeof(Partial));
}

__host__ __device__ inline int count_warps(const ak::Gpu& gpu, int rows) {
  int warps = smaller<int>(kMostKilobytes * 1024 / sizeof(Stream::Stage), kMostWarps);
  while (warps > 1 && shared_bytes(warps, rows) > gpu.shared_bytes_per_block) --warps;
  return warps;
}

// A round is a step of every warp.
__host__ __device__ inline void divide(const ak::Problem& problem, const ak::Gpu& gpu,
                                       Division& division) {
  division.decode_rows = smaller(problem.max_q_len * ak::kGroup, kRows);
  const int round_keys = count_warps(gpu, division.decode_rows) * kStepKeys;
  const long long most_rounds = 1LL * problem.batch * ak::ceil_div(problem.max_kv_len, round_keys);
  division.decode_teams =
      smaller<long long>(larger(gpu.multiprocessors / ak::kKvHeads, 1), most_rounds);
}

__host__ __device__ inline void launch(const ak::Gpu& gpu, const Division& division,
                                       ak::Plan& plan) {
  const int warps = count_warps(gpu, division.decode_rows);
  plan.launch<"decode_attention">(division.config(division.decode_teams * ak::kKvHeads, 32 * warps,
                                                  shared_bytes(warps, division.decode_rows)));
}

// What a team does of one sequence. There is none if it has no rows.
struct Portion {
  Run run;
  int first_team;
  int parts;
};

// A team's share of the rounds of all sequences.
class TeamShare {
 public:
  __device__ TeamShare(const ak::Call& call, int team) : call_(call) {
    const int rounds =
        uniform(sum_of_units(call.batch, [&](int entry) { return rounds_of(entry); }));
    share_ = ak::ceil_div(rounds, Division::of(call).decode_teams);
    round_ = team * share_;
    end_round_ = min(round_ + share_, rounds);
  }

  __device__ Portion next() {
    if (round_ >= end_round_) return {};
    const Stretch stretch = find_stretch();
    const Tile tile = Tile::of_sequence(call_, stretch.entry, blockIdx.x % ak::kKvHeads);
    const auto key_at = [&](int round) {
      return tile.first_key(call_) + (round - stretch.first) * round_keys();
    };
    const Run run = {tile, uniform(key_at(round_) + threadIdx.x / 32 * kStepKeys),
                     uniform(min(key_at(min(end_round_, stretch.end)), tile.end_key(call_)))};
    round_ = stretch.end;
    const int team = blockIdx.x / ak::kKvHeads;
    if (stretch.first >= team * share_ && stretch.end <= end_round_) return {run, team, 1};
    const int first_team = stretch.first / share_;
    return {run, first_team, (stretch.end - 1) / share_ - first_team + 1};
  }

  __device__ static int round_keys() { return blockDim.x / 32 * kStepKeys; }

 private:
  // Most often it is that of the very next sequence.
  __device__ Stretch find_stretch() {
    const int rounds = sequence_ < 0 ? 0 : uniform(rounds_of(sequence_ + 1));
    const Stretch stretch =
        rounds > 0 ? Stretch{sequence_ + 1, round_, round_ + rounds}
                   : walk_.find(round_, call_.batch, [&](int entry) { return rounds_of(entry); });
    sequence_ = stretch.entry;
    return stretch;
  }

  __device__ int rounds_of(int sequence) const {
    const Tile tile = Tile::of_sequence(call_, sequence);
    if (tile.rows.count == 0 || tile.rows.count > Division::of(call_).decode_rows) return 0;
    const int rounds = ak::ceil_div<unsigned, unsigned>(tile.keys(call_), round_keys());
    return rounds + (rounds <= kShortRounds);
  }

  const ak::Call& call_;
  Walk walk_ = {};
  int sequence_ = -1;
  int share_;
  int round_;
  int end_round_;
};

// Merges the warps' parts into the output, or else into a slot.
__device__ inline void finish(const ak::Call& call, const Portion& portion, int team,
                              const Partial* partials) {
  const Division division = Division::of(call);
  const Slots slots = division.for_decode(call);
  const Tile& tile = portion.run.tile;
  const int part = team - portion.first_team;
  const int first_slot = division.decode_teams + portion.first_team;
  if (part > 0 && tile.kv_head == 0 && threadIdx.x == 0) {
    slots.splits[team] = {tile.rows, part, portion.parts, first_slot};
  }
  for (int i = threadIdx.x; i < tile.rows.count * kShares; i += blockDim.x) {
    const int row = i / kShares;
    Share share{i % kShares};
    share.add<kMostWarps>(
        blockDim.x / 32, [&](int warp) -> auto& {
          return partials[warp * division.decode_rows + row];
        });
    if (portion.parts > 1) {
      share.store(slots.rows_of(part == 0 ? first_slot : team, tile.kv_head)[row]);
    } else {
      share.write_out(call, tile.rows.token(row), tile.rows.head(tile.kv_head, row));
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreadsForRegisters, 1)
    decode_attention(const __grid_constant__ ak::Call call) {
  extern __shared__ __align__(128) uint8_t decode_memory[];
  auto* const queries = reinterpret_cast<Matrix<kRows>*>(decode_memory);
  auto* const stages = reinterpret_cast<Stream::Stage*>(queries + 2);
  auto* const partials = reinterpret_cast<Partial*>(stages + blockDim.x / 32);
  const Division division = Division::of(call);
  const int warp = ptx::warp_index();
  const int team = blockIdx.x / ak::kKvHeads;
  follow_previous_launch(call);
  if (blockIdx.x % ak::kKvHeads == 0 && threadIdx.x == 0)
    division.for_decode(call).splits[team].part = 0;

  TeamShare share(call, team);
  Portion portion = share.next();
  if (portion.parts == 0) return;
  Stream stream(call, stages[warp], TeamShare::round_keys());
  stream.start(portion.run, queries[0]);
#pragma unroll 1
  for (int turn = 0; portion.parts > 0; turn ^= 1) {
    const Portion next = share.next();
    if (next.parts > 0) next.run.tile.copy_queries(call, queries[turn ^ 1]);
    Accumulator<kRows, kStepKeys> accumulator(0);
    stream.attend(portion.run, next.run, queries[turn], accumulator);
    __syncthreads();  // The last merge has read the partials.
    accumulator.store(partials + warp * division.decode_rows, portion.run.tile.rows.count);
    __syncthreads();
    finish(call, portion, team, partials);
    portion = next;
  }
}

}  // namespace decode
