#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/conversation/conversation.hpp"
#include "autokernel/store/experiment.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel {

/// One prompt, and the reply that it came to, at once or after a conversation.
struct Exchange {
  std::string prompt;  ///< Empty for a reply that the user handed in.
  std::string reply;
  std::optional<Status> failure;  ///< refused or model_error: the reply must not be applied.
  std::string detail;             ///< Why it failed.

  Prompt conversation;   ///< Empty if the first reply came at once and called no tool.
  bool is_open = false;  ///< The conversation goes on, so there is no `reply` yet.
  /// What the tools have made of the kernel. Once closed, it is what `reply` only describes.
  std::optional<SourceTree> working_copy;
  std::string hypothesis;  ///< These two go with the working copy.
  std::string note;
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
