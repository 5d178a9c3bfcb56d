// The harness's own kernels: the ways into a target, and the scans that every target shares.
#include <autokernel/target.cuh>
#include <autokernel/tensor_rate.cuh>

#include "target.cu"

namespace ak {

static_assert(sizeof(Problem) <= sizeof(ProblemBytes), "a Problem has at most 256 bytes");
static_assert(sizeof(Problem) % 8 == 0, "pad Problem to a multiple of 8 bytes");

template <typename To, typename From>
__device__ To leading_bytes(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

__device__ Trial make_trial(const TrialRequest& request) {
  Address tensors[kMaxTensors];
  for (int i = 0; i < kMaxTensors; ++i) {
    tensors[i] = request.tensors[i] + blockIdx.y * request.copy_stride_bytes[i];
  }
  return {leading_bytes<WritableTensors>(tensors),
          leading_bytes<Size>(request.size),
          leading_bytes<Problem>(request.problem),
          random_bits(request.seed, blockIdx.y * request.seed_step),
          request.round,
          request.thorough != 0,
          reinterpret_cast<Findings*>(request.findings)};
}

template <typename T>
__device__ T* begin_of(const SpanRequest& span) {
  return reinterpret_cast<T*>(span.begin + blockIdx.y * span.copy_stride_bytes);
}

__device__ void count(unsigned* total, unsigned found) {
  if (found > 0) atomicAdd(total, found);
}

__device__ int element_bytes(Element element) {
  return element == Element::f32 ? 4 : 2;
}

__device__ uint32_t element_bits(const void* data, Element element, long long index) {
  return element == Element::f32 ? static_cast<const uint32_t*>(data)[index]
                                 : static_cast<const uint16_t*>(data)[index];
}

__device__ float element_value(const void* data, Element element, long long index) {
  const uint32_t bits = element_bits(data, element, index);
  return __uint_as_float(element == Element::f32 ? bits : bits << 16);
}

}  // namespace ak

extern "C" __global__ void __launch_bounds__(256)
    describe_sizes(const ak::DescribeRequest request) {
  const auto* sizes = reinterpret_cast<const ak::SizeFields*>(request.sizes);
  for (long long i = ak::grid_thread(); i < request.count; i += ak::grid_threads()) {
    ak::DescribeResult result = {};
    ak::Problem problem = {};
    describe(ak::leading_bytes<ak::Size>(sizes[i]), problem, result.description);
    memcpy(&result.problem, &problem, sizeof problem);
    result.problem_bytes = sizeof problem;
    reinterpret_cast<ak::DescribeResult*>(request.results)[i] = result;
  }
}

extern "C" __global__ void draw_hidden_size(const ak::HiddenSizeRequest request) {
  ak::Random random(request.seed);
  *reinterpret_cast<ak::Size*>(request.result) =
      hidden_size(static_cast<ak::HiddenSize>(request.index), random, request.small != 0);
}

extern "C" __global__ void __launch_bounds__(256) fill_trial(const ak::TrialRequest request) {
  fill_inputs(ak::make_trial(request));
}

extern "C" __global__ void __launch_bounds__(256) compare_trial(const ak::TrialRequest request) {
  compare_outputs(ak::make_trial(request));
}

// NaN marks what a kernel must not use, so it stays.
extern "C" __global__ void twist_values(const ak::TwistRequest request) {
  const auto& [span, change] = request;
  const long long elements = span.bytes / ak::element_bytes(span.element);
  for (long long i = ak::grid_thread(); i < elements; i += ak::grid_threads()) {
    float value = ak::element_value(ak::begin_of<void>(span), span.element, i);
    const unsigned draw = ak::random_bits(span.value, i / change.run_elements);
    if (value != value || draw % change.one_in != 0) continue;
    if (change.kind == ak::TwistKind::set) value = 1;
    value = change.value * (change.kind == ak::TwistKind::give_sign ? fabsf(value) : value);
    if (span.element == ak::Element::f32) {
      ak::begin_of<float>(span)[i] = value;
    } else {
      ak::begin_of<__nv_bfloat16>(span)[i] = __float2bfloat16(value);
    }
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
  const bool is_wide = span.element == ak::Element::f32;
  const uint32_t exponent = is_wide ? 0x7F800000 : 0x7F80;
  const long long elements = span.bytes / ak::element_bytes(span.element);
  unsigned unwritten = 0;
  unsigned not_finite = 0;
#pragma unroll 8
  for (long long i = ak::grid_thread(); i < elements; i += ak::grid_threads()) {
    const uint32_t bits = ak::element_bits(ak::begin_of<void>(span), span.element, i);
    if (bits == (is_wide ? 0xFFFFFFFF : 0xFFFF)) {
      ++unwritten;
    } else if ((bits & exponent) == exponent) {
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
  const char* first = ak::begin_of<char>(span);
  const long long elements = span.bytes / ak::element_bytes(span.element);
  unsigned differing = 0;
  for (long long run = ak::grid_thread(); run * kRun < elements; run += ak::grid_threads()) {
    float norm = 0;
    float difference = 0;
    for (long long i = run * kRun; i < min((run + 1) * kRun, elements); ++i) {
      const float a = ak::element_value(first, span.element, i);
      const float b = ak::element_value(first + span.copy_stride_bytes, span.element, i);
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
