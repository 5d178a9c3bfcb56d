#include "autokernel/store/retraction.hpp"

#include <algorithm>

#include "records.hpp"

namespace autokernel {

void from_json(const nlohmann::json& json, Retraction& retraction) {
  json.at("source_hash").get_to(retraction.source_hash);
  json.at("utc").get_to(retraction.utc);
  json.at("machine").get_to(retraction.machine);
  json.at("verdict").get_to(retraction.verdict);
  json.at("failing_case").get_to(retraction.verdict.failing_case);
}

void write_retraction(const fs::path& run_folder, const Retraction& retraction) {
  write_record(run_folder / kRetractionsFolder / (retraction.source_hash.substr(0, 16) + ".json"),
               {{"source_hash", retraction.source_hash},
                {"utc", retraction.utc},
                {"machine", retraction.machine},
                {"verdict", retraction.verdict},
                {"failing_case", retraction.verdict.failing_case}});
}

std::vector<Retraction> read_retractions(const fs::path& run_folder) {
  std::vector<Retraction> retractions;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(run_folder / kRetractionsFolder, missing)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".json") && !name.starts_with('.'))
      retractions.push_back(read_record<Retraction>(entry.path()));
  }
  std::ranges::sort(retractions, {}, &Retraction::utc);
  return retractions;
}

}  // namespace autokernel
