#pragma once

// How prefill is cut into tiles, and the order in which they are taken.

#include "common.cuh"

namespace prefill {

constexpr int kTileRows = 128;
constexpr int kBlockKeys = 128;

// A tile's rows are a few tokens times the heads that share their keys. The fewer tokens it spans,
// the less of its work lies above the diagonal. Some counts of heads leave a few rows unused.
__host__ __device__ constexpr int heads_per_tile() {
  int heads = 16;
  while (ak::kGroup % heads != 0 || kTileRows % heads > 4) --heads;
  return heads;
}
constexpr int kTileHeads = heads_per_tile();
constexpr int kTileTokens = kTileRows / kTileHeads;
constexpr int kUsedRows = kTileTokens * kTileHeads;

// The blocks of a cluster take neighbouring tiles and share each load of K and V.
constexpr int kLargestCluster = 2;

struct Config {
  int cluster;
  int splits;
};

// What the plan tells the kernel, as indices of Call::args.
enum Arg { kArgSplits, kArgStripTiles, kArgSectionStrips, kArgSections, kArgIsDynamic };

// Heads are taken in sections whose keys and values stay in the L2 cache. With short sequences
// it is Q and the output that would push them out, which the second limit prevents.
constexpr int kSectionMiB = 16;     // knob: 8 16 32 64
constexpr int kSectionStrips = 32;  // knob: 16 32 64

struct Tile {
  int batch;
  int head;
  int token;
  int split;
  int first_key;
  int end_key;  // 0 after the last tile.
};

// A strip is all the tiles of one batch entry, one split and one pack of heads.
constexpr int kHeadPacks = ak::kQHeads / kTileHeads;

__host__ __device__ inline int count_strips(const ak::Problem& problem, int splits) {
  return problem.batch * splits * kHeadPacks;
}

__host__ __device__ inline int tiles_per_strip(const ak::Problem& problem, int cluster) {
  return ak::ceil_div(problem.q_len, cluster * kTileTokens);
}

// The tiles of a cluster's blocks count as one.
__host__ __device__ inline long long count_tiles(const ak::Problem& problem, const Config& config) {
  return 1LL * count_strips(problem, config.splits) * tiles_per_strip(problem, config.cluster);
}

__host__ __device__ inline int strips_per_section(const ak::Problem& problem, int splits) {
  const long long kv_heads =
      (kSectionMiB * 1LL << 20) * splits / (2LL * kRowBytes * problem.kv_len);
  const long long strips = smaller(larger(kv_heads, 1) * (ak::kGroup / kTileHeads), kSectionStrips);
  return smaller(strips, count_strips(problem, splits));
}

// Every split of every tile needs a block of keys, and the first tile has the fewest.
__host__ __device__ inline int most_splits(const ak::Problem& problem, int cluster) {
  const int later_tokens = larger(problem.q_len - cluster * kTileTokens, 0);
  return ak::ceil_div(problem.kv_len - later_tokens, kBlockKeys);
}

// Within a section the tiles' cost falls. For the static scheduler it must change slowly, so there
// it rises in every other section.
__device__ inline Tile tile_at(const ak::Call& call, unsigned index) {
  const unsigned splits = call.args[kArgSplits];
  const unsigned strips = count_strips(call, splits);
  const unsigned strip_tiles = call.args[kArgStripTiles];
  if (index >= strips * strip_tiles) return {};

  const unsigned section_strips = call.args[kArgSectionStrips];
  const unsigned sections = call.args[kArgSections];
  const unsigned section = sections == 1 ? 0 : index / (section_strips * strip_tiles);
  const unsigned first_strip = section * section_strips;
  const unsigned width = min(section_strips, strips - first_strip);
  const unsigned within = index - first_strip * strip_tiles;
  const unsigned strip = first_strip + within % width;
  const bool is_falling = call.args[kArgIsDynamic] != 0 || (sections - section) % 2 == 1;
  const int cluster_tokens = cluster_size() * kTileTokens;
  const int token =
      (is_falling ? strip_tiles - 1 - within / width : within / width) * cluster_tokens;
  Tile tile = {.batch = static_cast<int>(strip / kHeadPacks),
               .head = static_cast<int>(strip % kHeadPacks * kTileHeads),
               .token = token + cluster_rank() * kTileTokens,
               .end_key = call.kv_len - max(call.q_len - token - cluster_tokens, 0)};
  if (splits > 1) {
    const unsigned blocks = ak::ceil_div(tile.end_key, kBlockKeys);
    tile.split = strip / kHeadPacks % splits;
    tile.batch = strip / kHeadPacks / splits;
    tile.first_key = blocks * tile.split / splits * kBlockKeys;
    tile.end_key = min(tile.end_key, blocks * (tile.split + 1) / splits * kBlockKeys);
  }
  return tile;
}

// Keys are walked backwards from the diagonal, a block at a time.
__device__ inline int last_block_start(const Tile& tile) {
  return (tile.end_key - 1) & -kBlockKeys;
}

}  // namespace prefill
