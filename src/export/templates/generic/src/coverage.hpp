#pragma once

// PyTorch as a reference may fail at some sizes, and is too slow for huge ones. So a kernel may
// have been checked at fewer sizes than its target allows.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

namespace ak::host {

struct Coverage {
  using Sizes = std::vector<std::vector<int64_t>>;

  Sizes timed;    // Empty if the harness made tensors as huge as it could.
  Sizes checked;  // Empty if the reference never failed.
  bool has_gaps = false;

  // Code that ran out of memory was checked up to some sizes. Any other failure may be anywhere.
  bool holds(const int64_t* fields) const {
    const auto covers = [&](const std::vector<int64_t>& size) {
      return has_gaps ? std::equal(size.begin(), size.end(), fields)
                      : std::equal(size.begin(), size.end(), fields, std::greater_equal<>());
    };
    return checked.empty() || std::any_of(checked.begin(), checked.end(), covers);
  }
};

// An offset of 32 bits fails past 2 or 4 GiB.
constexpr double byte_limit(double checked_bytes) {
  for (const double limit : {0x1p31, 0x1p32}) {
    if (checked_bytes <= limit) return limit;
  }
  return std::numeric_limits<double>::infinity();
}

}  // namespace ak::host
