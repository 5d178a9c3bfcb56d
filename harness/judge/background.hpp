#pragma once

#include <sched.h>

#include <algorithm>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <utility>

#include "autokernel/judge/build.hpp"

namespace autokernel {

/// A scheduler may have granted fewer than the machine has.
inline int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

/// Compiling that goes on beside other work, in silence, and is given up with its owner. With a
/// single core it waits until its result is needed.
template <typename Result>
class Background {
 public:
  Background(JudgeOptions options, std::function<Result(const JudgeOptions&)> work)
      : on_stage_(std::exchange(options.on_stage, nullptr)),
        on_cancel_(std::exchange(options.cancel, cancel_.get_token()),
                   [this] { cancel_.request_stop(); }),
        result_(std::async(usable_cores() > 1 ? std::launch::async : std::launch::deferred,
                           std::move(work), options)) {}
  ~Background() { cancel_.request_stop(); }

  const Result& get() const {
    if (on_stage_ && result_.wait_for(Seconds(0)) != std::future_status::ready)
      on_stage_("compiling");
    return result_.get();
  }

 private:
  std::function<void(const std::string&)> on_stage_;
  std::stop_source cancel_;
  std::stop_callback<std::function<void()>> on_cancel_;
  std::shared_future<Result> result_;
};

/// Builds kernels before they are asked for. Any thread may use it.
class BuildsAhead {
 public:
  using Build = std::function<KernelBuild(const SourceTree&, const JudgeOptions&)>;

  explicit BuildsAhead(Build build) : build_(std::move(build)) {}

  KernelBuild take(const SourceTree& kernel, const JudgeOptions& options) {
    std::unique_lock lock(mutex_);
    const auto ahead = ahead_.extract(kernel);
    lock.unlock();
    // It may have run out of time only because it shared the machine.
    if (ahead && ahead.mapped().get().verdict.outcome != Outcome::timeout)
      return ahead.mapped().get();
    return build_(kernel, options);
  }

  /// See Judge::prepare.
  void prepare(std::vector<SourceTree> kernels, const JudgeOptions& options) {
    // The first is finished before anything is timed, so its core is then free for the timing.
    constexpr int kMostAtOnce = 4;
    kernels.resize(std::min<std::size_t>(kernels.size(), std::min(usable_cores(), kMostAtOnce)));
    const std::lock_guard lock(mutex_);
    std::erase_if(ahead_, [&](const auto& old) { return !std::ranges::count(kernels, old.first); });
    for (const SourceTree& kernel : kernels)
      ahead_.try_emplace(kernel, options, std::bind_front(build_, kernel));
  }

 private:
  Build build_;
  std::mutex mutex_;
  std::map<SourceTree, Background<KernelBuild>> ahead_;
};

}  // namespace autokernel
