#include <fmt/format.h>

#include "autokernel/report/report.hpp"

namespace autokernel {
namespace {

constexpr double kMostShareOfTime = 0.02;

}  // namespace

fs::path report_path(const Run& run) {
  return run.folder / "report.html";
}

LiveReport::LiveReport(const Run& run, std::function<void(const std::string&)> notice)
    : run_(run), notice_(std::move(notice)) {}

LiveReport::~LiveReport() {
  if (!run_.experiments.empty()) write();
}

void LiveReport::refresh() {
  if (experiments_shown_ == run_.experiments.size()) return;
  if (since_writing_.elapsed() * kMostShareOfTime >= writing_time_) write();
}

void LiveReport::write() {
  const Stopwatch watch;
  try {
    write_file(report_path(run_), report_page(run_));
  } catch (const std::exception& error) {
    notice_(fmt::format("The report is out of date: {}", error.what()));
  }
  experiments_shown_ = run_.experiments.size();
  writing_time_ = watch.elapsed();
  since_writing_ = {};
}

}  // namespace autokernel
