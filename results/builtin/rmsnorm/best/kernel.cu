// RMS normalisation in one pass. A block takes a row, which its threads hold in registers between
// the sum of squares and the output, so every byte moves once, 16 at a time.
#include <autokernel/kernel.cuh>

constexpr int kChunksWhenBusy = 2;      // knob: 2 4
constexpr bool kStreamsLoads = false;   // knob: true false
constexpr bool kStreamsStores = false;  // knob: true false

constexpr int kChunkValues = 8;
constexpr int kMostThreads = 1024;
static_assert(kChunksWhenBusy * kMostThreads * kChunkValues >= ak::kMaxWidth);

// A few rows are bound by latency, so they get as many threads as they can use. Many rows get
// smaller blocks with more bytes in flight for each thread.
__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  const int chunks = problem.width / kChunkValues;
  const auto config = [&](int chunks_per_thread) {
    return ak::LaunchConfig{.grid = problem.rows,
                            .block = 32 * ak::ceil_div(chunks, 32 * chunks_per_thread)};
  };
  if (problem.rows <= gpu.multiprocessors && chunks <= kMostThreads) {
    plan.launch<"rmsnorm_few_rows">(config(1));
  } else {
    plan.launch<"rmsnorm_many_rows">(config(kChunksWhenBusy));
  }
}

struct Chunk {
  __device__ static Chunk unpack(uint4 bits) {
    const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < kChunkValues; ++i) {
      chunk.values[i] =
          __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xFFFF0000);
    }
    return chunk;
  }

  __device__ uint4 pack() const {
    const auto pair = [this](int i) {
      const __nv_bfloat162 rounded = __floats2bfloat162_rn(values[i], values[i + 1]);
      return *reinterpret_cast<const uint32_t*>(&rounded);
    };
    return {pair(0), pair(2), pair(4), pair(6)};
  }

  float values[kChunkValues];
};

__device__ inline uint4 load(const __nv_bfloat16* tensor, unsigned chunk) {
  const uint4* address = reinterpret_cast<const uint4*>(tensor) + chunk;
  return kStreamsLoads ? __ldcs(address) : __ldg(address);
}

__device__ inline void store(__nv_bfloat16* tensor, unsigned chunk, const Chunk& values) {
  uint4* address = reinterpret_cast<uint4*>(tensor) + chunk;
  if (kStreamsStores) return __stcs(address, values.pack());
  *address = values.pack();
}

__device__ inline float warp_sum(float value) {
#pragma unroll
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0U, value, lanes);
  return value;
}

__device__ inline float block_sum(float value) {
  __shared__ float per_warp[kMostThreads / 32];
  const unsigned lane = threadIdx.x % 32;
  value = warp_sum(value);
  if (lane == 0) per_warp[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_sum(lane < blockDim.x / 32 ? per_warp[lane] : 0);
}

template <int kChunks>
__device__ void normalise_row(const ak::Call& call) {
  const unsigned chunks = call.width / kChunkValues;
  const unsigned first = blockIdx.x * chunks;
  const auto chunk_of = [](int i) { return i * blockDim.x + threadIdx.x; };

  // All loads start before the first is used.
  uint4 x[kChunks] = {};
  uint4 residual[kChunks] = {};
  uint4 weight[kChunks] = {};
#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    if (chunk_of(i) >= chunks) continue;
    x[i] = load(call.x, first + chunk_of(i));
    residual[i] = load(call.residual, first + chunk_of(i));
    weight[i] = __ldg(reinterpret_cast<const uint4*>(call.weight) + chunk_of(i));
  }

  Chunk sums[kChunks];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    const Chunk left = Chunk::unpack(x[i]);
    const Chunk right = Chunk::unpack(residual[i]);
#pragma unroll
    for (int j = 0; j < kChunkValues; ++j) {
      sums[i].values[j] = left.values[j] + right.values[j];
      squares += sums[i].values[j] * sums[i].values[j];
    }
    if (chunk_of(i) < chunks) store(call.sum, first + chunk_of(i), sums[i]);
  }
  const float inverse_width = __fdividef(1, call.width);
  const float scale = rsqrtf(block_sum(squares) * inverse_width + ak::kEpsilon);

#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    Chunk out = Chunk::unpack(weight[i]);
#pragma unroll
    for (int j = 0; j < kChunkValues; ++j) out.values[j] *= sums[i].values[j] * scale;
    if (chunk_of(i) < chunks) store(call.out, first + chunk_of(i), out);
  }
}

extern "C" __global__ void __launch_bounds__(kMostThreads)
    rmsnorm_few_rows(const __grid_constant__ ak::Call call) {
  normalise_row<1>(call);
}

extern "C" __global__ void __launch_bounds__(ak::kMaxWidth / kChunkValues / kChunksWhenBusy)
    rmsnorm_many_rows(const __grid_constant__ ak::Call call) {
  normalise_row<kChunksWhenBusy>(call);
}
