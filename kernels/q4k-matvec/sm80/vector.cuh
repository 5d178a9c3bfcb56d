#pragma once

// x in fixed point, so that one dp4a multiplies four weights as they are stored. Each group of 32
// values is scaled to its largest, and each value is three bytes, or digits. That keeps 22 bits.

#include <autokernel/ptx/sm80.cuh>

// A lane works on two groups, which share their bytes of the weights.
constexpr int kLaneColumns = 2 * ak::kGroupWeights;
constexpr int kGroupQuads = ak::kGroupWeights / 4;

// A block's x is the lane.
__device__ inline int flat_thread() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * 32 + threadIdx.x;
}

__device__ inline int flat_threads() {
  return blockDim.z * blockDim.y * 32;
}

// Each four values, a quad, take 16 bytes of shared memory: first as floats, then as a word for
// each digit and a word that holds a figure of the whole group.
class SharedVector {
 public:
  __host__ __device__ static constexpr int chunks(int columns) { return place(columns / 4); }

  __device__ SharedVector(uint4* memory, int columns) : memory_(memory), quads_(columns / 4) {}

  __device__ void start_copy(const float* x) {
    for (int quad = flat_thread(); quad < quads_; quad += flat_threads()) {
      ptx::cp_async_if(memory_ + place(quad), reinterpret_cast<const uint4*>(x) + quad, true);
    }
    ptx::cp_async_commit_group();
  }

  // Each thread converts what it copied. Whole warps take part, since a row is whole blocks.
  __device__ void convert() {
    for (int quad = flat_thread(); quad < quads_; quad += flat_threads()) {
      uint4& chunk = memory_[place(quad)];
      chunk = to_digits(__builtin_bit_cast(float4, chunk));
    }
  }

  __device__ const uint4* group(int index) const { return memory_ + place(index * kGroupQuads); }

 private:
  // A chunk of padding after each lane's columns keeps the lanes in different banks.
  __host__ __device__ static constexpr unsigned place(unsigned quad) {
    return quad + quad / (kLaneColumns / 4);
  }

  __device__ static uint4 to_digits(float4 x) {
    // A group's sum of products stays under 32 * 15 * 2^22, which fits an int.
    constexpr float kLargestInteger = 1 << 22;
    constexpr float kLeastMaximum = 1e-30f;
    float sum = (x.x + x.y) + (x.z + x.w);
    float top = fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
#pragma unroll
    for (int lanes = 1; lanes < kGroupQuads; lanes *= 2) {
      sum += __shfl_xor_sync(~0U, sum, lanes);
      top = fmaxf(top, __shfl_xor_sync(~0U, top, lanes));
    }
    const float unit = fmaxf(top, kLeastMaximum) * (1 / kLargestInteger);
    const float inverse = __fdividef(1, unit);
    const auto integer = [inverse](float value) { return __float2int_rn(value * inverse); };
    const int a = integer(x.x), b = integer(x.y), c = integer(x.z), d = integer(x.w);
    const uint32_t first_low = __byte_perm(a, b, 0x5140);
    const uint32_t second_low = __byte_perm(c, d, 0x5140);
    return {__byte_perm(first_low, second_low, 0x5410), __byte_perm(first_low, second_low, 0x7632),
            __byte_perm(__byte_perm(a, b, 0x62), __byte_perm(c, d, 0x62), 0x5410),
            __float_as_uint(threadIdx.x % 2 == 0 ? unit : sum)};
  }

  uint4* memory_;
  int quads_;
};

// One group of x, in a lane's registers.
class VectorGroup {
 public:
  __device__ explicit VectorGroup(const uint4* chunks) {
#pragma unroll
    for (int i = 0; i < kGroupQuads; ++i) quads_[i] = chunks[i];
  }

  __device__ float sum() const {
    return __uint_as_float(quads_[1].w);
  }

  // With the four bits at kShift in each of 32 bytes. Only the highest digit has a sign.
  template <int kShift>
  __device__ float dot(const uint32_t (&bytes)[kGroupQuads]) const {
    uint32_t low = 0;
    uint32_t middle = 0;
    int high = 0;
#pragma unroll
    for (int i = 0; i < kGroupQuads; ++i) {
      const uint32_t quants = bytes[i] >> kShift & 0x0F0F0F0F;
      low = __dp4a(quants, quads_[i].x, low);
      middle = __dp4a(quants, quads_[i].y, middle);
      high = __dp4a(static_cast<int>(quants), static_cast<int>(quads_[i].z), high);
    }
    const int total = (high * 256 + middle) * 256 + low;
    return static_cast<float>(total) * __uint_as_float(quads_[0].w);
  }

 private:
  uint4 quads_[kGroupQuads];
};
