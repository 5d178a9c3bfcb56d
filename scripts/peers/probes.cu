// What the card can do at best: reading memory, and keeping the tensor cores busy.
#include <cuda_runtime_api.h>

#include <autokernel/tensor_rate.cuh>

namespace {

constexpr int kThreads = 512;
constexpr int kLoadsInFlight = 4;

// `sink` is null, which the compiler must not know.
__global__ void __launch_bounds__(kThreads)
    read_chunks(const uint4* data, long long chunks, unsigned* sink) {
  constexpr int kStep = kThreads * kLoadsInFlight;
  unsigned seen = 0;
  for (long long first = 1LL * blockIdx.x * kStep + threadIdx.x; first < chunks;
       first += 1LL * gridDim.x * kStep) {
    uint4 words[kLoadsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * kThreads < chunks) words[i] = __ldcs(data + first + i * kThreads);
    }
    for (const uint4& word : words) seen ^= word.x ^ word.y ^ word.z ^ word.w;
  }
  if (seen == 1 && sink != nullptr) *sink = seen;
}

}  // namespace

// Both return a cudaError_t.
extern "C" int launch_read(const void* data, long long bytes, int most_blocks,
                           cudaStream_t stream) {
  const long long chunks = bytes / sizeof(uint4);
  const long long steps = (chunks - 1) / (kThreads * kLoadsInFlight) + 1;
  const long long blocks = steps < most_blocks ? steps : most_blocks;
  read_chunks<<<blocks, kThreads, 0, stream>>>(static_cast<const uint4*>(data), chunks, nullptr);
  return cudaGetLastError();
}

extern "C" int launch_products(int blocks, double* operations, cudaStream_t stream) {
  constexpr int kWarps = 8;
  multiply_zeros<<<blocks, 32 * kWarps, 0, stream>>>({});
  *operations = 1.0 * blocks * kWarps * ak::kTensorOperationsPerWarp;
  return cudaGetLastError();
}
