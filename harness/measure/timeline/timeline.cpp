#include "autokernel/measure/timeline.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <span>

#include "../workload.hpp"
#include "autokernel/core/rejection.hpp"
#include "mark_log.hpp"

namespace autokernel {
namespace {

/// The last is shown, so it starts as a timed call does: right behind another, with warm code.
constexpr int kTimelineCalls = 3;
constexpr double kTimelineCopiesBytes = 2.0 * (1 << 30);
constexpr int kTimelineRuns = 5;
constexpr long long kMostRecordsPerLaunch = 1 << 19;

Spread spread_of(std::vector<double> values) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  return {values.front(), values[values.size() / 2], values.back()};
}

double microseconds_between(unsigned long long from_ns, unsigned long long to_ns) {
  return static_cast<double>(static_cast<long long>(to_ns - from_ns)) / 1e3;
}

/// The records of one launch, on the device and as last read from it.
class LaunchLog {
 public:
  using Warp = std::span<const ak::MarkRecord>;

  LaunchLog(Device& device, const KernelLaunch& launch, const std::vector<std::string>& marks)
      : device_(device), kernel_(launch.name), names_{"start", "end"} {
    names_.insert(names_.end(), marks.begin(), marks.end());
    const auto count = [](const ak::Dim& dim) { return dim.x * dim.y * dim.z; };
    blocks_ = count(launch.config.grid);
    warps_per_block_ = (count(launch.config.block) + 31) / 32;
    const long long per_block = warps_per_block_ * std::ssize(names_);
    // Odd, so that it does not fall in step with a grid's rows.
    block_step_ = blocks_ * per_block / kMostRecordsPerLaunch;
    block_step_ = (block_step_ + (block_step_ > 0 ? 1 : 0)) | 1;
    record_count_ = (blocks_ + block_step_ - 1) / block_step_ * per_block;
    buffer_ = device.allocate({round_up(static_cast<long long>(bytes()), 256)});
  }

  /// What goes in front of the launch's ak::Call.
  std::string argument() const {
    return bytes_of(ak::MarkLog{buffer_->address, static_cast<unsigned>(block_step_),
                                static_cast<unsigned>(names_.size())});
  }

  void clear() const { device_.set_bytes(buffer_->address, 0, bytes()); }

  void fetch() {
    records_.resize(record_count_);
    device_.read(buffer_->address, records_.data(), bytes());
    warps_.clear();
    for (std::size_t at = 0; at < records_.size(); at += names_.size()) {
      const Warp warp(records_.data() + at, names_.size());
      if (warp[ak::kStartPoint].nanoseconds != 0 && warp[ak::kEndPoint].nanoseconds != 0)
        warps_.push_back(warp);
    }
    if (!warps_.empty()) return;
    throw Rejection(Outcome::violation,
                    "{} recorded no times. Spell out `__global__` and `ak::Call call` in its "
                    "definition, and let it return.",
                    kernel_);
  }

  unsigned long long start_ns() const { return std::ranges::min(times_at(ak::kStartPoint)); }
  unsigned long long end_ns() const { return std::ranges::max(times_at(ak::kEndPoint)); }

  void add_ticks(std::set<unsigned long long>& ticks) const {
    for (const int point : {ak::kStartPoint, ak::kEndPoint}) {
      for (const unsigned long long time : times_at(point)) ticks.insert(time);
    }
  }

  /// A warp's start is placed by the shared clock, and all else by the warp's own, which is finer.
  LaunchTimeline summarise(unsigned long long origin_ns, double timer_step_us) const {
    const double cycles_per_us = clock_rate(timer_step_us);
    std::vector<std::vector<double>> at_us(names_.size()), phase_us(names_.size());
    std::vector<double> total_age_us(names_.size());
    std::map<unsigned, std::pair<double, double>> blocks_and_end_us;
    for (const Warp warp : warps_) {
      const ak::MarkRecord& start = warp[ak::kStartPoint];
      const double start_us = microseconds_between(origin_ns, start.nanoseconds);
      std::vector<std::pair<double, std::size_t>> passed;
      for (std::size_t point = 0; point < warp.size(); ++point) {
        if (warp[point].nanoseconds != 0)
          passed.emplace_back((warp[point].cycles - start.cycles) / cycles_per_us, point);
      }
      std::ranges::sort(passed);
      double last_age_us = 0;
      for (const auto& [age_us, point] : passed) {
        at_us[point].push_back(start_us + age_us);
        phase_us[point].push_back(age_us - std::exchange(last_age_us, age_us));
        total_age_us[point] += age_us;
      }
      auto& [blocks, end_us] = blocks_and_end_us[start.multiprocessor];
      blocks += 1 / static_cast<double>(warps_per_block_);
      end_us = std::max(end_us, start_us + last_age_us);
    }

    std::vector<double> blocks, ends_us;
    for (const auto& [multiprocessor, load] : blocks_and_end_us) {
      blocks.push_back(load.first);
      ends_us.push_back(load.second);
    }
    LaunchTimeline launch{.kernel = kernel_,
                          .blocks = blocks_,
                          .block_step = block_step_,
                          .multiprocessors = static_cast<int>(blocks.size()),
                          .multiprocessor_blocks = spread_of(blocks),
                          .multiprocessor_end_us = spread_of(ends_us)};
    std::multimap<double, std::size_t> order;
    for (std::size_t point = 0; point < names_.size(); ++point) {
      if (at_us[point].empty()) continue;
      const double mean_age_us = total_age_us[point] / static_cast<double>(at_us[point].size());
      order.emplace(point == ak::kEndPoint ? std::numeric_limits<double>::max() : mean_age_us,
                    point);
    }
    for (const auto& [age_us, point] : order) {
      launch.points.push_back({names_[point], std::ssize(at_us[point]), spread_of(at_us[point]),
                               spread_of(phase_us[point])});
    }
    return launch;
  }

 private:
  std::size_t bytes() const { return record_count_ * sizeof(ak::MarkRecord); }

  std::vector<unsigned long long> times_at(int point) const {
    std::vector<unsigned long long> times(warps_.size());
    std::ranges::transform(warps_, times.begin(),
                           [point](Warp warp) { return warp[point].nanoseconds; });
    return times;
  }

  /// Cycles per microsecond: as measured, unless warps live too briefly for the shared clock.
  double clock_rate(double timer_step_us) const {
    constexpr double kLeastSteps = 50;
    double cycles = 0;
    double life_us = 0;
    for (const Warp warp : warps_) {
      const ak::MarkRecord& start = warp[ak::kStartPoint];
      cycles += warp[ak::kEndPoint].cycles - start.cycles;
      life_us += microseconds_between(start.nanoseconds, warp[ak::kEndPoint].nanoseconds);
    }
    const Machine& machine = device_.machine();
    if (machine.is_cpu) return 1e3;
    const double least_us = kLeastSteps * timer_step_us * static_cast<double>(warps_.size());
    return life_us > least_us ? cycles / life_us : machine.clock_hz / 1e6;
  }

  Device& device_;
  std::string kernel_;
  std::vector<std::string> names_;
  long long blocks_ = 0;
  long long warps_per_block_ = 0;
  long long block_step_ = 1;
  std::size_t record_count_ = 0;
  std::unique_ptr<Buffer> buffer_;
  std::vector<ak::MarkRecord> records_;
  std::vector<Warp> warps_;  ///< Those that started and ended.
};

double finest_step_us(std::span<const LaunchLog> logs) {
  std::set<unsigned long long> ticks;
  for (const LaunchLog& log : logs) log.add_ticks(ticks);
  std::vector<double> steps_us;
  for (auto next = std::next(ticks.begin()); next != ticks.end(); ++next)
    steps_us.push_back(microseconds_between(*std::prev(next), *next));
  return spread_of(steps_us).least;
}

/// `logs` ends with one call's launches, and may start with the launch before them.
Timeline read_timeline(std::span<LaunchLog> logs, std::size_t launches) {
  for (LaunchLog& log : logs) log.fetch();
  Timeline timeline{.timer_step_us = finest_step_us(logs)};
  const std::size_t first = logs.size() - launches;
  for (std::size_t i = first; i < logs.size(); ++i) {
    LaunchTimeline& launch = timeline.launches.emplace_back(
        logs[i].summarise(logs[first].start_ns(), timeline.timer_step_us));
    if (i > 0) launch.gap_us = microseconds_between(logs[i - 1].end_ns(), logs[i].start_ns());
  }
  return timeline;
}

}  // namespace

Timeline record_timeline(const TargetKernels& target, const TimelineJob& job, const NamedSize& size,
                         const StageReport& report) {
  const Stage stage = "recording the timeline of " + size.name;
  report(stage);
  Device& device = target.device();
  const Case shape = target.public_case(size);
  const ak::Plan plan = job.kernel->plan_for(shape);
  const int count =
      Workload::fitting_copies(target.target(), shape, kTimelineCalls, kTimelineCopiesBytes);
  const Workload workload(target, shape, count, plan.scratch_bytes);
  const Workload::Calls plain = workload.record(*job.kernel, plan, count);

  std::vector<KernelLaunch> launches = workload.launches_of(*job.kernel, plan, count);
  std::vector<LaunchLog> logs;
  logs.reserve(launches.size());
  for (KernelLaunch& launch : launches) {
    launch.module = job.marked;
    launch.argument.insert(0, logs.emplace_back(device, launch, job.marks).argument());
  }
  const Workload::Calls marked{count, device.record(launches)};
  const std::size_t per_call = launches.size() / count;
  const auto shown = std::span(logs).last(std::min(per_call + 1, logs.size()));

  std::multimap<double, Timeline> by_length;
  std::vector<double> overheads_us;
  for (int run = 0; run < kTimelineRuns; ++run) {
    report(stage);
    const Trial trial{.seed = derive_seed(job.seed, std::to_string(run))};
    const std::optional<double> plain_us = workload.run(plain, trial).call_us;
    for (const LaunchLog& log : shown) log.clear();
    const std::optional<double> marked_us = workload.run(marked, trial).call_us;
    if (plain_us && marked_us) overheads_us.push_back(*marked_us - *plain_us);
    Timeline timeline = read_timeline(shown, per_call);
    const double length_us = timeline.launches.back().multiprocessor_end_us.most;
    by_length.emplace(length_us, std::move(timeline));
  }
  Timeline typical = std::next(by_length.begin(), kTimelineRuns / 2)->second;
  typical.size = size.name;
  typical.overhead_us = spread_of(overheads_us).median;
  return typical;
}

}  // namespace autokernel
