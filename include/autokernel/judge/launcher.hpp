#pragma once

#include <string>
#include <vector>

#include "autokernel/support/error.hpp"
#include "autokernel/support/stop.hpp"

namespace autokernel {

inline constexpr const char* kRemoteWorkerCommand = "remote-worker";

/// A command such as `ssh gpubox`, which runs the rest of its command line somewhere else.
struct Launcher {
  std::string text;  ///< As the user wrote it.
  std::vector<std::string> words;
  std::vector<std::string> environment;  ///< NAME=value.
  /// What autokernel may be called on the far side. They are tried in order.
  std::vector<std::string> programs;
  Seconds silence_limit{60};  ///< From the worker's greeting on. A queue has no limit.
};

/// The far side could not be reached or used, and saw no kernel, so none can be to blame.
class Unreachable : public Error {
 public:
  using Error::Error;
};

}  // namespace autokernel
