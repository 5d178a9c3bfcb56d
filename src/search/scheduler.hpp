#pragma once

#include <functional>
#include <optional>

#include "autokernel/lab/lab.hpp"
#include "meter.hpp"

namespace autokernel {

/// What a search wants next. With neither a job nor an ending, it is asked again later.
struct Next {
  std::function<void()> job;     ///< Gets a thread of its own, and the baton.
  std::optional<Ending> ending;  ///< Holds once no job is left.
  int requests = 0;              ///< In flight, for the Observer.
};

/// Starts the jobs that `choose` gives, and judges queued candidates ahead of them. The first job
/// to throw stops the others, and its error is thrown here.
Ending schedule(Lab& lab, Meter& meter, const std::function<Next()>& choose);

}  // namespace autokernel
