#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "autokernel/core/stage.hpp"
#include "autokernel/judge/judge.hpp"

// A worker reads one job as JSON and writes JSON lines: any number of {"stage"} and {"case"}, then
// one of
// {"result"}, {"rejection"} and {"error"}.
namespace autokernel {

using Variables = std::map<std::string, std::string>;

/// Runs a job in a fresh worker and returns its result. The worker has `patience` from each stage
/// to the next. Throws Rejection if the job's kernel failed, hung or took the worker down.
/// `variables` are set in its environment.
nlohmann::json run_job(const nlohmann::json& job, const JudgeOptions& options, Seconds patience,
                       const Variables& variables = {});

/// C++ or CUDA source without its // comments, indentation and empty lines.
std::string code_of(std::string_view source);

/// Identifies the code that reaches a verdict. A target is no part of it, since each job brings its
/// own.
const std::string& harness_hash();

}  // namespace autokernel
