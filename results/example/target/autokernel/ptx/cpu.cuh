#pragma once

// What the instructions of <autokernel/ptx/sm80.cuh> are on the CPU device, in plain C++.
//
// It is stricter than a card, so that a fault shows every time. From the start of a copy until its
// thread waits for it, the destination holds NaN. An address that is misaligned, or outside shared
// memory, ends the kernel.

#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <string.h>

#include <autokernel/kernel.cuh>

namespace ptx {
namespace detail {

// Every lane gives a value, and can read all of them until the warp's next meeting but one.
template <typename T>
class Lanes {
 public:
  explicit Lanes(const T& own) {
    static T slots[32][2];
    static int turns[32];
    T* const slot = &slots[autokernel_host->lane][turns[autokernel_host->lane] ^= 1];
    *slot = own;
    slots_ = autokernel_host->meet_warp(reinterpret_cast<uintptr_t>(slot));
  }

  const T& operator[](int lane) const { return *reinterpret_cast<const T*>(slots_[lane]); }

  const int g = autokernel_host->lane / 4;
  const int t = autokernel_host->lane % 4;

 private:
  const unsigned long long* slots_;
};

// Dynamic and static shared memory lie apart on the host. Each has a range of 32-bit addresses.
constexpr uint32_t kRangeBytes = 1 << 20;

inline char* static_range() {
  const auto inside = reinterpret_cast<uintptr_t>(&autokernel_static_shared);
  return reinterpret_cast<char*>((inside - kRangeBytes / 2) & -uintptr_t{1024});
}

inline void* shared_chunk(uint32_t address) {
  const uint32_t offset = address % kRangeBytes;
  if (address % 16 != 0 || address >= 2 * kRangeBytes) __trap();
  if (address >= kRangeBytes) return static_range() + offset;
  if (offset + 16 > autokernel_host->dynamic_shared_bytes) __trap();
  return static_cast<char*>(autokernel_host->dynamic_shared) + offset;
}

struct MatrixRow {
  uint16_t values[8];
};

inline Lanes<MatrixRow> load_rows(uint32_t address) {
  return Lanes<MatrixRow>(*static_cast<const MatrixRow*>(shared_chunk(address)));
}

inline uint32_t pair_of(uint16_t low, uint16_t high) {
  return low | uint32_t{high} << 16;
}

// A lane's part of the products: kDepth columns of rows g and g + 8 of A, and as many rows of
// column g of B.
template <typename Value, int kDepth>
struct Operands {
  Value a[2][kDepth];
  Value b[kDepth];
};

template <typename Sum, typename Value, int kDepth>
void multiply(Sum* d, const Operands<Value, kDepth>& own) {
  const Lanes<Operands<Value, kDepth>> lanes(own);
  Sum sums[4][kDepth] = {};
  for (int part = 0; part < 4; ++part) {
    const auto& rows = lanes[4 * lanes.g + part].a;
    for (int i = 0; i < 4; ++i) {
      const auto& column = lanes[4 * (2 * lanes.t + i % 2) + part].b;
      for (int k = 0; k < kDepth; ++k) sums[i][k] += rows[i / 2][k] * column[k];
    }
  }
  for (int i = 0; i < 4; ++i) {
    for (int k = 1; k < kDepth; ++k) sums[i][0] += sums[i][k];
    d[i] += sums[i][0];
  }
}

// Element is what a register packs, and Value a type that holds it and that the host multiplies
// quickly. Registers of A alternate between rows g and g + 8.
template <typename Value, typename ElementA, typename ElementB, typename Sum, int kRegisters>
[[gnu::noinline]] void mma(Sum* d, const uint32_t* a, const uint32_t (&b)[kRegisters]) {
  constexpr int kPacked = 4 / sizeof(ElementA);
  Operands<Value, kRegisters * kPacked> own;
  for (int k = 0; k < kRegisters * kPacked; ++k) {
    for (int half = 0; half < 2; ++half) {
      own.a[half][k] = reinterpret_cast<const ElementA*>(a + k / kPacked * 2 + half)[k % kPacked];
    }
    own.b[k] = reinterpret_cast<const ElementB*>(b)[k];
  }
  multiply(d, own);
}

inline float flushed(float x) {
  return fabsf(x) < FLT_MIN ? copysignf(0, x) : x;
}

}  // namespace detail

inline uint32_t shared_address(const void* pointer) {
  const auto from = [pointer](const void* start) -> uintptr_t {
    return static_cast<const char*>(pointer) - static_cast<const char*>(start);
  };
  const uintptr_t dynamic = from(autokernel_host->dynamic_shared);
  if (dynamic <= autokernel_host->dynamic_shared_bytes) return dynamic;
  if (from(detail::static_range()) >= detail::kRangeBytes) __trap();
  return detail::kRangeBytes + from(detail::static_range());
}

// Arithmetic

template <bool kVolatile = false>
float ex2(float x) {
  return detail::flushed(exp2f(x));
}

inline float rcp(float x) {
  return detail::flushed(1 / detail::flushed(x));
}

inline uint32_t cvt_bf16x2(float low, float high) {
  return detail::pair_of(__nv_bfloat16(low).bits, __nv_bfloat16(high).bits);
}

inline uint32_t cvt_f16x2(float low, float high) {
  return detail::pair_of(__half(low).bits, __half(high).bits);
}

inline float cvt_f32_f16(uint16_t bits) {
  return __ushort_as_half(bits);
}

inline float2 cvt_f32_f16x2(uint32_t bits) {
  return {cvt_f32_f16(bits), cvt_f32_f16(bits >> 16)};
}

// Tensor cores

[[gnu::noinline]] inline void ldmatrix_x4(uint32_t (&to)[4], uint32_t address) {
  const auto rows = detail::load_rows(address);
  for (int m = 0; m < 4; ++m) memcpy(&to[m], rows[8 * m + rows.g].values + 2 * rows.t, 4);
}

[[gnu::noinline]] inline void ldmatrix_x4_trans(uint32_t (&to)[4], uint32_t address) {
  const auto rows = detail::load_rows(address);
  for (int m = 0; m < 4; ++m) {
    const int row = 8 * m + 2 * rows.t;
    to[m] = detail::pair_of(rows[row].values[rows.g], rows[row + 1].values[rows.g]);
  }
}

inline uint32_t movmatrix_trans(uint32_t fragment) {
  const detail::Lanes<uint32_t> lanes(fragment);
  const auto in_row = [&](int row) { return lanes[4 * row + lanes.g / 2] >> lanes.g % 2 * 16; };
  return detail::pair_of(in_row(2 * lanes.t), in_row(2 * lanes.t + 1));
}

inline void mma_m16n8k16(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  detail::mma<float, __nv_bfloat16, __nv_bfloat16>(d, a, {b0, b1});
}

inline void mma_m16n8k16_f16(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  detail::mma<float, __half, __half>(d, a, {b0, b1});
}

inline void mma_m16n8k16_s8(int4& d, uint2 a, uint32_t b) {
  detail::mma<int16_t, int8_t, int8_t>(&d.x, &a.x, {b});
}

inline void mma_m16n8k32_s8(int4& d, uint4 a, uint2 b) {
  detail::mma<int16_t, int8_t, int8_t>(&d.x, &a.x, {b.x, b.y});
}

inline void mma_m16n8k32_u8(int4& d, uint4 a, uint2 b) {
  detail::mma<int16_t, uint8_t, int8_t>(&d.x, &a.x, {b.x, b.y});
}

// Asynchronous copies

inline void cp_async_zfill(uint32_t to, const void* from, bool is_present) {
  __pipeline_memcpy_async(detail::shared_chunk(to), from, 16, is_present ? 0 : 16);
}

inline void cp_async(uint32_t to, const void* from) {
  cp_async_zfill(to, from, true);
}

inline void cp_async_ignore_src(uint32_t to, const void* from, bool is_absent) {
  cp_async_zfill(to, from, !is_absent);
}

template <typename T>
void cp_async_if(T* to, const T* from, bool is_wanted) {
  if (is_wanted) cp_async(shared_address(to), from);
}

inline void cp_async_commit_group() {
  __pipeline_commit();
}

template <int kPending>
void cp_async_wait_group() {
  __pipeline_wait_prior(kPending);
}

// Global memory

inline uint64_t createpolicy_evict_first() {
  return 0;
}

inline uint4 ld_global_nc_evict_first(const uint4* from) {
  if (reinterpret_cast<uintptr_t>(from) % 16 != 0) __trap();
  return *from;
}

inline void prefetch_l2(const void*) {}

inline void prefetch_l2_bulk(const void* start, int bytes) {
  if (bytes <= 0 || bytes >= 1 << 20) __trap();
  if ((reinterpret_cast<uintptr_t>(start) | bytes) % 16 != 0) __trap();
  // A run that leaves its tensor meets a guard page.
  const auto* run = static_cast<const volatile char*>(start);
  [[maybe_unused]] const char ends[] = {run[0], run[bytes - 1]};
}

inline unsigned atom_inc_acq_rel(unsigned* counter, unsigned last) {
  return atomicInc(counter, last);
}

// Order

template <int kThreads>
void bar_sync(int id) {
  autokernel_host->meet_barrier(id, kThreads, true);
}

template <int kThreads>
void bar_arrive(int id) {
  autokernel_host->meet_barrier(id, kThreads, false);
}

inline void griddepcontrol_launch_dependents() {}

inline void griddepcontrol_wait() {
  autokernel_host->wait_for_launch();
}

template <typename Value>
void pin(Value&) {}

inline void pmevent() {}

}  // namespace ptx
