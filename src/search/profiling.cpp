#include "profiling.hpp"

#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

/// One failure may be the kernel's or the moment's. Two in a row are the machine's.
constexpr int kProfileFailuresInARow = 2;
constexpr std::size_t kMostProfiledSizes = 4;
/// The profiler runs a call about ten times.
constexpr double kLongestProfiledCallUs = 100e3;

/// Spread evenly, from the first to the last.
std::vector<std::string> sizes_to_profile(const Run& run) {
  std::vector<std::string> quick;
  for (const SizeTiming& timing : run.best_timings()) {
    if (timing.candidate_us <= kLongestProfiledCallUs) quick.push_back(timing.name);
  }
  if (quick.size() <= kMostProfiledSizes) return quick;
  std::vector<std::string> sizes;
  sizes.reserve(kMostProfiledSizes);
  for (std::size_t i = 0; i < kMostProfiledSizes; ++i) {
    sizes.push_back(quick[i * (quick.size() - 1) / (kMostProfiledSizes - 1)]);
  }
  return sizes;
}

}  // namespace

Profiling::Profiling(Lab& lab, bool is_wanted)
    : lab_(lab),
      failures_left_(is_wanted && !lab.run().info.machine.is_cpu ? kProfileFailuresInARow : 0) {}

bool Profiling::is_due() const {
  return failures_left_ > 0 && lab_.run().best().leads() && !lab_.run().profile &&
         tried_id_ != lab_.run().best().id;
}

void Profiling::profile_best() {
  tried_id_ = lab_.run().best().id;
  const std::vector<std::string> sizes = sizes_to_profile(lab_.run());
  if (sizes.empty()) return;
  is_under_way_ = true;
  try {
    const Profile profile = lab_.profile(sizes);
    if (!profile.launches.empty()) {
      failures_left_ = kProfileFailuresInARow;
    } else if (profile.failure.empty()) {
      failures_left_ = 0;
    } else {
      lab_.observer().notice(fmt::format("Going on without a profile{}. Nsight Compute failed: {}",
                                         --failures_left_ == 0 ? " from here on" : "",
                                         profile.failure));
    }
  } catch (const Error& error) {
    // An outage, which says nothing about the profiler.
    lab_.observer().notice(fmt::format("Going on without a profile: {}", error.what()));
  }
  is_under_way_ = false;
}

}  // namespace autokernel
