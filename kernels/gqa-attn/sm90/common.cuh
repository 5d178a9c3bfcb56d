#pragma once

// What prefill and decode share.

#include <autokernel/ptx/sm90.cuh>

constexpr int kRowBytes = ak::kHeadDim * 2;
constexpr int kRowChunks = kRowBytes / 16;

// Turns q.k into a logit in base 2: log2(e) / sqrt(kHeadDim).
constexpr float kLogitScale = ak::kHeadDim == 128 ? 0.12751743082f : 0.18033688011f;
static_assert(ak::kHeadDim == 64 || ak::kHeadDim == 128);

// The maximum of a row that has seen no key. Finite, so that differences are never NaN.
constexpr float kNoLogit = -3e38f;

// For the plan, which runs on the host too.
__host__ __device__ constexpr long long larger(long long a, long long b) {
  return a > b ? a : b;
}

__host__ __device__ constexpr long long smaller(long long a, long long b) {
  return a < b ? a : b;
}

// A launch without clusters has clusters of one block.
__device__ inline int cluster_size() {
  return __clusterSizeInBlocks();
}

__device__ inline int cluster_rank() {
  return __clusterRelativeBlockRank();
}

__device__ inline unsigned cluster_count() {
  return __clusterGridDimInClusters().x;
}

__device__ inline unsigned cluster_index() {
  return __clusterIdx().x;
}
