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

void to_json(json& json, const Usage& usage) {
  json["input_tokens"] = value_or_null(usage.input_tokens);
  json["cache_read_tokens"] = value_or_null(usage.cache_read_tokens);
  json["cache_write_tokens"] = value_or_null(usage.cache_write_tokens);
  json["output_tokens"] = value_or_null(usage.output_tokens);
  json["cost_usd"] = value_or_null(usage.cost_usd);
  if (usage.is_estimate) json["cost_is_estimate"] = true;
}

void from_json(const json& json, Usage& usage) {
  read_optional(json, "input_tokens", usage.input_tokens);
  read_optional(json, "cache_read_tokens", usage.cache_read_tokens);
  read_optional(json, "cache_write_tokens", usage.cache_write_tokens);
  read_optional(json, "output_tokens", usage.output_tokens);
  read_optional(json, "cost_usd", usage.cost_usd);
  usage.is_estimate = json.value("cost_is_estimate", false);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Attempt, reply_hash, status, reason)

void to_json(json& json, const Experiment& experiment) {
  json["id"] = experiment.id;
  json["utc"] = experiment.utc;
  json["parent"] = value_or_null(experiment.parent);
  json["base"] = value_or_null(experiment.base);
  json["branch"] = value_or_null(experiment.branch);
  json["status"] = experiment.status;
  json["score"] = value_or_null(experiment.score);
  json["hypothesis"] = experiment.hypothesis;
  json["note"] = experiment.note;
  json["reason"] = experiment.reason;
  json["provider"] = experiment.provider;
  json["model"] = experiment.model;
  if (!experiment.ticket.empty()) json["ticket"] = experiment.ticket;
  json["usage"] = experiment.usage;
  json["seconds"] = experiment.seconds;
  json["attempts"] = experiment.attempts;
  json["source_hash"] = experiment.source_hash;
  json["machine"] = experiment.machine;
  json["verdict"] = value_or_null(experiment.verdict);
  if (experiment.retractions_checked > 0)
    json["retractions_checked"] = experiment.retractions_checked;
}

void from_json(const json& json, Experiment& experiment) {
  json.at("id").get_to(experiment.id);
  json.at("utc").get_to(experiment.utc);
  read_optional(json, "parent", experiment.parent);
  read_optional(json, "base", experiment.base);
  read_optional(json, "branch", experiment.branch);
  json.at("status").get_to(experiment.status);
  read_optional(json, "score", experiment.score);
  json.at("hypothesis").get_to(experiment.hypothesis);
  json.at("note").get_to(experiment.note);
  json.at("reason").get_to(experiment.reason);
  json.at("provider").get_to(experiment.provider);
  json.at("model").get_to(experiment.model);
  experiment.ticket = json.value("ticket", "");
  json.at("usage").get_to(experiment.usage);
  json.at("seconds").get_to(experiment.seconds);
  json.at("attempts").get_to(experiment.attempts);
  json.at("source_hash").get_to(experiment.source_hash);
  json.at("machine").get_to(experiment.machine);
  read_optional(json, "verdict", experiment.verdict);
  experiment.retractions_checked = json.value("retractions_checked", std::size_t{0});
}

void to_json(json& json, const RunInfo& info) {
  json["target"] = info.target;
  if (!info.target_hash.empty()) json["target_hash"] = info.target_hash;
  json["parameters"] = info.parameters;
  json["sizes"] = info.sizes;
  json["from"] = info.from;
  json["machine"] = info.machine;
}

void from_json(const json& json, RunInfo& info) {
  json.at("target").get_to(info.target);
  info.target_hash = json.value("target_hash", "");
  json.at("parameters").get_to(info.parameters);
  json.at("sizes").get_to(info.sizes);
  json.at("from").get_to(info.from);
  json.at("machine").get_to(info.machine);
}

void to_json(json& json, const Digest& digest) {
  json["through"] = digest.through;
  json["text"] = digest.text;
  json["usage"] = digest.usage;
}

void from_json(const json& json, Digest& digest) {
  json.at("through").get_to(digest.through);
  json.at("text").get_to(digest.text);
  json.at("usage").get_to(digest.usage);
}

void to_json(json& json, const Gain& gain) {
  json["id"] = gain.id;
  json["utc"] = gain.utc;
  json["run"] = gain.run;
}

void from_json(const json& json, Gain& gain) {
  json.at("id").get_to(gain.id);
  json.at("utc").get_to(gain.utc);
  json.at("run").get_to(gain.run);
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
