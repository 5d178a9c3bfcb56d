#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autokernel/store/experiment.hpp"
#include "autokernel/support/files.hpp"

namespace autokernel {

/// One prompt and its reply.
struct Exchange {
  std::string prompt;  ///< Empty for a reply that the user handed in.
  std::string reply;
  std::optional<Status> failure;  ///< refused or model_error: the reply must not be applied.
  std::string detail;             ///< Why it failed.
  Usage usage;
  /// A kernel that failed gets no second chance from a restart, so its verdict is saved too.
  std::string judged_source_hash;
  std::optional<Verdict> verdict;
};

/// An experiment under way. It gets its id only when it is recorded.
struct Journal {
  std::string provider;
  std::string model;
  double seconds = 0;  ///< Spent up to the last save.
  std::vector<Exchange> exchanges;
};

/// Each experiment under way has a folder of its own, pending/<slot>.
fs::path pending_folder(const fs::path& run_folder, const std::string& slot);

/// Empty if the folder has none.
Journal read_journal(const fs::path& folder);
void write_journal(const fs::path& folder, const Journal& journal);

}  // namespace autokernel
