#pragma once

// The harness's own kernels, which know nothing of any target.

#include <autokernel/elements.cuh>

namespace ak {

__device__ void count(unsigned* total, unsigned found) {
  if (found > 0) atomicAdd(total, found);
}

__device__ bool is_forbidden(const Elements& values, long long i, bool may_be_infinite) {
  if (!values.are_floats()) return values.dtype == Dtype::boolean && values.bits(i) > 1;
  const float size = fabsf(values[i]);
  return !(may_be_infinite ? size <= INFINITY : size < INFINITY);
}

__device__ void idle_for(uint64_t nanoseconds) {
#ifdef __CUDA_ARCH__
  const auto now = [] {
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (const uint64_t start = now(); now() - start < nanoseconds;) __nanosleep(500);
#endif
}

}  // namespace ak

// NaN marks what a kernel must not use, and an infinity masks, so they stay.
extern "C" __global__ void twist_values(const ak::TwistRequest request) {
  const ak::ValueChange change = request.change;
  const ak::Elements values(request.span);
  for (long long i = ak::grid_thread(); i < values.count; i += ak::grid_threads()) {
    float value = values[i];
    const unsigned draw = ak::random_bits(request.span.value, i / change.run_elements);
    if (!(fabsf(value) < INFINITY) || draw % change.one_in != 0) continue;
    if (change.kind == ak::TwistKind::set) value = 1;
    values.set(i, change.value * (change.kind == ak::TwistKind::give_sign ? fabsf(value) : value));
  }
}

extern "C" __global__ void make_nans_stale(const ak::SpanRequest span) {
  const ak::Elements values(span);
  if (!values.are_floats()) return;
  for (long long i = ak::grid_thread(); i < values.count; i += ak::grid_threads()) {
    if (values[i] != values[i]) values.set_bits(i, values.filled_with(ak::kStaleByte));
  }
}

// Leaves NaN in `bytes` of shared memory, for a kernel that reads what it has not written.
extern "C" __global__ void poison_shared(const ak::SpanRequest span) {
  extern __shared__ unsigned words[];
  for (int i = threadIdx.x; i < span.bytes / 4; i += blockDim.x) {
    static_cast<volatile unsigned*>(words)[i] = ~0U;
  }
}

// Poison is a NaN in every float format. An integer may be right to equal it, so that is unwritten
// only if `earlier`, the result of a call on stale outputs, is still stale there.
extern "C" __global__ void scan_output(const ak::ScanRequest request) {
  unsigned unwritten = 0;
  unsigned not_finite = 0;
  const ak::Elements values(request.span);
  const ak::Elements earlier(request.span, request.earlier);
  const uint64_t poison = values.filled_with(ak::kPoisonByte);
#pragma unroll 8
  for (long long i = ak::grid_thread(); i < values.count; i += ak::grid_threads()) {
    if (values.bits(i) == poison) {
      unwritten += request.earlier == 0 || earlier.bits(i) == values.filled_with(ak::kStaleByte);
    } else {
      not_finite += ak::is_forbidden(values, i, request.may_be_infinite);
    }
  }
  auto* findings = reinterpret_cast<ak::Findings*>(request.span.result);
  ak::count(&findings->unwritten, unwritten);
  ak::count(&findings->not_finite, not_finite);
}

// `earlier` is the tensor before the call. What has not changed may be NaN, as in an unused slot.
extern "C" __global__ void scan_updated(const ak::ScanRequest request) {
  unsigned long long changed = 0;
  unsigned not_finite = 0;
  const ak::Elements values(request.span);
  const ak::Elements earlier(request.span, request.earlier);
  for (long long i = ak::grid_thread(); i < values.count; i += ak::grid_threads()) {
    if (values.bits(i) == earlier.bits(i)) continue;
    ++changed;
    not_finite += ak::is_forbidden(values, i, request.may_be_infinite);
  }
  ak::count(&reinterpret_cast<ak::Findings*>(request.span.result)->not_finite, not_finite);
  if (changed > 0) atomicAdd(reinterpret_cast<unsigned long long*>(request.changed), changed);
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
  const ak::Elements first(span);
  ak::Elements next = first;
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
  ak::idle_for(span.value);
}

// Stands for the call before one that overlaps it: lets that start at once, and writes what it
// needs only much later. Until then, nothing may have touched the decoys.
extern "C" __global__ void deliver_late(const ak::DeliveryRequest request) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
  ak::idle_for(200'000);
  unsigned touched = 0;
  for (int index = 0; index < request.span_count; ++index) {
    const ak::LateSpan span = reinterpret_cast<const ak::LateSpan*>(request.spans)[index];
    auto* live = reinterpret_cast<uint4*>(span.live);
    for (long long i = ak::grid_thread(); i < span.bytes / 16; i += ak::grid_threads()) {
      const uint4 found = __ldcg(live + i);
      const uint4 decoy = reinterpret_cast<const uint4*>(span.decoy)[i];
      touched |=
          (found.x ^ decoy.x) | (found.y ^ decoy.y) | (found.z ^ decoy.z) | (found.w ^ decoy.w);
      live[i] = reinterpret_cast<const uint4*>(span.real)[i];
    }
  }
  ak::count(reinterpret_cast<unsigned*>(request.written_early), touched != 0);
}
