#pragma once

// The tensors of a size, and the hidden sizes.

#include <autokernel/target.cuh>

#include "batch.cuh"

namespace paged {

constexpr int kElementBytes = sizeof(ak::Element);

enum Axis { kHead, kSlot, kPage, kSequence, kAxes };

// A tensor of rows as it is allocated. With a seed its axes lie in any order, and are padded.
struct Storage {
  __device__ Storage(const long long (&lengths)[kAxes], int free_axes, uint64_t seed, bool is_far) {
    constexpr int kAlignment = 16 / kElementBytes;
    ak::Random random(seed);
    const auto sometimes = [&](int one_in) { return seed != 0 && random.between(1, one_in) == 1; };
    int order[kAxes] = {kHead, kSlot, kPage, kSequence};  // The innermost first.
    for (int i = 0; i < 3; ++i) {
      if (is_far || !sometimes(2)) continue;
      int* const inner = order + random.between(0, free_axes - 2);
      const int outer = inner[1];
      inner[1] = inner[0];
      inner[0] = outer;
    }
    first = sometimes(2) ? kAlignment * random.between(1, 7) : 0;
    // vLLM keeps each row of V behind its row of K.
    long long elements = sometimes(4) ? 2 * ak::kHeadDim : ak::kHeadDim;
    for (const int axis : order) {
      strides[axis] = elements + (sometimes(6) ? kAlignment * random.between(1, 9) : 0);
      if (lengths[axis] > 1) elements = strides[axis] * lengths[axis];
    }
    extent = {kElementBytes * (first + elements)};
    if (is_far) spread(lengths[kPage]);
  }

  // Puts the last page 2^32 elements from the first, with nothing mapped between the pages.
  __device__ void spread(long long pages) {
    constexpr long long kGranule = 1 << 20;
    constexpr int kMostPieces = 32;
    if (pages == 1 || pages > kMostPieces) return;
    const long long stride = ak::ceil_div((1LL << 32) / (pages - 1), kGranule) * kGranule;
    if (stride < strides[kPage] + 2 * kGranule) return;
    extent = {kElementBytes * (first + strides[kPage]), pages, kElementBytes * stride};
    strides[kPage] = stride;
  }

  long long first;
  long long strides[kAxes];
  ak::Extent extent;
};

__device__ inline uint64_t layout_seed(const ak::Size& size, int tensor) {
  return size.layout == 0 ? 0 : ak::random_bits(size.layout, 1 + tensor);
}

__device__ inline void describe_cache(const ak::Size& size, const Cache& cache, int tensor,
                                      ak::CacheLayout& layout, ak::Extent& extent) {
  const bool is_own = cache.kind == Cache::kOwn;
  const bool is_packed = cache.kind == Cache::kPacked;
  const Storage storage(
      {ak::kKvHeads, is_packed ? cache.pages * cache.page_slots : cache.page_slots,
       is_packed ? 1
       : is_own  ? cache.width
                 : cache.pages,
       is_own ? size.batch : 1},
      is_packed ? 2 : 3, layout_seed(size, tensor), size.far);
  layout = {.first = storage.first,
            .sequence = is_own ? storage.strides[kSequence] : 0,
            .page = storage.strides[is_packed ? kSlot : kPage],
            .slot = storage.strides[kSlot],
            .head = storage.strides[kHead]};
  extent = storage.extent;
  layout.end = ((extent.pieces - 1) * extent.piece_stride_bytes + extent.bytes) / kElementBytes;
}

// The sum of j, held between 0 and `most`, over all j below `end`.
__device__ inline double sum_of_clamped(double end, double most) {
  const double rising = fmin(fmax(end, 0.0), most);
  return rising * (rising - 1) / 2 + fmax(end - most, 0.0) * most;
}

struct Totals {
  long long tokens;
  double keys = 0;
  double pairs = 0;
};

__device__ inline Totals totals_of(const ak::Size& size, const ak::Problem& problem) {
  const long long shared_keys = size.shared_pages * size.page_size;
  Totals totals{.tokens = used_tokens(size)};
  for (int i = 0; i < min(problem.batch, kPeriod); ++i) {
    const Lengths lengths = lengths_of(size, i);
    const long long repeats = ak::ceil_div(problem.batch - i, kPeriod);
    const auto keys_before = [&](double shift) {
      return sum_of_clamped(lengths.kv + shift, lengths.kv) -
             sum_of_clamped(lengths.kv - lengths.q + shift, lengths.kv);
    };
    totals.keys += repeats * max(lengths.kv - first_used_key(problem, lengths) - shared_keys, 0LL);
    totals.pairs +=
        repeats * (keys_before(problem.window_right + 1) - keys_before(-problem.window_left));
  }
  return totals;
}

}  // namespace paged

__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  using namespace paged;
  problem.batch = static_cast<int>(size.batch);
  set_features(size, problem);
  const Cache cache(size, problem);
  const Totals totals = totals_of(size, problem);
  if (totals.tokens * ak::kQHeads > 1 << 30 || cache.pages * cache.page_slots > 1 << 30) return;
  problem.tokens = static_cast<int>(padded_tokens(size, totals.tokens));
  const bool has_one_page =
      cache.kind == Cache::kPacked || (size.kv_len <= cache.page_slots && size.layout % 2 == 1);
  problem.page_size = has_one_page ? ak::kUnlimited : cache.page_slots;

  // An engine's bounds are often those of its graph, and its table is as wide as they are.
  const int slack = size.layout % 3 == 1 ? 1 + static_cast<int>(size.layout % 11) : 1;
  problem.max_q_len = static_cast<int>(size.q_len) + (size.layout % 5 == 1 ? 40 : 0);
  problem.max_kv_len = static_cast<int>(size.kv_len) * slack;
  problem.table_layout = {size.layout % 7,
                          ak::ceil_div(problem.max_kv_len, problem.page_size) + size.layout % 2};

  const auto extent_of = [&](ak::Tensor tensor) -> ak::Extent& {
    return description.tensors[static_cast<int>(tensor)];
  };
  // Tokens stand where pages do, so that they can be far apart.
  const Storage q({ak::kQHeads, 1, problem.tokens, 1}, 3, layout_seed(size, 0), size.far);
  problem.q_layout = {q.first, q.strides[kPage], q.strides[kHead]};
  extent_of(ak::Tensor::q) = q.extent;
  describe_cache(size, cache, 1, problem.k_layout, extent_of(ak::Tensor::k));
  describe_cache(size, cache, 2, problem.v_layout, extent_of(ak::Tensor::v));
  const long long rows = 1LL * problem.tokens * ak::kQHeads;
  extent_of(ak::Tensor::q_starts).bytes = 4 * (size.batch + 1);
  extent_of(ak::Tensor::kv_lens).bytes = 4 * size.batch;
  extent_of(ak::Tensor::page_table).bytes = 4 * problem.table_layout.offset(problem.batch, 0);
  extent_of(ak::Tensor::sinks).bytes = 4 * ak::kQHeads;
  extent_of(ak::Tensor::out).bytes = rows * ak::kHeadDim * kElementBytes;
  extent_of(ak::Tensor::lse).bytes = 4 * rows;

  description.operations = 4.0 * ak::kQHeads * ak::kHeadDim * totals.pairs;
  description.bytes = 2.0 * kElementBytes * ak::kHeadDim *
                      (totals.tokens * ak::kQHeads + totals.keys * ak::kKvHeads);
  description.hard_rounds = max(ak::ceil_div(ak::kFamilies, ak::kKvHeads), 2);
}

__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small) {
  using ak::HiddenSize;
  struct Range {
    long long low;
    long long high;
  };
  const auto draw = [&](Range on_cpu, Range on_gpu) {
    return random.between((small ? on_cpu : on_gpu).low, (small ? on_cpu : on_gpu).high);
  };
  const auto seed = [&] { return random.between(paged::kFirstDrawn, 99999); };
  const auto features = [&](int of_kind) {
    return seed() / paged::kKinds * paged::kKinds + of_kind;
  };

  ak::Size size;
  if (kind == HiddenSize::one_key) return size;
  // Most kinds start from a mixed batch.
  size.batch = draw({4, 5}, {5, 24});
  size.q_len = draw({5, 8}, {40, 400});
  size.kv_len = draw({17, 40}, {500, 3000});
  size.page_size = 1LL << draw({1, 4}, {3, 8});
  size.lengths = seed();
  const auto alone = [&](long long q_len, long long kv_len) {
    size.batch = 1;
    size.q_len = q_len;
    size.kv_len = max(kv_len, q_len);
  };

  switch (kind) {
    case HiddenSize::one_key:
    case HiddenSize::mixed:
      break;
    case HiddenSize::ragged_decode:
      size.batch = draw({7, 9}, {33, 100});
      size.q_len = 1;
      size.layout = seed();
      break;
    case HiddenSize::pages_of_one:
      size.page_size = 1;
      size.shared_pages = draw({2, 9}, {20, 64});
      break;
    case HiddenSize::odd_pages:
      size.page_size = draw({1, 6}, {1, 127}) * 2 + 1;
      size.layout = seed();
      break;
    case HiddenSize::pages_of_tiles:
      size.page_size = (2 * draw({1, 1}, {1, 3}) + 1) << draw({6, 6}, {4, 7});
      alone(draw({1, 2}, {1, 300}), size.page_size * draw({1, 1}, {2, 5}) + 7);
      break;
    case HiddenSize::many_pages:
      alone(1, draw({257, 270}, {66000, 70000}));
      size.page_size = 1;
      break;
    case HiddenSize::padded_decode:
    case HiddenSize::padded_draft:
      size.q_len = kind == HiddenSize::padded_decode ? 1 : random.between(2, 4);
      size.lengths |= 3;
      break;
    case HiddenSize::all_features:
      size.features = features(paged::kAllFeatures);
      break;
    case HiddenSize::featured_decode:
      alone(1, draw({300, 340}, {5000, 20000}));
      size.features = features(paged::kAllFeatures);
      break;
    case HiddenSize::drawn_features:
      size.features = seed();
      size.layout = seed();
      break;
    case HiddenSize::not_causal:
      size.features = features(paged::kNotCausal);
      break;
    case HiddenSize::draft:
      size.batch = draw({2, 2}, {2, 5});
      size.q_len = draw({2, 4}, {2, 9});
      size.kv_len = draw({65, 70}, {3000, 20000});
      size.shared_pages = 2;
      break;
    case HiddenSize::append:
      alone(draw({5, 6}, {10, 300}), draw({520, 560}, {4000, 20000}));
      size.features = random.between(0, 1) * seed();
      size.layout = seed();
      break;
    case HiddenSize::prefill:
      alone(draw({33, 35}, {1000, 5000}) | 1, 0);
      break;
    case HiddenSize::crowd:
      size.batch = draw({33, 35}, {520, 1500});
      size.q_len = draw({1, 1}, {1, 40});
      size.kv_len = draw({2, 3}, {2, 100});
      size.page_size = 4;
      break;
    case HiddenSize::long_decode:
      alone(1, draw({257, 300}, {66000, 140000}) | 1);
      break;
    case HiddenSize::far_decode:
    case HiddenSize::far_prefill:
      size.batch = 2;
      size.q_len = kind == HiddenSize::far_decode ? 1 : draw({5, 6}, {17, 20});
      size.page_size = small ? 4 : 256;
      size.kv_len = size.page_size * 3 + 1;
      size.far = 1;
      break;
  }
  return size;
}
