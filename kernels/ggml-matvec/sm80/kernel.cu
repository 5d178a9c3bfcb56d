// ggml's weights times up to 8 vectors at the speed of memory. Each warp keeps 256 columns of x in
// registers, rounded to 8 bits, and multiplies those columns of 16 rows at a time on the integer
// tensor cores. The Hopper kernel and the portable one differ only in copies.cuh.
#include <autokernel/kernel.cuh>

#include "product.cuh"
#include "results.cuh"

// Each block rounds all of x for itself: always for one or two vectors, and for up to four in rows
// of up to this many spans. Otherwise a launch of its own does it once.
constexpr int kMostSpansToRoundFour = 16;  // knob: 0 16 32 64
// For one vector, tiles of 8 rows end sooner, if they are large enough to keep memory busy.
constexpr int kLeastHalfTileKiB = 24;  // knob: 16 24 64
// Whether the next call may start on its weights while this one runs, or only as it ends.
constexpr int kInvitesNextCall = 1;  // knob: 0 1
constexpr int kRoundingWarps = 4;    // Which divides the number of sets.
constexpr int kMostResidentWarps = 16;

struct Shared {
  alignas(16) Partials partials;
  RingMemory ring;
};

__host__ __device__ bool has_half_tiles(const ak::Problem& problem, int tile_rows) {
  return !is_gated(problem) && tile_rows <= kHalfLines;
}

// Half tiles do without the end of it, which makes room for a block of the next call.
__host__ __device__ int shared_bytes(const ak::Problem& problem, int tile_rows) {
  return sizeof(Shared) - (has_half_tiles(problem, tile_rows) ? kStages * sizeof(HalfTile) : 0);
}

__host__ __device__ int most_tile_rows(const ak::Problem& problem, int spans) {
  const bool is_half_enough = problem.vectors == 1 && spans <= kWarps &&
                              kHalfLines * spans * ak::kSpanBytes >= kLeastHalfTileKiB * 1024;
  return is_gated(problem) || is_half_enough ? kHalfLines : kTileLines;
}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  constexpr int kBlockBytes = sizeof(Shared) + 1024;  // With the driver's own.
  const int resident =
      max(1, min(kMostResidentWarps / kWarps, gpu.shared_bytes_per_multiprocessor / kBlockBytes));
  const int spans = problem.columns / ak::kSpanWeights;
  const int block_rows = ak::ceil_div(problem.rows, gpu.multiprocessors * resident);
  const int tiles = ak::ceil_div(block_rows, most_tile_rows(problem, spans));
  const int tile_rows = ak::ceil_div(block_rows, tiles);
  const int vector_bits = (problem.vectors > 1) + (problem.vectors > 2) + (problem.vectors > 4);
  ak::LaunchConfig config = {.grid = ak::ceil_div(problem.rows, tiles * tile_rows),
                             .block = {32, kWarps},
                             .shared_bytes = shared_bytes(problem, tile_rows),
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
  extern __shared__ __align__(128) uint4 memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  // Through a shuffle, which tells the compiler that all lanes agree.
  const int warp = __shfl_sync(~0U, threadIdx.y, 0);
  const unsigned thread = warp * 32 + threadIdx.x;
  Ring<kPanelTiles> ring(shared.ring, call, warp);

  // Only weights have been asked for so far, so all of the above may overlap an earlier launch.
  if (kInvitesNextCall) ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  Span<kVectors> next_x = {};
  const auto has_span = [&](int slice) { return slice + warp < call.args[kSpans]; };
  if (has_span(0)) next_x.load(call, warp);

  const bool is_half = has_half_tiles(call, call.args[kTileRows]);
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
      Partial* own = shared.partials[warp] + lane_line() * kVectors + 2 * quarter();
      int tile = panel;
#pragma unroll 1
      do {
        // Lines eight apart have the same skew.
        const unsigned offset = Line(call, lane_line()).skew(tile, slice) + warp * ak::kSpanBytes;
        ring.take([&](const HalfTile& upper, const HalfTile& lower) {
          const Decoder rows[] = {{SpanBytes(upper[lane_line()], offset)},
                                  {SpanBytes(lower[lane_line()], offset)}};
          float4 sums = {};
          if (has_span(slice)) sums = is_half ? multiply<1>(rows, x) : multiply<2>(rows, x);
          add_to_partials<kVectors>(own, sums, slice == 0);
        });
        own += kTilePartials;
      } while (++tile < end);
      slice = next;
    } while (slice > 0);
    __syncthreads();
    results.write(shared.partials, thread);
    if (is_last) return;
    __syncthreads();
  }
}

template <int kVectors>
constexpr int kResidentBlocks = kMostResidentWarps / kWarps*(kVectors == 1 ? kResidentCalls : 1);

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
