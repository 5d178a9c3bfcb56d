#include "autokernel/store/journal.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "records.hpp"

namespace autokernel {
namespace {

// A prompt and the longest reply that models write take less than half of this.
constexpr off_t kRoomBytes = 4 << 20;

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ToolSpec, name, description, input_schema)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ToolCall, id, name, arguments, result, is_error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Turn, text, calls, remark, verbatim, author, tokens)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Prompt, system, user, tools, turns, name)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Exchange, prompt, reply, failure, detail,
                                                conversation, is_open, working_copy, hypothesis,
                                                note)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Journal, draft, origin, kernel, edit_error, exchanges)

fs::path pending_folder(const fs::path& run_folder, const std::string& slot) {
  return run_folder / kPendingFolder / slot;
}

std::vector<std::string> pending_slots(const fs::path& run_folder, std::string_view prefix) {
  std::vector<std::string> slots;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(run_folder / kPendingFolder, missing)) {
    const std::string slot = entry.path().filename();
    if (slot.starts_with(prefix) && fs::exists(entry.path() / kJournalFile, missing)) {
      slots.push_back(slot);
    }
  }
  std::ranges::sort(slots);
  return slots;
}

Journal read_journal(const fs::path& folder) {
  auto journal = read_record<Journal>(folder / kJournalFile);
  // A kernel's files are written under their names, which must not lead out of their folder.
  const auto check = [&](const std::optional<SourceTree>& kernel) {
    if (!kernel ||
        std::ranges::all_of(*kernel, is_kernel_file_name, &SourceTree::value_type::first))
      return;
    throw Error("{} is damaged: it names a file that no kernel can have. Delete that folder.",
                folder.string());
  };
  check(journal.kernel);
  for (const Exchange& exchange : journal.exchanges) check(exchange.working_copy);
  return journal;
}

void write_journal(const fs::path& folder, const Journal& journal) {
  try {
    write_record(folder / kJournalFile, journal);
  } catch (const Error&) {
    if (std::error_code missing; !fs::remove(folder / kRoomFile, missing)) throw;
    write_record(folder / kJournalFile, journal);
  }
}

JournalRoom::JournalRoom(fs::path folder) : folder_(std::move(folder)) {
  const fs::path path = folder_ / kRoomFile;
  std::error_code error;
  // The new journal is written beside the old one.
  const std::uintmax_t so_far = fs::file_size(folder_ / kJournalFile, error);
  const off_t bytes = kRoomBytes + (error ? 0 : static_cast<off_t>(so_far));
  fs::create_directories(folder_, error);
  const int file = error ? -1 : open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (!error)
    error.assign(file < 0 ? errno : posix_fallocate(file, 0, bytes), std::generic_category());
  if (file >= 0) close(file);
  if (!error) return;
  unlink(path.c_str());
  throw Error("cannot set room aside for a reply in {}: {}. Make room or mend the permissions.",
              folder_.string(), error.message());
}

JournalRoom::~JournalRoom() {
  unlink((folder_ / kRoomFile).c_str());
}

}  // namespace autokernel
