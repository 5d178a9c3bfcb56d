#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "autokernel/search/search.hpp"
#include "meter.hpp"

namespace autokernel {

/// What a search wants next. With neither a job nor an ending, it is asked again later.
struct Next {
  std::function<void()> job;     ///< Gets a thread of its own, and the baton.
  std::optional<Ending> ending;  ///< Holds once no job is left.
};

/// The search on one target.
class Searcher {
 public:
  virtual ~Searcher() = default;

  virtual Next choose() = 0;
  virtual int under_way() const = 0;
  /// Requests that came to nothing, for which other targets get their turn.
  virtual int setbacks() const { return 0; }
  /// In flight, for the Observer.
  virtual int requests() const { return 0; }
  /// Whether an earlier call has left replies that are yet to be taken up.
  virtual bool has_paid_work() const { return false; }
  /// Why no prompt of this target can pass, with the fix. Empty if one can.
  virtual std::string dead_end() const { return ""; }
};

/// Starts each job on the item that has the most to gain, and judges queued candidates ahead of
/// them. An item that throws Error is set aside. If it is the last, or the workers are Unreachable,
/// all jobs are stopped and the error is thrown here.
Ending schedule(const Agenda& agenda, Meter& meter,
                const std::function<std::unique_ptr<Searcher>(Lab&)>& make_searcher);

}  // namespace autokernel
