#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "autokernel/store/experiment.hpp"
#include "autokernel/store/run.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/files.hpp"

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
inline constexpr std::string_view kGainFile = "gain.json";
inline constexpr std::string_view kProfileFile = "profile.json";

void to_json(nlohmann::json& json, Status status);
void from_json(const nlohmann::json& json, Status& status);
void from_json(const nlohmann::json& json, Usage& usage);
void to_json(nlohmann::json& json, const RunInfo& info);
void from_json(const nlohmann::json& json, RunInfo& info);
void to_json(nlohmann::json& json, const Digest& digest);
void from_json(const nlohmann::json& json, Digest& digest);
void from_json(const nlohmann::json& json, Gain& gain);
void to_json(nlohmann::json& json, const BestProfile& best);
void from_json(const nlohmann::json& json, BestProfile& best);

template <typename T>
nlohmann::json value_or_null(const std::optional<T>& value) {
  return value ? nlohmann::json(*value) : nlohmann::json();
}

template <typename T>
void read_optional(const nlohmann::json& json, const char* key, std::optional<T>& value) {
  const auto found = json.find(key);
  if (found != json.end() && !found->is_null()) value = found->get<T>();
}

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

}  // namespace autokernel
