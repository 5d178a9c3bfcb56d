#include "failing_case.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "autokernel/spec/target_shape.hpp"

namespace ak {
NLOHMANN_JSON_SERIALIZE_ENUM(TwistKind, {{TwistKind::set, "set"},
                                         {TwistKind::scale, "scale"},
                                         {TwistKind::give_sign, "give_sign"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ValueChange, kind, value, run_elements, one_in)
}  // namespace ak

namespace autokernel {

NLOHMANN_JSON_SERIALIZE_ENUM(Decoys, {{Decoys::none, "none"},
                                      {Decoys::poison, "poison"},
                                      {Decoys::other_inputs, "other_inputs"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Twist, tensors, change)

namespace {

bool are_allowed_scalars(const std::vector<double>& values, const Target& target) {
  return values.empty() ||
         std::ranges::equal(values, target.scalars, [](double value, const ScalarInfo& scalar) {
           return value >= scalar.least && value <= scalar.most;
         });
}

}  // namespace

std::string write_failing_case(const Case& size, const Trial& trial, const Target& target) {
  nlohmann::json json = {{"multiprocessors", size.multiprocessors},
                         {"seed", trial.seed},
                         {"round", trial.round},
                         {"just_written", trial.just_written},
                         {"cached_inputs", trial.cached_inputs}};
  for (std::size_t i = 0; i < target.size_fields.size(); ++i) {
    json["size"][target.size_fields[i]] = size.fields.values[i];
  }
  if (trial.twist) json["twist"] = *trial.twist;
  if (trial.decoys != Decoys::none) json["decoys"] = trial.decoys;
  if (!size.scalars.empty()) json["scalars"] = size.scalars;
  return json.dump();
}

std::optional<FailingCase> read_failing_case(const std::string& line, const Target& target) try {
  const nlohmann::json json = nlohmann::json::parse(line);
  FailingCase read{.size = {.multiprocessors = json.at("multiprocessors")},
                   .trial = {.seed = json.at("seed"),
                             .round = json.at("round"),
                             .thorough = true,
                             .cached_inputs = json.at("cached_inputs"),
                             .just_written = json.at("just_written")}};
  std::vector<std::int64_t> fields;
  fields.reserve(target.size_fields.size());
  for (const std::string& name : target.size_fields) fields.push_back(json.at("size").at(name));
  std::ranges::copy(fields, read.size.fields.values);
  if (json.contains("twist")) read.trial.twist = json["twist"].get<Twist>();
  read.trial.decoys = json.value("decoys", Decoys::none);
  read.size.scalars = json.value("scalars", std::vector<double>());
  if (!are_allowed_scalars(read.size.scalars, target)) return std::nullopt;

  const auto is_no_tensor = [&](std::size_t index) { return index >= target.tensors.size(); };
  const ak::ValueChange change = read.trial.twist.value_or(Twist{}).change;
  if (broken_size_limit(target, fields) || read.size.multiprocessors < 1 ||
      read.trial.round < ak::kPlainRound || change.run_elements < 1 || change.one_in < 1 ||
      std::ranges::any_of(read.trial.cached_inputs, is_no_tensor)) {
    return std::nullopt;
  }
  return read;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

}  // namespace autokernel
