#pragma once

#include <random>

#include "autokernel/oracle/target_kernels.hpp"

namespace autokernel {

using Dice = std::mt19937_64;

/// Both ends are included.
inline std::int64_t roll(Dice& dice, std::int64_t low, std::int64_t high) {
  return std::uniform_int_distribution(low, high)(dice);
}

template <typename List>
auto pick(Dice& dice, const List& list) {
  return *std::next(std::begin(list), roll(dice, 0, std::ssize(list) - 1));
}

/// Every size that a target allows, and how to draw one. It follows from size_limits and from the
/// sizes that the target itself gives, so its author has nothing to list.
class SizeSpace {
 public:
  /// A size's fields, and last the count of multiprocessors to plan for.
  using Point = std::vector<std::int64_t>;

  struct Axis {
    SizeLimit limit;
    std::int64_t largest_own = 0;  ///< Among the target's own sizes.
    bool is_length = false;  ///< Otherwise it is an option, which can be 0, or the multiprocessors.
  };

  SizeSpace(const TargetKernels& target, std::uint64_t seed);

  const std::vector<Axis>& axes() const { return axes_; }

  /// Round sizes and those of real models come up most.
  Point draw(Dice& dice) const;
  std::int64_t draw_value(std::size_t axis, Dice& dice) const;

  /// The nearest allowed point that has about this value on this axis.
  Point moved(Point point, std::size_t axis, std::int64_t value) const;

  /// As `moved`, and the lengths that were equal to this one stay so.
  Point moved_together(Point point, std::size_t axis, std::int64_t value) const;

  std::vector<Case> describe(const std::vector<Point>& points) const;

  /// False where an export refuses the size: a tensor is empty, or has too many elements.
  bool has_allowed_tensors(const Case& size) const;

  /// Whether it is for this very card, and no field is larger than in the target's own sizes.
  bool is_familiar(const Point& point) const;

  /// For a model, so it gives magnitudes and no numbers.
  std::string label(const Case& size) const;

 private:
  void learn_axes();

  const TargetKernels& target_;
  std::vector<Point> own_;
  std::vector<Axis> axes_;
  std::vector<std::pair<std::size_t, std::size_t>> orders_;  ///< The first is at most the second.
  bool has_wide_offsets_ = false;
};

/// A value from each scalar's range. Its ends come up often.
std::vector<double> draw_scalars(const Target& target, std::uint64_t seed);

/// What the case's tensors take of the device's memory.
double allocated_bytes(const Case& size);

}  // namespace autokernel
