#pragma once

#include <string>
#include <string_view>

#include "autokernel/store/run.hpp"

// The files that are derived from a run's records.
namespace autokernel {

/// Any text as one cell of one line that neither pandas nor a spreadsheet splits or evaluates.
std::string tsv_cell(std::string_view text);

/// The content of results.tsv.
std::string results_table(const Run& run);

/// The content of notes.md.
std::string notes_page(const Run& run);

}  // namespace autokernel
