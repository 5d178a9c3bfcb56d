#pragma once

namespace ak {

// c = a b^T, where a is [m, k], b is [n, k] and c is [m, n]. All are contiguous, start on a 16-byte
// boundary and have fewer than 2^31 elements. n and k are multiples of 8.
struct Problem {
  long long m;
  long long n;
  long long k;
};

}  // namespace ak
