#pragma once

#include <functional>
#include <future>

#include "autokernel/support/stop.hpp"

// For the one thread that records, while others ask models and judges.
namespace autokernel {

inline constexpr Seconds kThreadPollInterval{0.02};

template <typename T>
bool is_ready(const std::future<T>& future, Seconds patience = Seconds(0)) {
  return future.valid() && future.wait_for(patience) == std::future_status::ready;
}

/// Calls `join` under a stop request, since nothing else ends a request or a verdict early.
inline void stop_threads(const std::function<void()>& join) {
  const bool was_stopped = stop_requested();
  request_stop();
  join();
  if (!was_stopped) withdraw_stop();
}

}  // namespace autokernel
