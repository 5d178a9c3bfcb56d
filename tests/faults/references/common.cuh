#pragma once

// What every witness shares. Outputs start kMargin elements into their tensors.

struct Values {
  float scale;
  int sign;  // 1, -1, or 0 for either.

  __device__ float draw(uint64_t seed, long long index) const {
    const uint64_t bits = ak::random_bits(seed, index);
    const float magnitude = scale * (0.5f + static_cast<float>(bits >> 40) * 0x1p-24f);
    return (sign == 0 ? bits & 1 : sign < 0) ? -magnitude : magnitude;
  }
};

// One load's worth of a row.
struct alignas(16) Eight {
  __nv_bfloat16 at[8];
};

__device__ inline Eight load_eight(const __nv_bfloat16* address) {
  return *reinterpret_cast<const Eight*>(address);
}

__device__ inline uint64_t seed_of(const ak::Trial& trial, int tensor) {
  return ak::random_bits(trial.seed, 8 * (trial.round - ak::kPlainRound) + tensor);
}

template <typename T>
__device__ void fill(T* tensor, long long count, uint64_t seed, Values values) {
  for (long long i = ak::grid_thread(); i < count; i += ak::grid_threads()) {
    tensor[i] = T(values.draw(seed, i));
  }
}

// A thread's worst error, reported once.
struct Worst {
  float error = 0;

  __device__ void add(float difference, float scale) {
    const float relative = fabsf(difference) / fmaxf(fabsf(scale), 1e-30f);
    error = relative >= 0 ? fmaxf(error, relative) : INFINITY;
  }

  __device__ void report(const ak::Trial& trial) const {
    trial.report(ak::Family::witness, error, 0);
  }
};
