#include "survey.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "autokernel/core/rejection.hpp"
#include "huge_tensors.hpp"

namespace autokernel {
namespace {

using Point = SizeSpace::Point;

/// Something that some sizes have and others lack, as a hash.
using Feature = std::uint64_t;

/// In the order in which they get the budget.
enum class FeatureKind { path, rare_path_at_a_large_size, rare_path_at_a_scale, edge, domain };

/// The terms of one condition are compiled side by side, so a path is this many outcomes in a row.
constexpr std::size_t kPathOutcomes = 4;
/// A fault on a path may need more than the path to show.
constexpr int kSizesPerPath = 3;
constexpr int kRareOneIn = 16;
constexpr int kTriesPerFeature = 6;
constexpr std::size_t kBatchPlans = 512;
constexpr std::size_t kMostConstants = 24;
constexpr std::uint32_t kFirstConstantSite = 1U << 31;

template <typename... Parts>
Feature feature_of(Parts... parts) {
  Feature hash = 0;
  ((hash = (std::rotl(hash, 29) ^ static_cast<Feature>(parts)) * 0x9E3779B97F4A7C15ULL + 1), ...);
  return hash;
}

int octave_of(std::int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value)));
}

/// Small counts each have a meaning of their own, and larger ones a magnitude.
int class_of(std::int64_t count) {
  return count <= 8 ? static_cast<int>(std::max<std::int64_t>(count, -1)) : 8 + octave_of(count);
}

int edge_class(std::int64_t gap) {
  const int distance = gap == 0 ? 0 : gap == 1 || gap == -1 ? 1 : gap >= -256 && gap <= 256 ? 2 : 3;
  return gap < 0 ? -distance : distance;
}

/// A size that has been planned.
struct Sample {
  Point point;
  Case size;
  double cost = 0;
  std::vector<Comparison> comparisons;
  std::vector<Feature> launch_features;
  std::vector<Feature> features;
};
using SharedSample = std::shared_ptr<Sample>;

/// A point to plan. If it has a neighbour, it differs from that on one axis.
struct Lead {
  Point point;
  SharedSample neighbour;
  std::size_t axis = 0;
};

struct Sightings {
  FeatureKind kind{};
  SharedSample holder;  ///< The size to check for it.
  int commonness = 0;   ///< Of a path at a large size, where the rarest go first.
};

/// Calls `visit` with the position of each deciding comparison and the outcomes that end in it.
template <typename Visit>
void for_each_path(const std::vector<Comparison>& comparisons, Visit visit) {
  unsigned outcomes = 0;
  for (std::size_t i = 0; i < comparisons.size(); ++i) {
    if (!comparisons[i].decides) continue;
    outcomes = (outcomes << 1 | (comparisons[i].holds ? 1 : 0)) % (1U << kPathOutcomes);
    visit(i, outcomes);
  }
}

class Survey {
 public:
  Survey(const SizeSpace& space, const LoadedKernel& kernel, const KernelComparisons& comparisons,
         const Effort& effort, std::uint64_t seed)
      : space_(space), kernel_(kernel), comparisons_(comparisons), effort_(effort), dice_(seed) {
    for (std::size_t axis = 0; axis < space.axes().size(); ++axis) {
      if (space.axes()[axis].is_length) lengths_.push_back(axis);
    }
    // Smaller ones are met by chance.
    std::ranges::copy_if(comparisons.integers(), std::back_inserter(constants_),
                         [](std::int64_t value) { return value > 32 && value < 1 << 24; });
    std::shuffle(constants_.begin(), constants_.end(), dice_);
    constants_.resize(std::min(constants_.size(), kMostConstants));
  }

  void explore() {
    std::vector<Lead> first(effort_.first_draws);
    for (Lead& lead : first) lead.point = space_.draw(dice_);
    const std::vector<SharedSample> drawn = plan(first);
    for (const SharedSample& sample : drawn) {
      if (!sample) continue;
      ++drawn_count_;
      for (const Feature path : paths_of(*sample)) ++drawn_on_path_[path];
    }
    for (const SharedSample& sample : drawn) take_in(sample);

    for (auto planned = std::ssize(first); planned < effort_.most_plans;) {
      const std::vector<Lead> leads = next_leads();
      if (leads.empty()) break;
      const std::vector<SharedSample> samples = plan(leads);
      for (std::size_t i = 0; i < leads.size(); ++i) {
        take_in(samples[i]);
        if (samples[i] && leads[i].neighbour) aim(leads[i], samples[i]);
      }
      planned += std::ssize(leads);
    }
  }

  std::vector<DrawnCase> choose() {
    std::vector<std::pair<Feature, const Sightings*>> wanted;
    for (const auto& [feature, seen] : seen_) {
      if (seen.holder && is_affordable(*seen.holder)) wanted.emplace_back(feature, &seen);
    }
    std::shuffle(wanted.begin(), wanted.end(), dice_);
    const auto rank = [this](const auto& entry) {
      const Sightings& seen = *entry.second;
      const int cost_class = std::ilogb(std::max(seen.holder->cost / effort_.small_cost, 1.0));
      return std::pair(seen.kind, seen.kind == FeatureKind::rare_path_at_a_large_size
                                      ? seen.commonness
                                      : cost_class);
    };
    std::ranges::stable_sort(wanted, {}, rank);

    // Each kind has a share of its own, and passes on what it does not need.
    const std::array budgets = {
        effort_.path_budget, effort_.scale_budget * (comparisons_.branches_on_values() ? 3 : 1),
        effort_.scale_budget, effort_.other_budget / 3, effort_.other_budget * 2 / 3};
    std::vector<DrawnCase> chosen;
    std::unordered_map<Feature, int> sizes_on_path;
    std::unordered_set<Feature> covered;
    double left = 0;
    int kinds_begun = 0;
    for (const auto& [feature, seen] : wanted) {
      for (; kinds_begun <= static_cast<int>(seen->kind); ++kinds_begun) {
        left = (kinds_begun <= 2 ? 0 : left) + budgets[kinds_begun];
      }
      const Sample& sample = *seen->holder;
      if (covered.contains(feature) || sample.cost > left) continue;
      left -= sample.cost;
      covered.insert(sample.features.begin(), sample.features.end());
      // An index that is too narrow makes a path of large sizes, with no comparison.
      std::vector<Feature> paths = paths_of(sample);
      paths.push_back(feature_of('z', std::ilogb(allocated_bytes(sample.size)) / 2));
      bool stands_for_a_path = seen->kind == FeatureKind::rare_path_at_a_large_size;
      for (const Feature path : paths) stands_for_a_path |= ++sizes_on_path[path] < kSizesPerPath;
      chosen.push_back(to_check(sample, stands_for_a_path));
    }
    if (effort_.most_bytes > 1LL << 31 && !lengths_.empty()) {
      add_huge_tensors(chosen, space_, kernel_.target().tensors.size(),
                       std::bind_front(&Survey::affordable, this));
    }
    std::ranges::stable_sort(chosen, {}, &DrawnCase::cost);
    return chosen;
  }

 private:
  DrawnCase to_check(const Sample& sample, bool stands_for_a_path) const {
    DrawnCase drawn{sample.size, sample.cost, stands_for_a_path};
    drawn.size.label = space_.label(sample.size);
    return drawn;
  }

  std::vector<DrawnCase> affordable(const std::vector<Point>& points) const {
    std::vector<Lead> leads(points.size());
    for (std::size_t i = 0; i < points.size(); ++i) leads[i].point = points[i];
    std::vector<DrawnCase> sizes;
    for (const SharedSample& sample : plan(leads)) {
      if (sample && is_affordable(*sample)) sizes.push_back(to_check(*sample, false));
    }
    return sizes;
  }

  bool is_affordable(const Sample& sample) const {
    return sample.cost <= effort_.largest_cost &&
           allocated_bytes(sample.size) <= effort_.most_bytes;
  }

  /// Null for a size that the target does not allow or the kernel may decline.
  std::vector<SharedSample> plan(const std::vector<Lead>& leads) const {
    // No card holds more, and a plan's own arithmetic may overflow there.
    constexpr double kLargestPlannedBytes = 1e11;
    // Past about this many, a reference compares a sample of the output.
    constexpr double kFullyComparedOperations = 7e10;
    std::vector<Point> points;
    points.reserve(leads.size());
    for (const Lead& lead : leads) points.push_back(lead.point);
    const std::vector<Case> sizes = space_.describe(points);
    std::vector<SharedSample> samples(leads.size());
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const Case& size = sizes[i];
      if (!space_.has_allowed_tensors(size) || allocated_bytes(size) > kLargestPlannedBytes)
        continue;
      const double operations = size.described.description.operations;
      const double cost =
          effort_.trial_cost + allocated_bytes(size) / effort_.bytes_per_cost +
          std::min(operations, kFullyComparedOperations) / effort_.reference_operations_per_cost +
          operations / effort_.operations_per_cost;
      const auto sample = std::make_shared<Sample>(Sample{points[i], size, cost});
      try {
        follow(kernel_.plan_for(size), *sample);
      } catch (const Rejection&) {
        if (!space_.is_familiar(points[i])) continue;
        sample->launch_features = {feature_of('!')};
      }
      samples[i] = sample;
    }
    return samples;
  }

  void follow(const ak::Plan& plan, Sample& sample) const {
    comparisons_.evaluate(kPlanKernel, {}, kernel_.plan_argument(sample.size), sample.comparisons);
    Feature way = feature_of(plan.scratch_bytes > 0, plan.tensor_map_count);
    for (int i = 0; i < plan.launch_count; ++i) {
      const ak::LaunchConfig& config = plan.launches[i].config;
      const std::string name = ak::name_of(plan.launches[i]);
      const Feature code = std::hash<std::string>()(name);
      way = feature_of(way, code, config.cluster, config.dependent);
      const long long threads = config.block.x * config.block.y * config.block.z;
      const long long blocks = config.grid.x * config.grid.y * config.grid.z;
      sample.cost += static_cast<double>(blocks * threads) / effort_.threads_per_cost;
      int part = 0;
      for (const std::int64_t count : config.args) {
        sample.launch_features.push_back(feature_of(code, part++, class_of(count)));
      }
      sample.launch_features.insert(
          sample.launch_features.end(),
          {feature_of(code, 'b', threads), feature_of(code, 's', octave_of(config.shared_bytes)),
           feature_of(code, 'g', config.grid.x > 1, config.grid.y > 1, config.grid.z > 1)});
      const std::vector<ak::Address> nowhere(kernel_.target().tensors.size());
      comparisons_.evaluate(name, config,
                            call_argument(0, 0, config, nowhere, sample.size, kernel_.target()),
                            sample.comparisons);
    }
    sample.launch_features.push_back(way);
    // A loop's counter may be compared with these, so each field is taken to them too.
    std::uint32_t site = kFirstConstantSite;
    for (const std::int64_t constant : constants_) {
      for (const std::size_t axis : lengths_) {
        sample.comparisons.push_back({site++, sample.point[axis] - constant, false, false});
      }
    }
  }

  static std::vector<Feature> paths_of(const Sample& sample) {
    std::vector<Feature> paths = sample.launch_features;
    for_each_path(sample.comparisons, [&](std::size_t at, unsigned outcomes) {
      paths.push_back(feature_of(sample.comparisons[at].site, outcomes));
    });
    return paths;
  }

  /// Returns whether the sample is the first with this feature, or far cheaper than the last.
  bool note(const SharedSample& sample, FeatureKind kind, Feature feature) {
    sample->features.push_back(feature);
    Sightings& seen = seen_[feature];
    if (const Sample* holder = seen.holder.get(); holder != nullptr) {
      const double gain = is_affordable(*sample) && !is_affordable(*holder) ? 1 : 2;
      if (holder->cost <= effort_.small_cost || sample->cost * gain >= holder->cost) return false;
    }
    seen = {kind, sample};
    return true;
  }

  /// As `note`, for the largest size that is still cheap enough to meet every kind of value.
  bool note_large(const SharedSample& sample, Feature feature, int commonness) {
    if (sample->cost > effort_.large_cost) return false;
    Sightings& seen = seen_[feature];
    const bool is_larger = !seen.holder || sample->cost > 1.5 * seen.holder->cost;
    if (is_larger) seen = {FeatureKind::rare_path_at_a_large_size, sample, commonness};
    if (sample->cost > effort_.large_cost / 3) sample->features.push_back(feature);
    return is_larger;
  }

  void take_in(const SharedSample& sample) {
    if (!sample) return;
    const Point& point = sample->point;
    const auto turn = roll(dice_, 1, kSizesPerPath);
    bool is_news = false;
    for (const Feature path : paths_of(*sample)) {
      const bool is_new = note(sample, FeatureKind::path, path);
      const auto drawn = drawn_on_path_.find(path);
      if (drawn != drawn_on_path_.end() && drawn->second * kRareOneIn > drawn_count_) {
        is_news |= is_new && sample->cost <= effort_.small_cost;
        continue;
      }
      is_news |= is_new;
      note(sample, FeatureKind::path, feature_of(path, turn));
      note(sample, FeatureKind::rare_path_at_a_scale, feature_of(path, 'o', options_set(point)));
      is_news |= note_large(sample, feature_of(path, 'l', turn % 2),
                            drawn == drawn_on_path_.end() ? 0 : drawn->second);
      for (const std::size_t axis : lengths_) {
        note(sample, FeatureKind::rare_path_at_a_scale,
             feature_of(path, axis, octave_of(point[axis]) / 3));
      }
    }
    for (const Comparison& comparison : sample->comparisons) {
      note(sample, FeatureKind::edge, feature_of('e', comparison.site, edge_class(comparison.gap)));
    }
    // Splitting a length into parts goes wrong just past a round one, on each way of launching.
    for (const std::size_t axis : lengths_) {
      const std::int64_t steps = point[axis] / space_.axes()[axis].limit.multiple_of;
      if (steps < 64 || steps % 64 != 1) continue;
      note(sample, FeatureKind::edge,
           feature_of(sample->launch_features.back(), axis, octave_of(steps)));
    }
    note_options(sample);
    note_domain(sample);
    if (is_news) promising_.push_back(sample);
  }

  int options_set(const Point& point) const {
    int count = 0;
    for (std::size_t axis = 0; axis + 1 < point.size(); ++axis) {
      count += !space_.axes()[axis].is_length && point[axis] != 0 ? 1 : 0;
    }
    return count;
  }

  /// An option such as a layout needs no comparison to matter, but no axis of length 1 has a
  /// stride.
  void note_options(const SharedSample& sample) {
    constexpr int kValuesPerOption = 29;
    const Point& point = sample->point;
    if (std::ranges::any_of(lengths_, [&](std::size_t axis) { return point[axis] == 1; })) return;
    for (std::size_t axis = 0; axis + 1 < point.size(); ++axis) {
      if (space_.axes()[axis].is_length) continue;
      // Only one that goes far, like a seed, has more cases than its magnitudes.
      const bool is_seed = space_.axes()[axis].limit.max > 1 << 16;
      const auto kind = is_seed ? point[axis] % kValuesPerOption : octave_of(point[axis]) / 3;
      note(sample, FeatureKind::path, feature_of('o', axis, kind));
    }
  }

  /// What any kernel may get wrong, whether or not its comparisons show it.
  void note_domain(const SharedSample& sample) {
    const Point& point = sample->point;
    const auto note_one = [&](auto... parts) {
      note(sample, FeatureKind::domain, feature_of('d', parts...));
    };
    for (std::size_t axis = 0; axis < point.size(); ++axis) {
      const std::int64_t value = point[axis];
      const int zeros = std::countr_zero(static_cast<std::uint64_t>(value));
      const bool is_length = space_.axes()[axis].is_length;
      const bool is_round = is_length && zeros >= 7 && octave_of(value) - zeros <= 5;
      note_one('v', axis, is_round ? value : -class_of(value));
      if (is_length) note_one('r', axis, value / space_.axes()[axis].limit.multiple_of % 8);
      for (const std::size_t other : lengths_) {
        if (other == axis) break;
        note_one(axis, other, (octave_of(value) + 1) / (is_length ? 2 : 6),
                 (octave_of(point[other]) + 2) / (is_length ? 2 : 4));
      }
    }
    for (int i = 0; const ak::Extent& extent : sample->size.described.description.tensors) {
      note_one('t', i++, octave_of(extent.bytes),
               octave_of(extent.piece_stride_bytes * extent.pieces));
    }
  }

  /// Aimed leads come first. The others are each promising size with one field changed.
  std::vector<Lead> next_leads() {
    std::vector<Lead> leads;
    std::shuffle(aimed_.begin(), aimed_.end(), dice_);
    for (; !aimed_.empty() && leads.size() < kBatchPlans / 2; aimed_.pop_back()) {
      leads.push_back(std::move(aimed_.back()));
    }
    std::shuffle(promising_.begin(), promising_.end(), dice_);
    for (; !promising_.empty() && leads.size() < kBatchPlans; promising_.pop_back()) {
      const SharedSample& sample = promising_.back();
      for (std::size_t axis = 0; axis < sample->point.size(); ++axis) {
        const std::int64_t value = sample->point[axis];
        for (const std::int64_t other : {value + space_.axes()[axis].limit.multiple_of, value / 4,
                                         value * 6, space_.draw_value(axis, dice_)}) {
          add_lead(leads, sample, axis, other);
        }
      }
    }
    return leads;
  }

  void add_lead(std::vector<Lead>& leads, const SharedSample& from, std::size_t axis,
                std::int64_t value) {
    for (const Point& point : {space_.moved(from->point, axis, value),
                               space_.moved_together(from->point, axis, value)}) {
      if (point != from->point && tried_points_.insert(point).second)
        leads.push_back({point, from, axis});
    }
  }

  /// Whether the other outcome of each comparison would make a path that is worth a try.
  std::vector<bool> worth_flipping(const Sample& sample, const std::vector<bool>& has_moved) {
    std::vector<bool> is_worth(sample.comparisons.size());
    std::deque<std::size_t> recent;
    for_each_path(sample.comparisons, [&](std::size_t at, unsigned outcomes) {
      recent.push_front(at);
      recent.resize(std::min(recent.size(), kPathOutcomes));
      for (std::size_t age = 0; age < recent.size(); ++age) {
        const Feature flipped = feature_of(sample.comparisons[at].site, outcomes ^ 1U << age);
        if (has_moved[recent[age]] && should_try(flipped, sample)) is_worth[recent[age]] = true;
      }
    });
    return is_worth;
  }

  bool should_try(Feature feature, const Sample& from) {
    const auto seen = seen_.find(feature);
    const bool is_held = seen != seen_.end() && (seen->second.holder->cost <= effort_.small_cost ||
                                                 seen->second.holder->cost < 4 * from.cost);
    return !is_held && tries_[feature]++ < kTriesPerFeature;
  }

  /// Two neighbours give each comparison's slope along their axis, and so where its gap closes.
  void aim(const Lead& lead, const SharedSample& sample) {
    const std::vector<Comparison>& here = sample->comparisons;
    const std::vector<Comparison>& there = lead.neighbour->comparisons;
    std::vector<bool> has_moved(here.size());
    for (std::size_t i = 0; i < std::min(here.size(), there.size()); ++i) {
      has_moved[i] = here[i].site == there[i].site && here[i].gap != there[i].gap;
    }
    const std::vector<bool> is_worth = worth_flipping(*sample, has_moved);
    const auto value = static_cast<double>(sample->point[lead.axis]);
    const double distance = value - static_cast<double>(lead.neighbour->point[lead.axis]);
    const SizeLimit& limit = space_.axes()[lead.axis].limit;
    for (std::size_t i = 0; i < here.size(); ++i) {
      if (!has_moved[i]) continue;
      const auto gap = static_cast<double>(here[i].gap);
      const double root = value - gap * distance / (gap - static_cast<double>(there[i].gap));
      if (!(root >= 0 && root <= static_cast<double>(limit.max))) continue;
      if (!is_worth[i] && !should_try(feature_of('e', here[i].site, 0), *sample)) continue;
      for (const int side : {0, -1, 1}) {
        add_lead(aimed_, sample, lead.axis, std::llround(root) + side * limit.multiple_of);
      }
    }
  }

  const SizeSpace& space_;
  const LoadedKernel& kernel_;
  const KernelComparisons& comparisons_;
  const Effort& effort_;
  Dice dice_;
  std::vector<std::size_t> lengths_;
  std::vector<std::int64_t> constants_;
  int drawn_count_ = 0;
  std::unordered_map<Feature, int> drawn_on_path_;  ///< Of the first, unguided draws.
  std::unordered_map<Feature, Sightings> seen_;
  std::unordered_map<Feature, int> tries_;
  std::set<Point> tried_points_;
  std::vector<SharedSample> promising_;
  std::vector<Lead> aimed_;
};

}  // namespace

std::vector<DrawnCase> survey_sizes(const SizeSpace& space, const LoadedKernel& kernel,
                                    const KernelComparisons& comparisons, const Effort& effort,
                                    std::uint64_t seed) {
  Survey survey(space, kernel, comparisons, effort, seed);
  survey.explore();
  return survey.choose();
}

}  // namespace autokernel
