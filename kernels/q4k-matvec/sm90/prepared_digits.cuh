#pragma once

// As BlockDigits, with fewer instructions once x has come: a lane works out its addresses while it
// waits, and trades units and sums through shared memory along with the digits.

#include "digits.cuh"

// An address in shared memory that the compiler may not work out later than here.
template <typename T>
class Pinned {
 public:
  Pinned() = default;

  __device__ Pinned(const void* pointer) : address_(ptx::shared_address(pointer)) {
    ptx::pin(address_);
  }

  __device__ T* get(uint32_t offset_bytes = 0) const {
    return static_cast<T*>(__cvta_shared_to_generic(address_ + offset_bytes));
  }

 private:
  uint32_t address_;
};

class PreparedExchange {
 public:
  static constexpr int kZeros = 18;  // As far as a lane's reads reach, from any start in a line.

  struct alignas(16) Memory {
    DigitPlanes digits;
    uint4 zeros[kZeros];
    float units[2][2][kMmas];  // By pair of columns, by half of the quad, and by MMA.
    float sums[8];
  };

  __device__ explicit PreparedExchange(Memory& memory) {
    const unsigned lane = threadIdx.x, group = lane / 4, half = lane / 2 % 2, odd = lane % 2;
    if (lane < kZeros) memory.zeros[lane] = {};
    const unsigned column = lane / 4;
    const uint4* plane = reinterpret_cast<const uint4*>(memory.digits.planes[column % kDigits]);
    // The zeros come from the banks that the neighbouring lanes leave free.
    const uint4* zeros = memory.zeros + (2 * column + 4 * half) % 8;
    digits_to_ = &memory.digits.planes[0][lane];
    operands_from_ = (column / kDigits == half ? plane + 4 * half : zeros) + odd;
    factor_to_ =
        half ? &memory.sums[group] : &memory.units[odd][group / 2 % 2][group / 4 * 2 + group % 2];
    units_from_ = memory.units[odd][half];
    sums_from_ = &memory.sums[4 * odd + 2 * half];
    unit_shift_ = 16 * odd - group % 2 * 4;
    ptx::pin(unit_shift_);
  }

  __device__ Digits convert(const LaneValues& values) const {
    const Group group(values);
    const float unit = group.unit(static_cast<int>(unit_shift_));
    *factor_to_.get() = quarter() < 2 ? unit : group.sum;
    const uint4 first = group.digits_of(values.first), second = group.digits_of(values.second);
    asm volatile("" ::: "memory");  // Keeps the store above ahead of these.
    *digits_to_.get(0 * kPlaneBytes) = {first.x, second.x};
    *digits_to_.get(1 * kPlaneBytes) = {first.y, second.y};
    *digits_to_.get(2 * kPlaneBytes) = {first.z, second.z};
    *digits_to_.get(3 * kPlaneBytes) = {first.w, second.w};
    __syncwarp();

    Digits x;
#pragma unroll
    for (int i = 0; i < kMmas; ++i) x.operands[i] = operands_from_.get()[i / 2 * 8 + i % 2 * 2];
    const float4 units = *units_from_.get();
    x.units[0] = units.x, x.units[1] = units.y, x.units[2] = units.z, x.units[3] = units.w;
    x.sums = *sums_from_.get();
    return x;
  }

 private:
  static constexpr int kPlaneBytes = sizeof(DigitPlanes) / kDigits;

  Pinned<uint2> digits_to_;
  Pinned<uint4> operands_from_;
  Pinned<float> factor_to_;  // Two lanes of a group store its units, and two its sum.
  Pinned<float4> units_from_;
  Pinned<float2> sums_from_;
  uint32_t unit_shift_;  // For the place of the lane's digits, and an odd group's factor of 16.
};
