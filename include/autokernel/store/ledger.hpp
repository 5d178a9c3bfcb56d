#pragma once

#include <string>
#include <string_view>

#include "autokernel/store/run.hpp"

// The files that are derived from a run's records.
namespace autokernel {

/// Any text as one cell of one line that neither pandas nor a spreadsheet splits or evaluates.
std::string tsv_cell(std::string_view text);

/// Formats each experiment once, so that the thousandth costs no more than the first.
class Ledger {
 public:
  /// `run` must outlive the ledger, and may only gain experiments and retractions.
  explicit Ledger(const Run& run) : run_(run) {}

  /// The content of results.tsv.
  std::string results_table();

  /// The content of notes.md.
  std::string notes_page();

 private:
  void catch_up();

  const Run& run_;
  std::size_t formatted_ = 0;
  std::size_t retractions_ = 0;
  std::string rows_;
  std::string notes_;
};

}  // namespace autokernel
