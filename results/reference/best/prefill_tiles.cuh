#pragma once

// How prefill is cut into tiles, and which block takes which.

#include "hopper.cuh"

namespace prefill {

constexpr int kTileRows = 128;
constexpr int kBlockKeys = 128;

// A tile's rows are a few tokens times the heads that share their keys. The fewer tokens it spans,
// the less of its work lies above the diagonal. A warp's 16 rows must be whole tokens.
constexpr int kGroupPowerOfTwo = ak::kGroup & -ak::kGroup;
constexpr int kTileHeads = kGroupPowerOfTwo < 16 ? kGroupPowerOfTwo : 16;
constexpr int kTileTokens = kTileRows / kTileHeads;

// The blocks of a cluster take neighbouring tiles and share each load of K and V. With one head
// to a tile, the two diagonals would lie too far apart.
constexpr int kLargestCluster = 2;  // knob: 1 2
constexpr int kCluster = kTileHeads == 1 ? 1 : kLargestCluster;
constexpr int kClusterTokens = kCluster * kTileTokens;

// Heads are taken in sections whose keys and values stay in the L2 cache.
constexpr int kSectionMiB = 16;  // knob: 8 16 32 64

struct Tile {
  int batch;
  int head;
  int token;
  int keys;  // How many the cluster's last row sees. 0 after the last tile.
};

// A strip is all the tiles of one batch entry and one pack of heads.
constexpr int kStripsPerBatch = ak::kQHeads / kTileHeads;

__host__ __device__ inline int strips_per_section(const ak::Problem& problem) {
  const long long kv_heads = (kSectionMiB * 1LL << 20) / (2LL * kRowBytes * problem.kv_len);
  const long long strips = (kv_heads > 1 ? kv_heads : 1) * (ak::kGroup / kTileHeads);
  const int all_strips = problem.batch * kStripsPerBatch;
  return strips < all_strips ? static_cast<int>(strips) : all_strips;
}

// Tiles are lined up so that their cost changes slowly: falling in the last section, rising in the
// one before, and so on. Dealing them out back and forth then gives every cluster the same work,
// with no counter to wait for.
__device__ inline Tile tile_of_round(const ak::Call& call, int round) {
  const unsigned clusters = gridDim.x / kCluster;
  const unsigned cluster = blockIdx.x / kCluster;
  const unsigned strips = call.batch * kStripsPerBatch;
  const unsigned strip_tiles = ak::ceil_div(call.q_len, kClusterTokens);
  const unsigned index = round * clusters + (round % 2 == 0 ? cluster : clusters - 1 - cluster);
  if (index >= strips * strip_tiles) return {};

  const unsigned section_strips = call.args[0];
  const unsigned sections = call.args[1];
  const unsigned section = sections == 1 ? 0 : index / (section_strips * strip_tiles);
  const unsigned first_strip = section * section_strips;
  const unsigned width = min(section_strips, strips - first_strip);
  const unsigned within = index - first_strip * strip_tiles;
  const unsigned strip = first_strip + within % width;
  const bool is_falling = (sections - section) % 2 == 1;
  const int token =
      (is_falling ? strip_tiles - 1 - within / width : within / width) * kClusterTokens;
  return {.batch = static_cast<int>(strip / kStripsPerBatch),
          .head = static_cast<int>(strip % kStripsPerBatch * kTileHeads),
          .token = token + static_cast<int>(blockIdx.x % kCluster * kTileTokens),
          .keys = min(token + kClusterTokens, call.q_len) + call.kv_len - call.q_len};
}

// Keys are walked from the diagonal back to key 0, a block at a time.
__device__ inline int diagonal_block_start(const Tile& tile) {
  return (tile.keys - 1) & -kBlockKeys;
}

}  // namespace prefill
