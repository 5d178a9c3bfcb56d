#include "autokernel/store/journal.hpp"

#include "records.hpp"

namespace autokernel {

void to_json(nlohmann::json& json, const Exchange& exchange) {
  json["prompt"] = exchange.prompt;
  json["reply"] = exchange.reply;
  json["failure"] = value_or_null(exchange.failure);
  json["detail"] = exchange.detail;
  json["usage"] = exchange.usage;
  json["judged_source_hash"] = exchange.judged_source_hash;
  json["verdict"] = value_or_null(exchange.verdict);
}

void from_json(const nlohmann::json& json, Exchange& exchange) {
  json.at("prompt").get_to(exchange.prompt);
  json.at("reply").get_to(exchange.reply);
  read_optional(json, "failure", exchange.failure);
  json.at("detail").get_to(exchange.detail);
  json.at("usage").get_to(exchange.usage);
  json.at("judged_source_hash").get_to(exchange.judged_source_hash);
  read_optional(json, "verdict", exchange.verdict);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Journal, provider, model, seconds, exchanges)

fs::path pending_folder(const fs::path& run_folder, const std::string& slot) {
  return run_folder / "pending" / slot;
}

Journal read_journal(const fs::path& folder) {
  const fs::path path = folder / kJournalFile;
  return fs::exists(path) ? read_record<Journal>(path) : Journal{};
}

void write_journal(const fs::path& folder, const Journal& journal) {
  write_record(folder / kJournalFile, journal);
}

}  // namespace autokernel
