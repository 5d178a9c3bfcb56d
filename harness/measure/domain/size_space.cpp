#include "size_space.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace autokernel {
namespace {

constexpr int kOwnDrawsPerKind = 8;
/// A field goes this far past the target's own sizes, and at least past a grid's 65,535 rows twice.
/// Much further, sums in fp32 outgrow tolerances that were chosen for those sizes.
constexpr std::int64_t kReachFactor = 4;
constexpr std::int64_t kLeastReach = 140'000;
/// A field with no stated limit that never passes this is taken for a choice among layouts.
constexpr std::int64_t kLargestChoice = 16;
/// Under 2^31 by more than a grid's threads, so that a loop's counter cannot wrap.
constexpr double kNarrowElements = (1LL << 31) - (1LL << 24);

/// Widths, vocabularies and lengths of well-known models.
constexpr std::array<std::int64_t, 60> kModelSizes = {
    77,    96,    197,   257,   384,   576,   577,    640,    768,    896,    1000,   1152,
    1280,  1500,  1536,  1600,  2000,  2304,  2560,   2880,   3072,   3200,   3584,   4608,
    4864,  5120,  5376,  5632,  6144,  6656,  6912,   7168,   8960,   9216,   10240,  11008,
    12288, 13824, 14336, 15360, 17920, 18432, 18944,  21504,  22016,  24576,  25600,  27648,
    28672, 29568, 32000, 49152, 50257, 53248, 100352, 128256, 151936, 152064, 201088, 256000};

/// Of cards that share a compute capability with a larger or smaller one, and of MIG slices.
constexpr std::array<std::int64_t, 20> kCardSizes = {
    14, 16, 20, 28, 32, 46, 58, 60, 68, 78, 82, 84, 108, 114, 128, 132, 142, 148, 170, 188};
/// Cards have them in pairs.
constexpr SizeLimit kMultiprocessors = {4, 200, 2};

std::int64_t log_uniform(Dice& dice, std::int64_t most) {
  const double exponent = std::uniform_real_distribution(0.0, std::log(most + 1.0))(dice);
  return static_cast<std::int64_t>(std::exp(exponent));
}

std::int64_t round_value(Dice& dice, std::int64_t most) {
  const auto power =
      static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(log_uniform(dice, most)));
  switch (roll(dice, 0, 2)) {
    case 0:
      return power;
    case 1:
      return std::max<std::int64_t>(power / 8, 1) * roll(dice, 1, 16);
    default:
      const std::int64_t size = pick(dice, kModelSizes);
      return size <= most ? size : power;
  }
}

std::string magnitude_in_words(std::int64_t value) {
  if (value < 10) return value == 1 ? "of one" : "under ten";
  constexpr std::array kWords = {"tens", "hundreds", "thousands", "tens of thousands or more"};
  const std::int64_t factor = value & -value;
  return fmt::format("in the {}{}", kWords[std::min(static_cast<int>(std::log10(value)) - 1, 3)],
                     factor == 1     ? ", odd"
                     : factor < 64   ? ""
                     : factor < 1024 ? ", a multiple of 64"
                                     : ", a multiple of 1024");
}

}  // namespace

SizeSpace::SizeSpace(const TargetKernels& target, std::uint64_t seed) : target_(target) {
  const Target& spec = target.target();
  const auto add_own = [&](const auto* fields) {
    own_.emplace_back(fields, fields + spec.size_fields.size());
    own_.back().push_back(target.device().machine().multiprocessors);
  };
  // Those of both devices, since what the target allows does not depend on which this is.
  for (const bool small : {false, true}) {
    for (const auto* list :
         {&spec.sizes(small).scored, &spec.sizes(small).replaced, &spec.sizes(small).off_grid}) {
      for (const NamedSize& size : *list) add_own(size.fields.data());
    }
    for (int i = 0; i < kOwnDrawsPerKind * std::ssize(spec.hidden_sizes); ++i) {
      add_own(target.oracle().hidden_size(i / kOwnDrawsPerKind, seed + i, small).values);
    }
  }
  has_wide_offsets_ = !std::ranges::all_of(
      describe(own_), [this](const Case& size) { return has_allowed_tensors(size); });
  learn_axes();
}

void SizeSpace::learn_axes() {
  const Target& spec = target_.target();
  std::vector<std::size_t> unstated;
  for (std::size_t i = 0; i < spec.size_fields.size(); ++i) {
    Axis axis{spec.size_limits[i]};
    for (const Point& point : own_) axis.largest_own = std::max(axis.largest_own, point[i]);
    const bool is_stated = axis.limit != SizeLimit{};
    if (!is_stated) unstated.push_back(i);
    axis.is_length = std::ranges::all_of(own_, [i](const Point& point) { return point[i] > 0; });
    if (axis.is_length) axis.limit.min = std::max(axis.limit.min, axis.limit.multiple_of);
    const std::int64_t reach = !is_stated && axis.largest_own <= kLargestChoice
                                   ? axis.largest_own
                                   : std::max(kReachFactor * axis.largest_own, kLeastReach);
    const std::int64_t step = axis.limit.multiple_of;
    axis.limit.max = std::max(std::min(axis.limit.max, reach) / step * step, axis.limit.min);
    axes_.push_back(axis);
  }
  axes_.push_back({kMultiprocessors});
  for (const std::size_t low : unstated) {
    for (const std::size_t high : unstated) {
      const auto is_ordered = [&](const Point& point) { return point[low] <= point[high]; };
      if (low != high && std::ranges::all_of(own_, is_ordered)) orders_.emplace_back(low, high);
    }
  }
}

SizeSpace::Point SizeSpace::draw(Dice& dice) const {
  Point point = pick(dice, own_);
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    // What makes a size a kind, such as one row or a square, often stays.
    const bool is_kind = !axes_[axis].is_length || point[axis] == axes_[axis].limit.min;
    if (roll(dice, 0, 9) >= (is_kind ? 4 : 8)) continue;
    const std::int64_t value = draw_value(axis, dice);
    point = !is_kind && roll(dice, 0, 1) == 0 ? moved_together(point, axis, value)
                                              : moved(point, axis, value);
  }
  return point;
}

std::int64_t SizeSpace::draw_value(std::size_t axis, Dice& dice) const {
  const auto& [least, most, step] = axes_[axis].limit;
  if (axis + 1 == axes_.size() && roll(dice, 0, 3) > 0) return pick(dice, kCardSizes);
  if (most <= kLargestChoice) return roll(dice, least, most);
  const std::int64_t kind = roll(dice, 0, 19);
  if (kind < 1) return least;
  if (kind < 3) return least + step * roll(dice, 0, 8);
  if (kind < 9) return step * log_uniform(dice, most / step);
  return round_value(dice, most) + (kind < 12 ? step * (2 * roll(dice, 0, 1) - 1) : 0);
}

SizeSpace::Point SizeSpace::moved(Point point, std::size_t axis, std::int64_t value) const {
  const auto& [least, most, step] = axes_[axis].limit;
  point[axis] = (std::clamp(value, least, most) + step / 2) / step * step;
  // The orders are transitive already, and a field that is in one has no step.
  for (const auto& [low, high] : orders_) {
    if (low == axis) point[high] = std::max(point[high], point[axis]);
    if (high == axis) point[low] = std::min(point[low], point[axis]);
  }
  return point;
}

SizeSpace::Point SizeSpace::moved_together(Point point, std::size_t axis,
                                           std::int64_t value) const {
  const Point before = point;
  for (std::size_t other = 0; other < point.size(); ++other) {
    const bool is_tied =
        axes_[axis].is_length && axes_[other].is_length && before[other] == before[axis];
    if (other == axis || is_tied) point = moved(std::move(point), other, value);
  }
  return point;
}

std::vector<Case> SizeSpace::describe(const std::vector<Point>& points) const {
  std::vector<Case> cases(points.size());
  for (std::size_t i = 0; i < points.size(); ++i) {
    std::copy(points[i].begin(), points[i].end() - 1, cases[i].fields.values);
    cases[i].multiprocessors = static_cast<int>(points[i].back());
  }
  target_.oracle().describe(cases);
  return cases;
}

bool SizeSpace::has_allowed_tensors(const Case& size) const {
  const std::vector<TensorInfo>& tensors = target_.target().tensors;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const ak::Extent& extent = size.described.description.tensors[i];
    if (extent.bytes <= 0 || extent.pieces < 1) return false;
    if (!has_wide_offsets_ && span_bytes(extent) / tensors[i].dtype.bytes > kNarrowElements)
      return false;
  }
  return size.described.description.hard_rounds > 0;
}

bool SizeSpace::is_familiar(const Point& point) const {
  for (std::size_t i = 0; i + 1 < axes_.size(); ++i) {
    if (point[i] > axes_[i].largest_own) return false;
  }
  return point.back() == target_.device().machine().multiprocessors;
}

std::string SizeSpace::label(const Case& size) const {
  const Target& spec = target_.target();
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < spec.size_fields.size(); ++i) {
    const std::int64_t value = size.fields.values[i];
    if (value == 0) continue;
    parts.push_back(fmt::format("{} {}", spec.size_fields[i],
                                axes_[i].is_length ? magnitude_in_words(value) : "set"));
  }
  if (const int more = size.multiprocessors - target_.device().machine().multiprocessors) {
    parts.push_back(
        fmt::format("planned for a GPU with {} multiprocessors", more > 0 ? "more" : "fewer"));
  }
  return fmt::format("a hidden size ({})", fmt::join(parts, "; "));
}

std::vector<double> draw_scalars(const Target& target, std::uint64_t seed) {
  Dice dice(seed);
  std::vector<double> values;
  for (const ScalarInfo& scalar : target.scalars) {
    const double share = std::clamp(std::uniform_real_distribution(-0.15, 1.15)(dice), 0.0, 1.0);
    const double value = scalar.least > 0
                             ? scalar.least * std::pow(scalar.most / scalar.least, share)
                             : std::lerp(scalar.least, scalar.most, share);
    values.push_back(
        std::clamp(scalar.dtype.is_float ? value : std::round(value), scalar.least, scalar.most));
  }
  return values;
}

double allocated_bytes(const Case& size) {
  constexpr double kPageBytes = 2 << 20;
  double bytes = 0;
  for (const ak::Extent& extent : size.described.description.tensors) {
    bytes += static_cast<double>(extent.pieces) * static_cast<double>(extent.bytes) +
             (extent.pieces > 2 ? static_cast<double>(extent.pieces) * kPageBytes : 0);
  }
  return bytes;
}

}  // namespace autokernel
