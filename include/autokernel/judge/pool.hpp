#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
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

/// Lends each worker to one thread at a time, and is the one place where a judge is asked again.
class JudgePool {
 public:
  using Call = std::function<void(Judge&)>;
  using Notice = std::function<void(const std::string&)>;

  /// After this many faults of a machine, a call gets one last try, to tell whose they were.
  static constexpr int kFaults = 5;

  /// The workers' machines must be alike. A `sibling` has the judges of another target on the same
  /// cards, in the same order, and no card is then lent by both at once.
  JudgePool(std::vector<Worker> workers, Notice notice, Seconds first_pause,
            const JudgePool* sibling = nullptr);

  int size() const { return static_cast<int>(workers_.size()); }
  const Machine& machine() const { return workers_.front().judge->machine(); }

  /// Judge::prepare and Judge::compile, which hold no card. A fault is left for `ask` to meet.
  Verdict compile(const SourceTree& candidate, const SourceTree& parent,
                  const std::vector<SourceTree>& upcoming);

  /// Judge::inspect, which holds no card. Throws Error.
  Inspection inspect(const SourceTree& kernel, bool disassembles);

  /// Makes the call on a free worker, and on the next if that throws Error. If all fail, it tries
  /// again after the first pause, then four times as long, and so on, for about an hour while a
  /// worker is Unreachable. Then it throws the last Error. Throws Stopped.
  void ask(const Call& call, std::optional<int> most_tries = {});

 private:
  struct Seat {
    std::size_t worker = 0;  ///< An index into workers_.
    bool is_busy = false;
    std::optional<Stopwatch> since_failure;
  };

  struct Cards {
    std::vector<Seat> seats;
    std::mutex mutex;
    std::condition_variable freed;
  };

  /// Throws Unreachable if any worker was, since that one may come back.
  void ask_each(const Call& call);
  /// Waits for a seat, passing over those that failed lately, unless all have. Null if none is
  /// left.
  Seat* borrow(const std::vector<Seat*>& tried);
  void give_back(Seat& seat, bool has_failed);

  std::vector<Worker> workers_;
  std::shared_ptr<Cards> cards_;
  Notice notice_;
  Seconds first_pause_;
  std::atomic<std::size_t> compiles_ = 0;
};

}  // namespace autokernel
