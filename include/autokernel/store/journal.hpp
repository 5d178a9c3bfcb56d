#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/store/experiment.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel {

/// One prompt and its reply.
struct Exchange {
  std::string prompt;  ///< Empty for a reply that the user handed in.
  std::string reply;
  std::optional<Status> failure;  ///< refused or model_error: the reply must not be applied.
  std::string detail;             ///< Why it failed.
};

/// All that is known of an experiment under way.
struct Journal {
  /// What would be recorded now. It has an attempt for each reply that has been judged.
  Experiment draft;
  int origin = 0;                    ///< The experiment, once the best, that the change stems from.
  std::optional<SourceTree> kernel;  ///< What the next edit applies to, if not the origin's kernel.
  std::string edit_error;            ///< Why the latest reply could not be applied.
  std::vector<Exchange> exchanges;
};

/// Each experiment under way has a folder of its own, pending/<slot>.
fs::path pending_folder(const fs::path& run_folder, const std::string& slot);

/// The slots that start with `prefix` and hold a journal, in name order.
std::vector<std::string> pending_slots(const fs::path& run_folder, std::string_view prefix);

Journal read_journal(const fs::path& folder);

/// On a full disk, falls back on the folder's JournalRoom.
void write_journal(const fs::path& folder, const Journal& journal);

/// Disk space set aside before a reply is paid for, so that a full disk cannot lose the reply.
class JournalRoom {
 public:
  /// Throws Error if there is no room.
  explicit JournalRoom(fs::path folder);
  ~JournalRoom();
  JournalRoom(const JournalRoom&) = delete;
  JournalRoom& operator=(const JournalRoom&) = delete;

 private:
  fs::path folder_;
};

}  // namespace autokernel
