#include "interruptions.hpp"

#include <algorithm>
#include <numeric>

namespace autokernel {

CalmPairs calmest_pairs(const std::vector<std::vector<double>>& samples_us, std::size_t wanted) {
  // The fastest quarter is undisturbed even if most samples are not, so it gives the usual time and
  // the noise. For normal noise, the fence then lies about four deviations above the mean.
  constexpr double kNoiseWidths = 5;
  constexpr double kLeastDelay = 0.01;
  const std::size_t taken = samples_us.front().size();
  std::vector<double> usual_us;
  double noise = 0;
  for (std::vector<double> sorted : samples_us) {
    std::ranges::sort(sorted);
    usual_us.push_back(sorted[taken / 4]);
    noise += (usual_us.back() / sorted.front() - 1) / static_cast<double>(samples_us.size());
  }
  const double fence = 1 + std::max(kLeastDelay, kNoiseWidths * noise);
  // Calm pairs count as equal, or choosing among them would hide their noise.
  const auto delay_of = [&](std::size_t pair) {
    double delay = fence;
    for (std::size_t side = 0; side < samples_us.size(); ++side) {
      delay = std::max(delay, samples_us[side][pair] / usual_us[side]);
    }
    return delay;
  };
  std::vector<std::size_t> pairs(taken);
  std::iota(pairs.begin(), pairs.end(), 0);
  std::ranges::stable_sort(pairs, {}, delay_of);
  pairs.resize(wanted);
  const bool are_all_calm = delay_of(pairs.back()) <= fence;
  std::ranges::sort(pairs);
  return {pairs, are_all_calm};
}

}  // namespace autokernel
