#include "records.hpp"

namespace autokernel {

using nlohmann::json;

void to_json(json& json, Status status) {
  json = to_string(status);
}

void from_json(const json& json, Status& status) {
  for (int index = 0; index <= static_cast<int>(Status::model_error); ++index) {
    status = static_cast<Status>(index);
    if (json.get<std::string>() == to_string(status)) return;
  }
  throw json::other_error::create(501, "unknown status " + json.dump(), &json);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Attempt, reply_hash, status, reason)

// The keys that every record has. The others are stored only where they say something.
namespace always {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Usage, input_tokens, cache_read_tokens, cache_write_tokens,
                                   output_tokens, cost_usd)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Experiment, id, utc, parent, status, score, hypothesis, note,
                                   reason, provider, model, usage, seconds, attempts, source_hash,
                                   machine, verdict)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunInfo, target, parameters, sizes, from, machine)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gain, id, utc, run)
}  // namespace always

void to_json(json& json, const Usage& usage) {
  always::to_json(json, usage);
  if (usage.is_estimate) json["cost_is_estimate"] = true;
}

void from_json(const json& json, Usage& usage) {
  always::from_json(json, usage);
  usage.is_estimate = json.value("cost_is_estimate", false);
}

void to_json(json& json, const Experiment& experiment) {
  always::to_json(json, experiment);
  json["base"] = experiment.base;
  json["branch"] = experiment.branch;
  if (experiment.move != Move::improve) json["move"] = to_string(experiment.move);
  if (!experiment.aim.empty()) json["aim"] = experiment.aim;
  if (!experiment.ticket.empty()) json["ticket"] = experiment.ticket;
  if (const auto count = experiment.retractions_checked) json["retractions_checked"] = count;
}

void from_json(const json& json, Experiment& experiment) {
  always::from_json(json, experiment);
  json.value("base", nlohmann::json()).get_to(experiment.base);
  json.value("branch", nlohmann::json()).get_to(experiment.branch);
  experiment.move = experiment.branch ? Move::pursue : Move::improve;
  for (const Move move : {Move::fresh, Move::follow_up, Move::revisit}) {
    if (json.value("move", "") == to_string(move)) experiment.move = move;
  }
  experiment.aim = json.value("aim", "");
  experiment.ticket = json.value("ticket", "");
  experiment.retractions_checked = json.value("retractions_checked", std::size_t{0});
}

void to_json(json& json, const RunInfo& info) {
  always::to_json(json, info);
  if (!info.target_hash.empty()) json["target_hash"] = info.target_hash;
}

void from_json(const json& json, RunInfo& info) {
  always::from_json(json, info);
  info.target_hash = json.value("target_hash", "");
}

void to_json(json& json, const Gain& gain) {
  always::to_json(json, gain);
}

void from_json(const json& json, Gain& gain) {
  always::from_json(json, gain);
}

void to_json(json& json, const BestProfile& best) {
  json = best.profile;
  json["id"] = best.id;
}

void from_json(const json& json, BestProfile& best) {
  json.at("id").get_to(best.id);
  json.get_to(best.profile);
}

void write_record(const fs::path& path, json record) {
  record["format"] = kRunFormat;
  write_file(path, record.dump(1, ' ', false, json::error_handler_t::replace) + '\n');
}

}  // namespace autokernel
