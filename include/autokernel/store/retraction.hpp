#pragma once

#include <string>
#include <vector>

#include "autokernel/core/machine.hpp"
#include "autokernel/core/verdict.hpp"
#include "autokernel/support/files.hpp"

// Any process or thread may add a retraction to a run folder, without its lock.
namespace autokernel {

/// A later check's finding that a kernel which had passed is wrong.
struct Retraction {
  std::string source_hash;
  std::string utc;
  Machine machine;
  Verdict verdict;  ///< With its failing case.
};

void write_retraction(const fs::path& run_folder, const Retraction& retraction);

/// Throws Error for a damaged one.
std::vector<Retraction> read_retractions(const fs::path& run_folder);

}  // namespace autokernel
