#pragma once

// What a size stands for: its sequences' lengths, its features, and the shape of its cache.

#include <autokernel/target.cuh>

namespace paged {

struct Lengths {
  int q;
  int kv;
};

enum Pattern { kEqual, kEvenSteps, kGeometricSteps, kMixed, kFirstDrawn };

// Lengths repeat after this many sequences, so that a sum over a large batch is quick.
constexpr int kPeriod = 256;

__device__ inline Lengths drawn_lengths(const ak::Size& size, ak::Random random) {
  const long long q_kind = random.between(0, 7);
  const long long q = q_kind == 0   ? 0
                      : q_kind < 4  ? 1
                      : q_kind == 4 ? random.between(2, 9)
                                    : random.between(1, size.q_len);
  const long long any = random.between(1, size.kv_len);
  const long long kinds[] = {
      0, q, q, any / 64 * 64 + random.between(0, 1), any / 16 * 16, random.between(1, 20)};
  const long long kv_kind = random.between(0, 11);
  return {static_cast<int>(min(q, size.q_len)),
          static_cast<int>(min(kv_kind < 6 ? kinds[kv_kind] : any, size.kv_len))};
}

// As in a graph that was captured for q_len tokens of each sequence, though some have fewer or
// none.
__device__ inline bool is_padded_in_full(const ak::Size& size) {
  return size.lengths >= kFirstDrawn && size.lengths % 4 == 3 && size.q_len <= 4;
}

// The last of a period is the longest.
__device__ inline Lengths lengths_of(const ak::Size& size, int index) {
  const int last = min(static_cast<int>(size.batch), kPeriod) - 1;
  index %= kPeriod;
  if (size.lengths == kEqual || index == last) {
    return {static_cast<int>(size.q_len), static_cast<int>(size.kv_len)};
  }
  if (size.lengths >= kFirstDrawn) {
    if (index == 0 && is_padded_in_full(size)) return {0, static_cast<int>(size.kv_len)};
    return drawn_lengths(size, ak::Random(ak::random_bits(size.lengths, index)));
  }
  const long long shortest = min(size.shortest, size.kv_len);
  long long kv = shortest + (size.kv_len - shortest) * index / last;
  if (size.lengths == kGeometricSteps) {
    const double growth = pow(1.0 * size.kv_len / shortest, 1.0 * index / last);
    kv = min(static_cast<long long>(shortest * growth + 0.5), size.kv_len);
  }
  const bool is_decode = size.lengths == kMixed && index % 8 != 7;
  return {is_decode ? 1 : static_cast<int>(min(size.q_len, kv)), static_cast<int>(kv)};
}

// Size::features, modulo kKinds.
enum FeatureKind { kAllFeatures = 1, kNotCausal, kKinds = 8 };

__device__ inline void set_features(const ak::Size& size, ak::Problem& problem) {
  const bool slides = ak::kWindow > 0 && !(ak::kFullLayers && size.full_layer);
  problem.window_left = slides ? ak::kWindow - 1 : ak::kUnlimited;
  problem.window_right = 0;
  problem.has_sinks = ak::kSinks;
  problem.scale = 1 / sqrtf(ak::kHeadDim);
  problem.softcap = ak::kSoftcap;
  if (size.features == 0) return;

  ak::Random random(size.features);
  const long long kind = size.features % kKinds;
  const auto is_on = [&] { return random.between(0, 1) == 0 || kind == kAllFeatures; };
  const auto width = [&] {
    const long long widest = kind == kAllFeatures ? size.kv_len * 3 / 4 : size.kv_len;
    const bool is_narrow = random.between(0, 2) == 0 && kind != kAllFeatures;
    return static_cast<int>(is_narrow ? random.between(0, 20) : random.between(widest / 2, widest));
  };
  problem.window_left = is_on() ? width() : ak::kUnlimited;
  if (kind == kNotCausal) problem.window_right = is_on() ? width() + 1 : ak::kUnlimited;
  problem.has_sinks = is_on();
  if (is_on()) problem.scale *= random.between(0, 1) ? random.between(3, 8) * 0.1f : 2.3f;
  problem.softcap = is_on() ? random.between(20, 500) * 0.1f : 0;
}

// The first key that any of a sequence's queries sees.
__device__ inline int first_used_key(const ak::Problem& problem, Lengths lengths) {
  return lengths.q == 0 ? lengths.kv : max(lengths.kv - lengths.q - problem.window_left, 0);
}

// Each sequence has room for `width` pages, which a trial shuffles. As in an engine, a pool keeps
// none from before the window, so entry e of a table has the room e % width.
struct Cache {
  enum Kind {
    kPool,    // As in vLLM and SGLang. Shared pages come on top.
    kOwn,     // Each sequence has its own pages, as in transformers.
    kPacked,  // Sequences follow each other, and a page's number is its first slot.
  };

  __device__ Cache(const ak::Size& size, const ak::Problem& problem) {
    const uint64_t draw = size.layout == 0 ? 7 : ak::random_bits(size.layout, 0) % 8;
    kind = size.shared_pages > 0 || size.far || draw > 1 ? kPool : draw == 0 ? kOwn : kPacked;
    page_slots = static_cast<int>(kind == kPacked ? size.kv_len : size.page_size);
    width = static_cast<int>(ak::ceil_div(size.kv_len, page_slots));
    if (kind == kPool && size.shared_pages == 0) {
      const long long seen = problem.window_left + size.q_len;
      width = static_cast<int>(min(ak::ceil_div(seen, page_slots) + 1, 1LL * width));
    }
    shared_pages = min(static_cast<int>(size.shared_pages), width);
    pages = size.batch * width + shared_pages;
  }

  Kind kind;
  int page_slots;
  int width;
  int shared_pages;
  long long pages;
};

// With the padding of a graph that was captured for more.
__device__ inline long long padded_tokens(const ak::Size& size, long long used) {
  if (is_padded_in_full(size)) return size.batch * size.q_len;
  return used + (size.lengths < kFirstDrawn ? 0 : size.lengths % 4);
}

__device__ inline long long used_tokens(const ak::Size& size) {
  long long tokens = 0;
  for (int i = 0; i < size.batch && i < kPeriod; ++i) {
    tokens += ak::ceil_div(size.batch - i, kPeriod) * lengths_of(size, i).q;
  }
  return tokens;
}

}  // namespace paged
