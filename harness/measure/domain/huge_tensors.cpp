#include "huge_tensors.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace autokernel {
namespace {

/// For all tensors together. A climb can end early, where another tensor has become too large.
constexpr std::size_t kMostClimbs = 48;

double bytes_in(const DrawnCase& drawn, std::size_t tensor) {
  return static_cast<double>(drawn.size.described.description.tensors[tensor].bytes);
}

/// First the doublings past 2 GiB, up to one, and then how cheap it is.
std::pair<int, double> merit_of(const DrawnCase& drawn, std::size_t tensor) {
  // With room to spare, so that many rows lie beyond the limit.
  constexpr double kTwoGibibytes = 1.06 * (1LL << 31);
  return {std::min(std::ilogb(bytes_in(drawn, tensor) / kTwoGibibytes), 1), -drawn.cost};
}

std::vector<SizeSpace::Point> neighbours_of(const Case& size, const SizeSpace& space) {
  SizeSpace::Point point(size.fields.values, size.fields.values + space.axes().size() - 1);
  point.push_back(size.multiprocessors);
  std::vector<SizeSpace::Point> points;
  for (std::size_t axis = 0; axis < point.size(); ++axis) {
    if (!space.axes()[axis].is_length) continue;
    for (const int quarters : {2, 5, 8})
      points.push_back(space.moved(point, axis, point[axis] * quarters / 4));
  }
  return points;
}

DrawnCase climb(DrawnCase best, std::size_t tensor, const SizeSpace& space,
                const Affordable& affordable) {
  for (bool has_risen = true; std::exchange(has_risen, false);) {
    for (const DrawnCase& next : affordable(neighbours_of(best.size, space))) {
      if (merit_of(next, tensor) <= merit_of(best, tensor)) continue;
      best = next;
      has_risen = true;
    }
  }
  return best;
}

}  // namespace

void add_huge_tensors(std::vector<DrawnCase>& sizes, const SizeSpace& space, std::size_t tensors,
                      const Affordable& affordable) {
  for (std::size_t tensor = 0; tensor < tensors && !sizes.empty(); ++tensor) {
    const auto merit = [tensor](const DrawnCase& drawn) { return merit_of(drawn, tensor); };
    DrawnCase best = std::ranges::max(sizes, {}, merit);
    const int reached = merit(best).first;
    // The best starts are the sizes that are mostly this tensor.
    std::ranges::stable_sort(sizes, std::greater(), [tensor](const DrawnCase& drawn) {
      return bytes_in(drawn, tensor) / drawn.cost;
    });
    const std::size_t starts = std::min(kMostClimbs / tensors + 1, sizes.size());
    for (std::size_t i = 0; i < starts && merit(best).first < 1; ++i)
      best = std::ranges::max(best, climb(sizes[i], tensor, space, affordable), {}, merit);
    if (merit(best).first > std::max(reached, -1)) sizes.push_back(best);
  }
}

}  // namespace autokernel
