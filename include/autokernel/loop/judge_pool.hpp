#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "autokernel/judge/judge.hpp"

namespace autokernel {

/// The judge of one card.
struct Worker {
  Judge* judge = nullptr;
  std::string name;
};

/// Lends each worker to one thread at a time.
class JudgePool {
 public:
  using Notice = std::function<void(const std::string&)>;

  /// The workers' machines must be alike.
  JudgePool(const std::vector<Worker>& workers, Notice notice);

  int size() const { return static_cast<int>(seats_.size()); }
  const Machine& machine() const { return seats_.front().worker.judge->machine(); }

  /// Makes the call on a free worker, and on the next if that throws Error. A worker that failed is
  /// left alone for a while, unless all have. If none is left, throws Unreachable if any was, since
  /// that one may come back, and else the last Error. Throws Stopped.
  Verdict ask(const std::function<Verdict(Judge&)>& call);

 private:
  struct Seat {
    Worker worker;
    bool is_busy = false;
    std::optional<Stopwatch> since_failure;
  };

  /// Needs the mutex held.
  std::vector<Seat*> eligible(const std::vector<Seat*>& tried);
  /// Waits for a seat. Null if none is left to try.
  Seat* borrow(const std::vector<Seat*>& tried);
  void give_back(Seat& seat, bool has_failed);

  std::vector<Seat> seats_;
  Notice notice_;
  std::mutex mutex_;
  std::condition_variable freed_;
};

}  // namespace autokernel
