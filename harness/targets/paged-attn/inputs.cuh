#pragma once

// Each trial has its own order of sequences and its own page table. What no query sees is NaN.

#include <autokernel/target.cuh>

#include "batch.cuh"
#include "families.cuh"

namespace paged {

enum Stream { kOrder = 16, kPages, kShortening, kSinks };

// A random permutation of [0, count). Each step permutes the next power of two, and is repeated
// until it lands inside.
__device__ inline unsigned shuffled(unsigned index, unsigned count, uint64_t seed) {
  const int bits = 32 - __clz(count - 1 | 1);
  const unsigned mask = ~0U >> (32 - bits);
  do {
    index = (index * 0x9E3779B1U + static_cast<unsigned>(seed)) & mask;
    index ^= index >> (bits + 1) / 2;
    index = (index * 0x85EBCA6BU + static_cast<unsigned>(seed >> 32)) & mask;
    index ^= index >> (bits + 1) / 2;
  } while (index >= count);
  return index;
}

// In every other hard round the caches are shorter, so that nothing follows from the problem alone.
__device__ inline Lengths lengths_in(const ak::Trial& trial, int sequence) {
  Lengths lengths = lengths_of(
      trial.size, shuffled(sequence, trial.problem.batch, ak::random_bits(trial.seed, kOrder)));
  if (trial.round % 2 == 1) {
    lengths.kv -=
        ak::random_bits(ak::random_bits(trial.seed, kShortening), sequence) % (lengths.kv / 2 + 1);
  }
  return lengths;
}

// Shared pages are those of a sequence past the last.
__device__ inline int page_of(const ak::Trial& trial, const Cache& cache, int sequence, int room) {
  const uint64_t seed = ak::random_bits(trial.seed, kPages);
  if (cache.kind == Cache::kOwn)
    return shuffled(room, cache.width, ak::random_bits(seed, sequence));
  const int page = shuffled(sequence * cache.width + room, cache.pages, seed);
  return cache.kind == Cache::kPacked ? page * cache.page_slots : page;
}

__device__ inline void fill_indices(const ak::Trial& trial) {
  const ak::Problem& problem = trial.problem;
  if (ak::grid_thread() == 0) {
    int tokens = trial.q_starts[0] = 0;
    for (int sequence = 0; sequence < problem.batch; ++sequence) {
      const Lengths lengths = lengths_in(trial, sequence);
      trial.q_starts[sequence + 1] = tokens += lengths.q;
      trial.kv_lens[sequence] = lengths.kv;
    }
  }
  const Cache cache(trial.size, trial.problem);
  const long long stride = problem.table_layout.sequence;
  for (long long i = ak::grid_thread(); i < problem.batch * stride; i += ak::grid_threads()) {
    const int sequence = static_cast<int>(i / stride);
    const int entry = static_cast<int>(i % stride);
    const Lengths lengths = lengths_in(trial, sequence);
    const int first_key = first_used_key(problem, lengths);
    const bool is_used = first_key < lengths.kv && entry >= first_key / problem.page_size &&
                         entry <= (lengths.kv - 1) / problem.page_size;
    const int owner = entry < cache.shared_pages ? problem.batch : sequence;
    trial.page_table[problem.table_layout.offset(sequence, entry)] =
        is_used      ? page_of(trial, cache, owner, entry % cache.width)
        : i % 2 == 0 ? -1
                     : INT_MAX;
  }
}

struct alignas(16) Chunk {
  ak::Element values[8];
};

struct RowToFill {
  ak::Element* data;
  bool is_used;
  int kv_head;
  int key;
  int kv_len;
};

// `row_at` gives each of `rows` rows. Neighbouring threads write neighbouring chunks of it.
template <ak::Tensor kTensor, typename RowAt>
__device__ void fill_rows(const ak::Trial& trial, long long rows, RowAt row_at) {
  // The CPU has one thread, which then looks a row up only once.
  const int chunks_at_once = blockDim.x == 1 ? ak::kHeadDim / 8 : 2;
  const int parts = ak::kHeadDim / 8 / chunks_at_once;
  const uint64_t seed = ak::random_bits(trial.seed, static_cast<int>(kTensor));
  const int special_channel = ak::random_bits(trial.seed, gqa::kChannel) % ak::kHeadDim;

  for (long long index = ak::grid_thread(); index < rows * parts; index += ak::grid_threads()) {
    const RowToFill row = row_at(index / parts);
    const ak::Family family = gqa::family_of(trial, row.kv_head);
    const bool is_narrowed = ak::kFp16 && kTensor == ak::Tensor::v;
    const float to_range = is_narrowed && family == ak::Family::large_v  ? 0.05f
                           : is_narrowed && family == ak::Family::tiny_v ? 1e4f
                                                                         : 1;
    for (int first = index % parts * 8; first < ak::kHeadDim; first += parts * 8) {
      Chunk chunk;
      for (int i = 0; i < 8; i += 2) {
        chunk.values[i] = chunk.values[i + 1] = ak::Element(NAN);
        if (!row.is_used) continue;
        const float2 normals = ak::random_normals(seed, index / parts * ak::kHeadDim + first + i);
        for (int j = i; j < i + 2; ++j) {
          const float value =
              gqa::shape(trial, family, kTensor, row.key, row.kv_len, first + j == special_channel,
                         j == i ? normals.x : normals.y);
          chunk.values[j] = ak::Element(value * to_range);
        }
      }
      *reinterpret_cast<Chunk*>(row.data + first) = chunk;
    }
  }
}

template <ak::Tensor kTensor>
__device__ void fill_cache(const ak::Trial& trial, ak::Element* data,
                           const ak::CacheLayout& layout) {
  const Cache cache(trial.size, trial.problem);
  fill_rows<kTensor>(trial, cache.pages * cache.page_slots * ak::kKvHeads, [&](long long row) {
    const int head = row % ak::kKvHeads;
    const int place = static_cast<int>(row / ak::kKvHeads);
    const int sequence = place / (cache.width * cache.page_slots);
    const int room = place / cache.page_slots % cache.width;
    const int slot = place % cache.page_slots;
    ak::Element* const at =
        data + layout.offset(sequence, page_of(trial, cache, sequence, room), slot, head);
    if (sequence == trial.problem.batch) {
      return RowToFill{at, true, head, room * cache.page_slots + slot,
                       cache.width * cache.page_slots};
    }
    const Lengths lengths = lengths_in(trial, sequence);
    const int first_key = first_used_key(trial.problem, lengths);
    const int laps = ak::ceil_div(max(first_key / cache.page_slots - room, 0), cache.width);
    const int key = (laps * cache.width + room) * cache.page_slots + slot;
    const bool is_used = room >= cache.shared_pages && key >= first_key && key < lengths.kv;
    return RowToFill{at, is_used, head, key, lengths.kv};
  });
}

}  // namespace paged

__device__ void fill_inputs(const ak::Trial& trial) {
  using namespace paged;
  const ak::Problem& problem = trial.problem;
  fill_indices(trial);
  const long long tokens = used_tokens(trial.size);
  fill_rows<ak::Tensor::q>(trial, 1LL * problem.tokens * ak::kQHeads, [&](long long row) {
    const int token = static_cast<int>(row / ak::kQHeads);
    const int head = row % ak::kQHeads;
    return RowToFill{trial.q + problem.q_layout.offset(token, head), token < tokens,
                     head / ak::kGroup, 0, 1};
  });
  fill_cache<ak::Tensor::k>(trial, trial.k, problem.k_layout);
  fill_cache<ak::Tensor::v>(trial, trial.v, problem.v_layout);
  // Around the logarithm of the other weights' sum, where a sink matters.
  for (long long head = ak::grid_thread(); head < ak::kQHeads; head += ak::grid_threads()) {
    const float normal = ak::random_normals(ak::random_bits(trial.seed, kSinks), head).x;
    trial.sinks[head] = problem.has_sinks ? logf(trial.size.kv_len) + 2 * normal : NAN;
  }
}
