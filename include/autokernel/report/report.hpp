#pragma once

#include <functional>
#include <string>

#include "autokernel/store/plan_run.hpp"
#include "autokernel/support/stop.hpp"

namespace autokernel {

/// One HTML file that loads nothing and runs no script.
std::string report_page(const Run& run);
std::string report_page(const PlanRun& whole);

fs::path report_path(const Account& account);

/// Keeps a run's report.html current, and writes it a last time when it is destroyed. The report
/// is no part of the record, so a failure to write it is only a notice.
class LiveReport {
 public:
  LiveReport(const Run& run, std::function<void(const std::string&)> notice);
  LiveReport(const PlanRun& whole, std::function<void(const std::string&)> notice);
  ~LiveReport();
  LiveReport(const LiveReport&) = delete;
  LiveReport& operator=(const LiveReport&) = delete;

  /// Writes the page if it lacks an experiment, unless that would take more than a small share of
  /// the run's time.
  void refresh();

 private:
  void write();

  std::function<Account()> account_;
  std::function<std::string()> page_;
  std::function<void(const std::string&)> notice_;
  std::size_t experiments_shown_ = 0;
  Stopwatch since_writing_;
  Seconds writing_time_{0};
};

}  // namespace autokernel
