#pragma once

// The layouts that a marked kernel and the harness share.
namespace ak {

constexpr int kStartPoint = 0;
constexpr int kEndPoint = 1;
constexpr int kFirstMarkPoint = 2;

struct alignas(16) MarkRecord {
  // The clock that all multiprocessors share, whose steps may be as long as a microsecond. 0 if the
  // warp never came here.
  unsigned long long nanoseconds;
  unsigned cycles;  // The multiprocessor's own clock.
  unsigned multiprocessor;
};

// One launch's records: for each recorded block, for each warp, for each point.
struct MarkLog {
  unsigned long long address;
  unsigned block_step;
  unsigned points;
};

}  // namespace ak
