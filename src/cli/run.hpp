#pragma once

#include <functional>
#include <optional>
#include <string>

#include "autokernel/report/report.hpp"
#include "autokernel/search/search.hpp"
#include "run_plan.hpp"
#include "workers.hpp"

// What a night over one target and a night over a plan have in common.
namespace autokernel {

/// One target's run, as far as it has been opened for the night.
struct OpenRun {
  RunPlan plan;
  Crew crew;
  std::optional<RunWriter> writer;
  std::optional<LiveReport> report;
  std::optional<Lab> lab;
};

/// `run`, where the flags name a plan.
ExitCode run_model(const Arguments& arguments);

/// The lines of `subject`, and then the provider and the limits.
std::string describe_start(const RunPlan& plan, const Account& account, const std::string& subject);

/// Calls `prepare`. With a `time`, that counts against the night, and the result is false if it ran
/// out, which has then been said and has ended the night.
bool get_ready(std::optional<Seconds> time, RunPlan& plan, Console& console,
               const std::function<void()>& prepare);

/// Searches, and says how that ended. If the night is over, measures the gains and closes its
/// count.
Ending spend_night(const RunPlan& plan, const Agenda& agenda, Console& console);

/// For Observer::idle.
void show_waiting(const RunPlan& plan, int requests, double night_usd, Console& console);

/// Says once that further spending is unlikely to pay.
class LimitWarning {
 public:
  void give_if_due(std::optional<double> headroom, Console& console);

 private:
  bool is_given_ = false;
};

}  // namespace autokernel
