#include <fmt/format.h>

#include "autokernel/report/report.hpp"

namespace autokernel {
namespace {

constexpr double kMostShareOfTime = 0.02;

std::size_t count_experiments(const Account& account) {
  std::size_t count = 0;
  for (const Run* run : account.runs) count += run->experiments.size();
  return count;
}

}  // namespace

fs::path report_path(const Account& account) {
  return account.folder / "report.html";
}

LiveReport::LiveReport(const Run& run, std::function<void(const std::string&)> notice)
    : account_([&run] { return Account(run); }),
      page_([&run] { return report_page(run); }),
      notice_(std::move(notice)) {}

LiveReport::LiveReport(const PlanRun& whole, std::function<void(const std::string&)> notice)
    : account_([&whole] { return whole.account(); }),
      page_([&whole] { return report_page(whole); }),
      notice_(std::move(notice)) {}

LiveReport::~LiveReport() {
  if (count_experiments(account_()) > 0) write();
}

void LiveReport::refresh() {
  if (experiments_shown_ == count_experiments(account_())) return;
  if (since_writing_.elapsed() * kMostShareOfTime >= writing_time_) write();
}

void LiveReport::write() {
  const Stopwatch watch;
  try {
    write_file(report_path(account_()), page_());
  } catch (const std::exception& error) {
    notice_(fmt::format("The report is out of date: {}", error.what()));
  }
  experiments_shown_ = count_experiments(account_());
  writing_time_ = watch.elapsed();
  since_writing_ = {};
}

}  // namespace autokernel
