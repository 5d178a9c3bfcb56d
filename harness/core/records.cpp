// Verdicts and machines as text. These keys are stored in run folders: add, but never rename.
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "autokernel/core/machine.hpp"
#include "autokernel/core/verdict.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::array<std::string_view, 9> kOutcomeNames = {
    "passed",    "not_faster", "unconfirmed", "duplicate", "compile_error",
    "violation", "incorrect",  "crashed",     "timeout"};

nlohmann::json number_or_null(const std::optional<double>& value) {
  return value ? nlohmann::json(*value) : nlohmann::json();
}

std::optional<double> optional_number(const nlohmann::json& json, const char* key) {
  if (!json.contains(key) || json[key].is_null()) return std::nullopt;
  return json[key].get<double>();
}

}  // namespace

std::string_view to_string(Outcome outcome) {
  return kOutcomeNames.at(static_cast<std::size_t>(outcome));
}

Outcome parse_outcome(std::string_view name) {
  for (std::size_t i = 0; i < kOutcomeNames.size(); ++i) {
    if (kOutcomeNames[i] == name) return static_cast<Outcome>(i);
  }
  throw Error("'{}' is not an outcome that this version knows. Use a newer autokernel.",
              single_line(name));
}

DeviceId parse_device(const std::string& text) {
  if (text == "cpu") return {DeviceId::kCpu};
  int index = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, index).ptr != end || index < 0) {
    throw Error("--device {} is not a device. Give a GPU's number, such as 0, or cpu.",
                single_line(text));
  }
  return {index};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LaunchShape, kernel, blocks, threads, resident_blocks)

void to_json(nlohmann::json& json, const TimedRun& run) {
  json = {{"sizes", nlohmann::json::array()},
          {"speedup", number_or_null(run.speedup)},
          {"conditions", run.conditions},
          {"limit_bytes_per_second", run.limits.bytes_per_second},
          {"limit_operations_per_second", run.limits.operations_per_second}};
  for (const SizeTiming& size : run.sizes) {
    json["sizes"].push_back({{"name", size.name},
                             {"scored", size.scored},
                             {"operations", size.operations},
                             {"bytes", size.bytes},
                             {"candidate_us", number_or_null(size.candidate_us)},
                             {"parent_us", number_or_null(size.parent_us)},
                             {"log_speedups", size.log_speedups},
                             {"calls_per_sample", size.calls_per_sample},
                             {"share_of_limit", number_or_null(size.share_of_limit)},
                             {"launches", size.launches}});
  }
}

void from_json(const nlohmann::json& json, TimedRun& run) {
  run = {.speedup = optional_number(json, "speedup"),
         .conditions = json.at("conditions"),
         .limits = {json.value("limit_bytes_per_second", 0.0),
                    json.value("limit_operations_per_second", 0.0)}};
  for (const nlohmann::json& size : json.at("sizes")) {
    run.sizes.push_back({.name = size.at("name"),
                         .scored = size.at("scored"),
                         .operations = size.at("operations"),
                         .bytes = size.at("bytes"),
                         .candidate_us = optional_number(size, "candidate_us"),
                         .parent_us = optional_number(size, "parent_us"),
                         .log_speedups = size.at("log_speedups"),
                         .calls_per_sample = size.value("calls_per_sample", 0),
                         .share_of_limit = optional_number(size, "share_of_limit"),
                         .launches = size.value("launches", std::vector<LaunchShape>())});
  }
}

void to_json(nlohmann::json& json, const Verdict& verdict) {
  json = {{"outcome", to_string(verdict.outcome)},
          {"reason", verdict.reason},
          {"compiler_log", verdict.compiler_log},
          {"code_hash", verdict.code_hash},
          {"harness_hash", verdict.harness_hash},
          {"worst_error", number_or_null(verdict.worst_error)},
          {"runs", verdict.runs},
          {"seconds", verdict.seconds},
          {"export_check", verdict.export_check}};
}

void from_json(const nlohmann::json& json, Verdict& verdict) {
  verdict = {.outcome = parse_outcome(json.at("outcome").get<std::string>()),
             .reason = json.at("reason"),
             .compiler_log = json.at("compiler_log"),
             .code_hash = json.at("code_hash"),
             .harness_hash = json.at("harness_hash"),
             .worst_error = optional_number(json, "worst_error"),
             .runs = json.at("runs"),
             .seconds = json.at("seconds"),
             .export_check = json.value("export_check", "")};
}

void to_json(nlohmann::json& json, const Machine& machine) {
  json = {{"is_cpu", machine.is_cpu},
          {"name", machine.name},
          {"capability", machine.capability},
          {"multiprocessors", machine.multiprocessors},
          {"shared_bytes_per_block", machine.shared_bytes_per_block},
          {"shared_bytes_per_multiprocessor", machine.shared_bytes_per_multiprocessor},
          {"l2_bytes", machine.l2_bytes},
          {"memory_bytes", machine.memory_bytes},
          {"clock_hz", machine.clock_hz},
          {"memory_bytes_per_second", machine.memory_bytes_per_second},
          {"driver", machine.driver},
          {"nvrtc", machine.nvrtc},
          {"harness_hash", machine.harness_hash}};
}

void from_json(const nlohmann::json& json, Machine& machine) {
  machine = {.is_cpu = json.at("is_cpu"),
             .name = json.at("name"),
             .capability = json.at("capability"),
             .multiprocessors = json.at("multiprocessors"),
             .shared_bytes_per_block = json.at("shared_bytes_per_block"),
             .shared_bytes_per_multiprocessor = json.at("shared_bytes_per_multiprocessor"),
             .l2_bytes = json.at("l2_bytes"),
             .memory_bytes = json.at("memory_bytes"),
             .clock_hz = json.at("clock_hz"),
             .memory_bytes_per_second = json.at("memory_bytes_per_second"),
             .driver = json.at("driver"),
             .nvrtc = json.at("nvrtc"),
             .harness_hash = json.at("harness_hash")};
}

}  // namespace autokernel
