#include "autokernel/store/journal.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "records.hpp"

namespace autokernel {
namespace {

// A journal of four prompts and the longest replies that models write is about half of this.
constexpr off_t kRoomBytes = 4 << 20;

}  // namespace

void to_json(nlohmann::json& json, const Exchange& exchange) {
  json["prompt"] = exchange.prompt;
  json["reply"] = exchange.reply;
  json["failure"] = value_or_null(exchange.failure);
  json["detail"] = exchange.detail;
}

void from_json(const nlohmann::json& json, Exchange& exchange) {
  json.at("prompt").get_to(exchange.prompt);
  json.at("reply").get_to(exchange.reply);
  read_optional(json, "failure", exchange.failure);
  json.at("detail").get_to(exchange.detail);
}

void to_json(nlohmann::json& json, const Journal& journal) {
  json["draft"] = journal.draft;
  json["origin"] = journal.origin;
  json["kernel"] = value_or_null(journal.kernel);
  json["edit_error"] = journal.edit_error;
  json["exchanges"] = journal.exchanges;
}

void from_json(const nlohmann::json& json, Journal& journal) {
  json.at("draft").get_to(journal.draft);
  json.at("origin").get_to(journal.origin);
  read_optional(json, "kernel", journal.kernel);
  json.at("edit_error").get_to(journal.edit_error);
  json.at("exchanges").get_to(journal.exchanges);
}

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
  return read_record<Journal>(folder / kJournalFile);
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
  fs::create_directories(folder_, error);
  const int file = error ? -1 : open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (!error)
    error.assign(file < 0 ? errno : posix_fallocate(file, 0, kRoomBytes), std::generic_category());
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
