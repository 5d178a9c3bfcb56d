#pragma once

// Work is a list of entries, each of some number of units that follows from the lengths in device
// memory. A whole warp goes through such a list, 32 entries at a time.

#include <autokernel/ptx/sm80.cuh>

template <typename UnitsOf>
__device__ auto sum_of_units(int entries, UnitsOf units_of) {
  decltype(units_of(0)) sum = 0;
#pragma unroll 4
  for (int entry = threadIdx.x % 32; entry < entries; entry += 32) sum += units_of(entry);
#pragma unroll
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  return sum;
}

// An entry, and the units from `first` to `end` - 1 that it holds.
struct Stretch {
  int entry;
  int first;
  int end;
};

struct Walk {
  // The entry that holds a unit, or `entries` if none does. Each call asks for a later unit.
  template <typename UnitsOf>
  __device__ Stretch find(int unit, int entries, UnitsOf units_of) {
    const int lane = threadIdx.x % 32;
    for (; first_entry < entries; first_entry += 32) {
      const int own = first_entry + lane < entries ? units_of(first_entry + lane) : 0;
      int end = own;
#pragma unroll
      for (int lanes = 1; lanes < 32; lanes *= 2) {
        const int earlier = __shfl_up_sync(~0U, end, lanes);
        if (lane >= lanes) end += earlier;
      }
      end += first_unit;
      if (const unsigned beyond = __ballot_sync(~0U, end > unit); beyond != 0) {
        const int holder = __ffs(beyond) - 1;
        return {first_entry + holder, __shfl_sync(~0U, end - own, holder),
                __shfl_sync(~0U, end, holder)};
      }
      first_unit = __shfl_sync(~0U, end, 31);
    }
    return {entries, first_unit, first_unit};
  }

  int first_entry;
  int first_unit;
};
