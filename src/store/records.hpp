#pragma once

#include "autokernel/store/experiment.hpp"
#include "autokernel/store/run.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/files.hpp"
#include "autokernel/support/json.hpp"

// How the JSON files of a run folder are read and written.
namespace autokernel {

inline constexpr std::string_view kRunFile = "run.json";
/// run.json until the first baseline is recorded. It shows that nothing here is of worth yet.
inline constexpr std::string_view kStartingFile = "starting.json";
inline constexpr std::string_view kRetractionsFolder = "retractions";
inline constexpr std::string_view kPendingFolder = "pending";
inline constexpr std::string_view kTargetFolder = "target";
inline constexpr std::string_view kJournalFile = "journal.json";
inline constexpr std::string_view kRoomFile = "room";
inline constexpr std::string_view kDigestFile = "digest.json";
inline constexpr std::string_view kNightFile = "night.json";
inline constexpr std::string_view kLessonsFile = "lessons.json";
inline constexpr std::string_view kGainFile = "gain.json";
inline constexpr std::string_view kPeersFile = "peers.json";
inline constexpr std::string_view kProfileFile = "profile.json";

/// Such as "reply.md" and "reply-2.md".
inline std::string exchange_file(std::string_view kind, std::size_t index) {
  return index == 0 ? fmt::format("{}.md", kind) : fmt::format("{}-{}.md", kind, index + 1);
}

void to_json(nlohmann::json& json, Status status);
void from_json(const nlohmann::json& json, Status& status);
void from_json(const nlohmann::json& json, Usage& usage);
void to_json(nlohmann::json& json, const RunInfo& info);
void from_json(const nlohmann::json& json, RunInfo& info);
void from_json(const nlohmann::json& json, Gain& gain);
void to_json(nlohmann::json& json, const BestProfile& best);
void from_json(const nlohmann::json& json, BestProfile& best);

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Peers, card, utc, times, allowed_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Digest, through, text, usage)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Lessons, run_id, source, entries)

struct LessonsFile {
  std::vector<Lessons> runs;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LessonsFile, runs)

/// Adds the format version.
void write_record(const fs::path& path, nlohmann::json record);

/// Throws Error for a link, a damaged file or a newer format.
template <typename T>
T read_record(const fs::path& path) {
  refuse_link(path);
  const std::string text = read_text(path);
  try {
    const auto json = nlohmann::json::parse(text);
    if (const int format = json.at("format"); format > kRunFormat) {
      throw Error("{} has format {}, and this autokernel reads up to {}. Update autokernel.",
                  path.string(), format, kRunFormat);
    }
    return json.get<T>();
  } catch (const nlohmann::json::exception& error) {
    throw Error("{} is damaged ({}). Restore it from a copy, or start a new run with --run DIR.",
                path.string(), error.what());
  }
}

/// For a file that a run can do without. Unset if it is missing or damaged.
template <typename T>
std::optional<T> read_if_sound(const fs::path& path) {
  try {
    return read_record<T>(path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace autokernel
