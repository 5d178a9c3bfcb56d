// Every coordinate is a percentage, so the chart fits any width while its text keeps one size.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "parts.hpp"

namespace autokernel::report {
namespace {

// The plot's size on a laptop, in pixels, by which captions are kept apart.
constexpr double kWidth = 960;
constexpr double kHeight = 320;
constexpr double kLetterWidth = 6.4;
constexpr double kLineHeight = 15;
constexpr std::size_t kCaptionBytes = 110;

/// Experiments run across, and the score runs up on a logarithmic scale.
class Axes {
 public:
  explicit Axes(const Run& run) : last_id_(std::max(run.experiments.back().id, 1)) {
    for (const Experiment& experiment : run.experiments) {
      if (!experiment.leads()) continue;
      low_ = std::min(low_, std::log(experiment.score.value_or(1)));
      high_ = std::max(high_, std::log(experiment.score.value_or(1)));
    }
    const double margin = (high_ - low_) * 0.12;
    low_ -= margin;
    high_ += margin;
  }

  double x(int id) const { return 1.5 + 97.0 * id / last_id_; }
  double y(double score) const {
    return 100 * std::clamp((high_ - std::log(score)) / (high_ - low_), 0.0, 1.0);
  }

  std::vector<int> id_ticks() const {
    std::vector<int> ticks;
    const int step = std::max(1, static_cast<int>(round_step(last_id_ / 8.0)));
    for (int id = 0; id <= last_id_; id += step) ticks.push_back(id);
    return ticks;
  }

  std::vector<double> score_ticks() const {
    const double low = std::exp(low_);
    const double high = std::exp(high_);
    const double even_step = round_step((high - low) / 6);
    std::vector<double> ticks;
    // Over a wide range, even steps would crowd the top: 1, 2, 5, 10 and so on do not.
    const bool is_wide = high > 8 * low;
    for (double tick = is_wide ? round_step(low) : even_step * std::ceil(low / even_step);
         tick <= high;) {
      ticks.push_back(tick);
      tick = is_wide ? round_step(tick * 1.5) : tick + even_step;
    }
    return ticks;
  }

 private:
  /// The next of 1, 2 and 5 times a power of ten.
  static double round_step(double least) {
    const double power = std::pow(10, std::floor(std::log10(least)));
    const double digit = least / power;
    return power * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10);
  }

  int last_id_;
  double low_ = 0;
  double high_ = 0.05;
};

std::string line(std::string_view style, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<line class="{}" x1="{:.2f}%" y1="{:.2f}%" x2="{:.2f}%" y2="{:.2f}%"/>)",
                     style, x1, y1, x2, y2);
}

std::string label(std::string_view style, double x, double y, double dx, double dy,
                  const std::string& html) {
  return fmt::format(R"(<text class="{}" x="{:.2f}%" y="{:.2f}%" dx="{}" dy="{}">{}</text>)", style,
                     x, y, dx, dy, html);
}

std::string grid(const Axes& axes) {
  std::string svg;
  for (const double score : axes.score_ticks()) {
    svg += line("grid", 0, axes.y(score), 100, axes.y(score));
    svg += label("tick end", 0, axes.y(score), -6, 4, fmt::format("{:.4g}×", score));
  }
  for (const int id : axes.id_ticks())
    svg += label("tick", axes.x(id), 100, 0, 36, std::to_string(id));
  return svg + line("axis", 0, 100, 100, 100);
}

std::string staircase(const Run& run, const Axes& axes) {
  std::string svg;
  double x = axes.x(run.experiments.front().id);
  double y = axes.y(run.experiments.front().score.value_or(1));
  for (const Experiment& experiment : run.experiments) {
    if (!experiment.leads()) continue;
    const double next_x = axes.x(experiment.id);
    const double next_y = axes.y(experiment.score.value_or(1));
    svg += line("best", x, y, next_x, y) + line("best", next_x, y, next_x, next_y);
    x = next_x;
    y = next_y;
  }
  return svg + line("best", x, y, 100, y);
}

/// An experiment that was never timed goes under the axis.
std::string mark(const Run& run, const Experiment& experiment, const Axes& axes) {
  constexpr double kUnderAxis = 104;
  const std::optional<double> score = run.reached_score(experiment);
  const double x = axes.x(experiment.id);
  const double y = score ? axes.y(*score) : kUnderAxis;
  return fmt::format(
      R"(<a href="#e{0}"><title>{0}, {1}: {2}</title><circle class="{3}" cx="{4:.2f}%" cy="{5:.2f}%" r="{6}"/></a>)",
      experiment.id, to_string(experiment.status), escaped_line(experiment.hypothesis, 200),
      tone(experiment.status), x, y, experiment.leads() ? 4.5 : 3);
}

/// Where steps crowd, the larger ones get their number; the others show it under the pointer.
std::string step_numbers(const Run& run, const Axes& axes) {
  std::string svg;
  std::vector<std::pair<double, double>> places;
  for (const Experiment* step : kept_by_gain(run)) {
    const std::string number = std::to_string(step->id);
    const double x = axes.x(step->id);
    const double y = axes.y(step->score.value_or(1));
    const auto collides = [&](const auto& place) {
      return std::abs(place.first - x) / 100 * kWidth < kLetterWidth * (number.size() + 1) &&
             std::abs(place.second - y) / 100 * kHeight < kLineHeight;
    };
    if (std::ranges::any_of(places, collides)) continue;
    places.emplace_back(x, y);
    svg += label("step", x, y, 0, -9, number);
  }
  return svg;
}

/// The largest steps get their hypothesis beside them, as far as there is room.
std::string captions(const Run& run, const Axes& axes) {
  constexpr double kIndent = 10;
  constexpr std::size_t kShortestBytes = 24;
  std::string svg;
  std::vector<double> lines_taken;
  for (const Experiment* step : kept_by_gain(run)) {
    const double x = axes.x(step->id);
    const double y = axes.y(step->score.value_or(1));
    const double top = y / 100 * kHeight;
    const auto bytes =
        std::min(kCaptionBytes, static_cast<std::size_t>(std::max(
                                    0.0, ((100 - x) / 100 * kWidth - kIndent) / kLetterWidth)));
    const bool is_taken = std::ranges::any_of(
        lines_taken, [&](double taken) { return std::abs(taken - top) < kLineHeight; });
    if (is_taken || bytes < kShortestBytes) continue;
    lines_taken.push_back(top);
    svg += label("caption", x, y, kIndent, kLineHeight, escaped_line(step->hypothesis, bytes));
  }
  return svg;
}

}  // namespace

std::string score_chart(const Run& run) {
  const Axes axes(run);
  std::string others;
  std::string leaders;
  for (const Experiment& experiment : run.experiments) {
    (experiment.leads() ? leaders : others) += mark(run, experiment, axes) + '\n';
  }
  return fmt::format(
      R"(<div class="chart"><svg aria-label="Score over experiments">{}</svg></div>
<p class="legend"><span class="kept">kept</span> <span class="slower">correct, not faster</span> <span class="failed">failed</span></p>)",
      grid(axes) + staircase(run, axes) + captions(run, axes) + others + leaders +
          step_numbers(run, axes));
}

}  // namespace autokernel::report
