#pragma once

// What a target's target.cu builds on, and the four functions that it defines.

#include <autokernel/judge_layout.hpp>
#include <autokernel/kernel.cuh>
#include <autokernel/target_types.cuh>

namespace ak {

// The finaliser of SplitMix64 over a seed and an index: a random word for each pair.
__device__ inline uint64_t random_bits(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
  return bits ^ bits >> 31;
}

// Two independent standard normal values, by Box and Muller's method.
__device__ inline float2 random_normals(uint64_t seed, uint64_t index) {
  const uint64_t bits = random_bits(seed, index);
  const float uniform = static_cast<float>(static_cast<uint32_t>(bits >> 40) + 1) * 0x1p-24f;
  const float radius = sqrtf(fabsf(2 * __logf(uniform)));
  const float angle = static_cast<float>(static_cast<int32_t>(bits)) * (3.14159265f * 0x1p-31f);
  return {radius * __cosf(angle), radius * __sinf(angle)};
}

class Random {
 public:
  __device__ explicit Random(uint64_t seed) : seed_(seed) {}

  // Both ends are included.
  __device__ long long between(long long low, long long high) {
    return low + static_cast<long long>(random_bits(seed_, draws_++) % (high - low + 1));
  }

 private:
  uint64_t seed_;
  uint64_t draws_ = 0;
};

// A loop over [0, count) shared by the grid's threads starts at grid_thread() and steps by this.
__device__ inline long long grid_threads() {
  return static_cast<long long>(gridDim.x) * blockDim.x;
}

__device__ inline long long grid_thread() {
  return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

// Every thread of the block calls this and gets the same result. The CPU's blocks have one thread.
template <typename Combine>
__device__ float block_reduce(float value, Combine combine) {
  if (blockDim.x == 1) return value;
  __shared__ float per_warp[32];
  for (int lanes = 16; lanes > 0; lanes /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, lanes));
  }
  __syncthreads();
  if (threadIdx.x % 32 == 0) per_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = per_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, per_warp[warp]);
  return value;
}

__device__ inline float block_sum(float value) {
  return block_reduce(value, [](float a, float b) { return a + b; });
}

__device__ inline float block_max(float value) {
  return block_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}

template <typename T>
__device__ bool same_bits(const T& a, const T& b) {
  for (unsigned i = 0; i < sizeof(T); ++i) {
    if (reinterpret_cast<const char*>(&a)[i] != reinterpret_cast<const char*>(&b)[i]) return false;
  }
  return true;
}

// |found - expected| / scale, for a float type. It is infinite for NaN, which fmaxf would drop, and
// where T overflows on `expected`, which tells the harness that these inputs prove nothing.
template <typename T>
__device__ float error_of(T found, float expected, float scale) {
  const float error = fabsf(static_cast<float>(found) - expected) / fmaxf(scale, 1e-30f);
  const bool fits = fabsf(static_cast<float>(T(expected))) < INFINITY;
  return fits && error >= 0 ? error : INFINITY;
}

// One set of tensors at one size, with the scalars. `before` has the tensors that a call updates in
// place, as they were.
struct Trial : WritableTensors {
  Size size;
  Problem problem;
  uint64_t seed;
  int round;      // kPlainRound for the ordinary inputs that are timed, else 0 to hard_rounds - 1.
  bool thorough;  // False after a timed call, where a spot check is enough.
  Findings* findings;

  // Records one row's error, given where it lies in the output: 0 is first and 1 last.
  __device__ void report(Family family, float error, float position) const {
    // Written so that NaN fails.
    const bool is_right = error <= tolerance(family);
    atomicMax(&findings->worst_error_bits[static_cast<int>(family)],
              __float_as_int(error >= 0 ? error : INFINITY));
    atomicAdd(&findings->rows_checked, 1U);
    if (is_right) return;
    const int thousandths = static_cast<int>(position * 1000);
    atomicAdd(&findings->rows_wrong, 1U);
    atomicMax(&findings->first_wrong_from_end, 1000 - thousandths);
    atomicMax(&findings->last_wrong, thousandths);
  }
};

}  // namespace ak

// Called by one thread.
__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description);

// Called by one thread for each entry of "hidden_sizes". `small` asks for what a CPU can run.
__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small);

// Called by every thread of a grid. Writes every byte of every input.
__device__ void fill_inputs(const ak::Trial& trial);

// Called by every thread of a grid. Compares rows of the output with the reference and reports
// each.
__device__ void compare_outputs(const ak::Trial& trial);
