#pragma once

#include <autokernel/target.cuh>

#include "families.cuh"

namespace gqa {

// What the problem does not use of the allocation stays NaN.
template <ak::Tensor kTensor>
__device__ void fill_tensor(const ak::Trial& trial, __nv_bfloat16* data,
                            const ak::Strides& strides) {
  struct alignas(16) Chunk {
    __nv_bfloat16 values[8];
  };
  constexpr unsigned kChunksPerRow = ak::kHeadDim / 8;
  constexpr bool kIsQuery = kTensor == ak::Tensor::q;
  constexpr unsigned kHeads = kIsQuery ? ak::kQHeads : ak::kKvHeads;
  const unsigned tokens = kIsQuery ? trial.problem.q_len : trial.problem.kv_len;
  const uint64_t seed = ak::random_bits(trial.seed, static_cast<int>(kTensor));
  const unsigned special_channel = ak::random_bits(trial.seed, kChannel) % ak::kHeadDim;
  const long long chunks = 1LL * trial.problem.batch * tokens * kHeads * kChunksPerRow;

  for (long long index = ak::grid_thread(); index < chunks; index += ak::grid_threads()) {
    const auto row = static_cast<unsigned>(index / kChunksPerRow);
    const unsigned first_channel = index % kChunksPerRow * 8;
    const int head = row % kHeads;
    const int token = row / kHeads % tokens;
    const int batch = row / kHeads / tokens;
    const ak::Family family = family_of(trial, kIsQuery ? head / ak::kGroup : head);

    float values[8];
    for (int i = 0; i < 8; i += 2) {
      const float2 normals = ak::random_normals(seed, index * 8 + i);
      values[i] = normals.x;
      values[i + 1] = normals.y;
    }
    if (family != ak::Family::normal) {
      for (unsigned i = 0; i < 8; ++i) {
        values[i] = shape(trial, family, kTensor, token, trial.problem.kv_len,
                          first_channel + i == special_channel, values[i]);
      }
    }
    Chunk chunk;
    for (int i = 0; i < 8; ++i) chunk.values[i] = __float2bfloat16(values[i]);
    *reinterpret_cast<Chunk*>(data + strides.offset(batch, token, head) + first_channel) = chunk;
  }
}

}  // namespace gqa

__device__ void fill_inputs(const ak::Trial& trial) {
  gqa::fill_tensor<ak::Tensor::q>(trial, trial.q, trial.problem.q_strides);
  gqa::fill_tensor<ak::Tensor::k>(trial, trial.k, trial.problem.k_strides);
  gqa::fill_tensor<ak::Tensor::v>(trial, trial.v, trial.problem.v_strides);
}
