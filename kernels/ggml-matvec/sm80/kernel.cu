// ggml's weights times up to 8 vectors at the speed of memory. Each warp keeps 256 columns of x in
// registers, rounded to 8 bits, and multiplies those columns of 16 rows at a time on the integer
// tensor cores. The Hopper kernel and the portable one differ only in copies.cuh.
#include <autokernel/kernel.cuh>

#include "product.cuh"
#include "results.cuh"

// Each block rounds all of x for itself: always for one or two vectors, and for up to four in rows
// of up to this many spans. Otherwise a launch of its own does it once.
constexpr int kMostSpansToRoundFour = 16;  // knob: 0 16 32 64
// Whether the next call may start on its weights while this one runs, or only as it ends.
constexpr int kInvitesNextCall = 1;  // knob: 0 1
constexpr int kRoundingWarps = 4;    // Which divides the number of sets.
constexpr int kMostResidentWarps = 16;

__host__ __device__ int halves_of(const ak::Problem& problem, int tile_rows) {
  return !is_gated(problem) && tile_rows <= kHalfLines ? 1 : 2;
}

__host__ __device__ int partial_bytes(int tile_vectors) {
  return min(tile_vectors, kPanelSize) * kWarps * kHalfLines * sizeof(Partial);
}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  constexpr int kDriversBytes = 1024;
  const int least_bytes = kLeastSharedKiB * 1024;
  const int block_bytes = max(least_bytes, ring_bytes(2) + partial_bytes(kPanelSize));
  const int fitting = gpu.shared_bytes_per_multiprocessor / (block_bytes + kDriversBytes);
  const int blocks = gpu.multiprocessors * max(1, min(kMostResidentWarps / kWarps, fitting));
  const int block_rows = ak::ceil_div(problem.rows, blocks);
  const int tiles = ak::ceil_div(block_rows, is_gated(problem) ? kHalfLines : kTileLines);
  const int tile_rows = ak::ceil_div(block_rows, tiles);
  const int vector_bits = (problem.vectors > 1) + (problem.vectors > 2) + (problem.vectors > 4);
  const int spans = problem.columns / ak::kSpanWeights;
  const int bytes = ring_bytes(halves_of(problem, tile_rows)) + partial_bytes(tiles << vector_bits);
  // Blocks with no rows hold their places, or the next call's blocks would double up there.
  ak::LaunchConfig config = {.grid = blocks,
                             .block = {32, kWarps},
                             .shared_bytes = max(least_bytes, bytes),
                             .dependent = true,
                             .args = {tile_rows, tiles, spans}};
  if (vector_bits == 0) return plan.launch<"matvec_1">(config);
  if (vector_bits == 1) return plan.launch<"matvec_2">(config);
  // With few rows, reading all of x would take a block longer than its weights.
  if (vector_bits == 2 && spans <= kMostSpansToRoundFour && tile_rows * tiles > kHalfLines) {
    return plan.launch<"matvec_4">(config);
  }

  const int sets = spans << vector_bits;
  plan.scratch_bytes = sets * sizeof(StoredSet);
  plan.launch<"round_vectors">({.grid = sets / kRoundingWarps,
                                .block = {32, kRoundingWarps},
                                .dependent = true,
                                .args = {vector_bits}});
  if (vector_bits == 2) return plan.launch<"matvec_4_rounded">(config);
  plan.launch<"matvec_8_rounded">(config);
}

extern "C" __global__ void __launch_bounds__(kRoundingWarps * 32)
    round_vectors(const __grid_constant__ ak::Call call) {
  ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  const int set = blockIdx.x * kRoundingWarps + threadIdx.y;
  const int vector_bits = call.args[0];
  static_cast<StoredSet*>(call.scratch)[set].store(
      ExactSet::load(call, set, vector_bits).rounded());
}

// Adds a lane's results to its one or two partials, which the first slice starts.
template <int kVectors>
__device__ void add_to_partials(Partial* own, float4 sums, bool is_first) {
  if (2 * quarter() >= kVectors) return;
  own[0] = sum_of(is_first ? Partial{} : own[0], {sums.x, sums.y});
  if (kVectors > 1) own[1] = sum_of(is_first ? Partial{} : own[1], {sums.z, sums.w});
}

template <template <int> typename Span, int kVectors>
__device__ void multiply_rows(const ak::Call& call) {
  constexpr int kPanelTiles = kPanelSize / kVectors;
  constexpr int kTilePartials = kHalfLines * kVectors;
  constexpr int kEarlyStages = kVectors <= 2 ? kStages : kEarlyStagesForMany;
  extern __shared__ __align__(128) uint4 memory[];
  const int halves = halves_of(call, call.args[kTileRows]);
  // They follow the ring, by tile and then by warp.
  auto* const partials = reinterpret_cast<Partial(*)[kWarps][kTilePartials]>(
      memory + ring_bytes(halves) / sizeof(uint4));
  // Through a shuffle, which tells the compiler that all lanes agree.
  const int warp = __shfl_sync(~0U, threadIdx.y, 0);
  const unsigned thread = warp * 32 + threadIdx.x;
  Ring<kPanelTiles> ring(*reinterpret_cast<RingMemory*>(memory), call, warp);
  ring.template start_stages<0, kEarlyStages>();

  // Only weights have been asked for so far, so all of the above may overlap an earlier launch.
  if (kInvitesNextCall) ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  Span<kVectors> next_x = {};
  const auto has_span = [&](int slice) { return slice + warp < call.args[kSpans]; };
  if (has_span(0)) next_x.load(call, warp);
  ring.template start_stages<kEarlyStages, kStages>();

  for (int panel = 0;; panel += kPanelTiles) {
    const int end = min(panel + kPanelTiles, call.args[kTiles]);
    const bool is_last = end == call.args[kTiles];
    const int own_tile = panel + thread / kTilePartials;
    const Results results(call, own_tile, thread / kVectors % kHalfLines, thread % kVectors,
                          own_tile < end);
    int slice = 0;
    do {
      const Operands<kVectors> x = next_x.operands();
      // A slice ahead, since a load takes as long as the weights that were asked for before it.
      const int next = slice_after(call, slice);
      if ((next > 0 || !is_last) && has_span(next)) next_x.load(call, next + warp);
      Partial* own = partials[0][warp] + lane_line() * kVectors + 2 * quarter();
      int tile = panel;
#pragma unroll 1
      do {
        // Lines eight apart have the same skew.
        const unsigned offset = Line(call, lane_line()).skew(tile, slice) + warp * ak::kSpanBytes;
        ring.take([&](const HalfTile& upper, const HalfTile& lower) {
          const Decoder rows[] = {{SpanBytes(upper[lane_line()], offset)},
                                  {SpanBytes(lower[lane_line()], offset)}};
          float4 sums = {};
          if (has_span(slice)) sums = halves == 1 ? multiply<1>(rows, x) : multiply<2>(rows, x);
          add_to_partials<kVectors>(own, sums, slice == 0);
        });
        own += kWarps * kTilePartials;
      } while (++tile < end);
      slice = next;
    } while (slice > 0);
    __syncthreads();
    results.write<kTilePartials>(partials[thread / kTilePartials][0] + thread % kTilePartials);
    if (is_last) return;
    __syncthreads();
  }
}

template <int kVectors>
constexpr int kResidentBlocks = kMostResidentWarps / kWarps*(kVectors == 1 ? kResidentLaunches : 1);

#define MATVEC(name, Span, vectors)                                                   \
  extern "C" __global__ void __launch_bounds__(kWarps * 32, kResidentBlocks<vectors>) \
      name(const __grid_constant__ ak::Call call) {                                   \
    multiply_rows<Span, vectors>(call);                                               \
  }
MATVEC(matvec_1, ExactSpan, 1)
MATVEC(matvec_2, ExactSpan, 2)
MATVEC(matvec_4, ExactSpan, 4)
MATVEC(matvec_4_rounded, StoredSpan, 4)
MATVEC(matvec_8_rounded, StoredSpan, 8)
