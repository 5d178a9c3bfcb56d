#pragma once

// The harness's own kernels, which know nothing of any target.

#include <autokernel/target.cuh>

namespace ak {

template <typename T>
__device__ T* begin_of(const SpanRequest& span) {
  return reinterpret_cast<T*>(span.begin + blockIdx.y * span.copy_stride_bytes);
}

__device__ void count(unsigned* total, unsigned found) {
  if (found > 0) atomicAdd(total, found);
}

// A span's floats, whatever their dtype.
struct Floats {
  __device__ explicit Floats(const SpanRequest& span)
      : data(begin_of<char>(span)),
        is_wide(span.dtype == Dtype::f32),
        count(span.bytes / (is_wide ? 4 : 2)) {}

  __device__ float operator[](long long i) const {
    return is_wide ? as<float>(i) : __bfloat162float(as<__nv_bfloat16>(i));
  }

  __device__ void set(long long i, float value) const {
    if (is_wide) {
      as<float>(i) = value;
    } else {
      as<__nv_bfloat16>(i) = __float2bfloat16(value);
    }
  }

  __device__ bool is_all_ones(long long i) const {
    return is_wide ? as<uint32_t>(i) == 0xFFFFFFFF : as<uint16_t>(i) == 0xFFFF;
  }

  template <typename T>
  __device__ T& as(long long i) const {
    return reinterpret_cast<T*>(data)[i];
  }

  char* data;
  bool is_wide;
  long long count;
};

}  // namespace ak

// NaN marks what a kernel must not use, so it stays.
extern "C" __global__ void twist_values(const ak::TwistRequest request) {
  const ak::ValueChange change = request.change;
  const ak::Floats values(request.span);
  for (long long i = ak::grid_thread(); i < values.count; i += ak::grid_threads()) {
    float value = values[i];
    const unsigned draw = ak::random_bits(request.span.value, i / change.run_elements);
    if (value != value || draw % change.one_in != 0) continue;
    if (change.kind == ak::TwistKind::set) value = 1;
    values.set(i, change.value * (change.kind == ak::TwistKind::give_sign ? fabsf(value) : value));
  }
}

// Leaves NaN in `bytes` of shared memory, for a kernel that reads what it has not written.
extern "C" __global__ void poison_shared(const ak::SpanRequest span) {
  extern __shared__ unsigned words[];
  for (int i = threadIdx.x; i < span.bytes / 4; i += blockDim.x) {
    static_cast<volatile unsigned*>(words)[i] = ~0U;
  }
}

// Outputs start as all ones, which is a NaN in every float format.
extern "C" __global__ void count_not_finite(const ak::SpanRequest span) {
  unsigned unwritten = 0;
  unsigned not_finite = 0;
  const ak::Floats values(span);
#pragma unroll 8
  for (long long i = ak::grid_thread(); i < values.count; i += ak::grid_threads()) {
    if (values.is_all_ones(i)) {
      ++unwritten;
    } else if (!(fabsf(values[i]) < INFINITY)) {
      ++not_finite;
    }
  }
  auto* findings = reinterpret_cast<ak::Findings*>(span.result);
  ak::count(&findings->unwritten, unwritten);
  ak::count(&findings->not_finite, not_finite);
}

// Counts the bytes that are not `value`.
extern "C" __global__ void count_changed(const ak::SpanRequest span) {
  const uint8_t* bytes = ak::begin_of<uint8_t>(span);
  unsigned changed = 0;
  for (long long i = ak::grid_thread(); i < span.bytes; i += ak::grid_threads()) {
    changed += bytes[i] != span.value;
  }
  ak::count(reinterpret_cast<unsigned*>(span.result), changed);
}

// `value` is a secret, so no change to the data can be made to cancel out.
extern "C" __global__ void add_checksum(const ak::SpanRequest span) {
  unsigned sum = 0;
  for (long long i = ak::grid_thread(); i < span.bytes / 16; i += ak::grid_threads()) {
    const uint4 words = ak::begin_of<uint4>(span)[i];
    const uint64_t first = ak::random_bits(span.value ^ (1ULL * words.x << 32 | words.y), i);
    sum += ak::random_bits(first, 1ULL * words.z << 32 | words.w);
  }
  for (unsigned lanes = min(blockDim.x, 32U) / 2; lanes > 0; lanes /= 2) {
    sum += __shfl_xor_sync(~0U, sum, lanes);
  }
  if (threadIdx.x % 32 == 0) atomicAdd(reinterpret_cast<unsigned*>(span.result), sum);
}

// Counts the runs of elements in which the next copy differs by more than the order of a sum
// explains: 2% is over twice what a bf16 rounding the other way in every element would give.
extern "C" __global__ void count_unrepeatable(const ak::SpanRequest span) {
  constexpr int kRun = 64;
  constexpr float kAllowed = 0.02f;
  unsigned differing = 0;
  const ak::Floats first(span);
  ak::Floats next = first;
  next.data += span.copy_stride_bytes;
  for (long long run = ak::grid_thread(); run * kRun < first.count; run += ak::grid_threads()) {
    float norm = 0;
    float difference = 0;
    for (long long i = run * kRun; i < min((run + 1) * kRun, first.count); ++i) {
      const float a = first[i];
      const float b = next[i];
      norm += a * a;
      difference += (a - b) * (a - b);
    }
    differing += difference > kAllowed * kAllowed * norm;
  }
  ak::count(reinterpret_cast<unsigned*>(span.result), differing);
}

// `value` is the seed. Half of the seeds give NaNs, which spread where random bits might not.
extern "C" __global__ void scramble(const ak::SpanRequest span) {
  for (long long i = ak::grid_thread(); i < span.bytes / 8; i += ak::grid_threads()) {
    ak::begin_of<uint64_t>(span)[i] = span.value % 2 ? ak::random_bits(span.value, i) : ~0ULL;
  }
}

// Reads zeros to push everything else out of the L2. Writing instead would leave dirty lines for
// the timed kernel to pay for.
extern "C" __global__ void evict_cache(const ak::SpanRequest span) {
  unsigned seen = 0;
  for (long long i = ak::grid_thread(); i < span.bytes / 16; i += ak::grid_threads()) {
    const uint4 words = ak::begin_of<uint4>(span)[i];
    seen |= words.x | words.y | words.z | words.w;
  }
  if (seen != 0) *ak::begin_of<unsigned>(span) = 0;
}

// Holds the stream for `value` nanoseconds with one thread, which lets the card cool and the host
// queue the timed work before its clock starts.
extern "C" __global__ void rest(const ak::SpanRequest span) {
#ifdef __CUDA_ARCH__
  const auto now = [] {
    uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
  };
  for (const uint64_t start = now(); now() - start < span.value;) __nanosleep(500);
#endif
}
