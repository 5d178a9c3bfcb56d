#pragma once

#include <map>

#include "autokernel/core/stage.hpp"
#include "autokernel/judge/judge.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/json.hpp"
#include "autokernel/support/process.hpp"

// A worker is a process that does one job. It reads a Request as one line, writes any number of
// {"stage"} and {"case"}, and ends with {"result"} or {"failure"}.
//
// Behind a launcher, it first writes {"hello"}, adds a {"pulse"} each second, and stops when its
// input closes. Every launch may be a wait in a queue, so there a job is a whole call of a judge,
// which has workers and deadlines of its own.
//
// A new job is a struct here and a `handle` in worker.cpp.

template <>
struct nlohmann::adl_serializer<autokernel::Seconds> {
  static void to_json(json& sent, autokernel::Seconds time) { sent = time.count(); }
  static void from_json(const json& sent, autokernel::Seconds& time) {
    time = autokernel::Seconds(sent.get<double>());
  }
};

namespace autokernel {

/// Comes before each message, since banners and job prologues share the stream.
inline constexpr std::string_view kMessageMark = "@autokernel ";

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceId, index)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JudgeOptions, device, self_test, compile_timeout, call_timeout,
                                   machine_timeout, compile_memory_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AccuracyBudget, rtol, atol)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PythonSource, name, source, entry, files)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PythonImport, source, python, settings, shapes, budget)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stage, words, culprit)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CompileInput, entry, files, has_line_info, is_never_run)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Toolkit, nvrtc_version, nvrtc_path, include_folder,
                                   confines_compiler, nvcc_version)

inline void to_json(nlohmann::json& json, const Binaries& binaries) {
  json = {encode_base64(binaries.cubin), encode_base64(binaries.host_library), binaries.ptx};
}
inline void from_json(const nlohmann::json& json, Binaries& binaries) {
  binaries = {decode_base64(json.at(0).get<std::string>()),
              decode_base64(json.at(1).get<std::string>()), json.at(2)};
}

inline void to_json(nlohmann::json& json, const Target& target) {
  json = {target.files, target.parameters, target.ptx_headers, target.python};
}
inline void from_json(const nlohmann::json& json, Target& target) {
  target = parse_target(json.at(0), json.at(1));
  json.at(2).get_to(target.ptx_headers);
  json.at(3).get_to(target.python);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Question, kind, kernel, rival, sizes)

struct Request {
  std::string kind;
  nlohmann::json job;
  JudgeOptions options;
  std::string harness_hash = autokernel::harness_hash();
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Request, kind, job, options, harness_hash)
};

struct Failure {
  Culprit culprit = Culprit::machine;
  std::string reason;
  Outcome outcome = Outcome::crashed;  ///< A kernel's, as is the case.
  std::string failing_case;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Failure, culprit, reason, outcome, failing_case)
};

#define AK_JOB(Name, AnswerType, ...)         \
  using Answer = AnswerType;                  \
  static constexpr const char* kKind = #Name; \
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Name, __VA_ARGS__)

namespace job {

// These take a process of their own.

struct FindToolkit {
  int capability = 0;
  AK_JOB(FindToolkit, Toolkit, capability)
};

struct Probe {
  bool needs_toolkit = true;
  AK_JOB(Probe, Machine, needs_toolkit)
};

struct Compile {
  CompileInput input;
  Compiler compiler = Compiler::nvrtc;
  int capability = 0;
  AK_JOB(Compile, CompileOutput, input, compiler, capability)
};

struct BuiltTarget {
  Target spec;
  Binaries binaries;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(BuiltTarget, spec, binaries)
};

/// Its answer is the target's files.
struct ImportPython {
  PythonImport request;
  AK_JOB(ImportPython, SourceTree, request)
};

/// The self-test of a Python target. Its answer is the worst error.
struct TestReference {
  BuiltTarget target;
  std::uint64_t seed = 0;
  AK_JOB(TestReference, double, target, seed)
};

/// With the parts that are not stored.
struct WholeVerdict {
  Verdict verdict;
  Sizes checked_sizes = verdict.checked_sizes;
  std::string failing_case = verdict.failing_case;
  bool skipped_nvcc_build = verdict.skipped_nvcc_build;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(WholeVerdict, verdict, checked_sizes, failing_case,
                                 skipped_nvcc_build)

  Verdict joined() const {
    Verdict whole = verdict;
    whole.checked_sizes = checked_sizes;
    whole.failing_case = failing_case;
    whole.skipped_nvcc_build = skipped_nvcc_build;
    return whole;
  }
};

/// See CheckJob and TimingJob. Its answer holds the worst error and the runs.
struct Measure {
  Binaries candidate;
  std::optional<Binaries> parent;
  std::uint64_t seed = 0;
  bool listed_sizes = false;
  bool whole_domain = false;
  int runs = 0;
  bool sustained = false;
  bool times_same_work = false;
  std::vector<std::string> failing_cases;
  BuiltTarget target;
  AK_JOB(Measure, WholeVerdict, candidate, parent, seed, listed_sizes, whole_domain, runs,
         sustained, times_same_work, failing_cases, target)
};

struct CallForProfiler {
  BuiltTarget target;
  Binaries kernel;
  std::vector<std::string> sizes;
  AK_JOB(CallForProfiler, Profile, target, kernel, sizes)
};

/// A Question, built.
struct Observe {
  Question::Kind kind = Question::Kind::check;
  std::vector<std::string> sizes;
  std::uint64_t seed = 0;
  Binaries kernel;
  std::optional<Binaries> second;  ///< The rival, or for a timeline the marked kernel.
  std::vector<std::string> marks;
  BuiltTarget target;
  AK_JOB(Observe, Study, kind, sizes, seed, kernel, second, marks, target)
};

struct RunPython : PythonTask {
  AK_JOB(RunPython, std::string, python, module, files, request)
};

struct TimePeers {
  Target target;
  Seconds limit{};
  AK_JOB(TimePeers, PeerTimes, target, limit)
};

// These are the calls of judge.hpp, for the far side of a launcher.

/// All that a judge holds between calls.
struct Open {
  Target target;
  std::optional<Machine> machine;  ///< To be like, since a scheduler may pick another each time.
  std::vector<std::string> failing_cases;
  AK_JOB(Open, Machine, target, machine, failing_cases)
};

struct Check {
  Open judge;
  SourceTree kernel;
  std::uint64_t seed = 0;
  AK_JOB(Check, WholeVerdict, judge, kernel, seed)
};

struct Bench : Check {
  bool sustained = false;
  AK_JOB(Bench, WholeVerdict, judge, kernel, seed, sustained)
};

struct Compare : Check {
  SourceTree parent;
  std::set<std::string> judged_code;
  AK_JOB(Compare, WholeVerdict, judge, kernel, seed, parent, judged_code)
};

struct TimeRepeatedly : Check {
  SourceTree parent;
  int runs = 0;
  AK_JOB(TimeRepeatedly, Verdict, judge, kernel, seed, parent, runs)
};

struct TakeProfile {
  Open judge;
  SourceTree kernel;
  std::vector<std::string> sizes;
  AK_JOB(TakeProfile, Profile, judge, kernel, sizes)
};

struct Inspect {
  Open judge;
  SourceTree kernel;
  bool disassembles = false;
  AK_JOB(Inspect, Inspection, judge, kernel, disassembles)
};

struct TakeStudy {
  Open judge;
  Question question;
  std::uint64_t seed = 0;
  AK_JOB(TakeStudy, Study, judge, question, seed)
};

struct TakePeerTimes {
  Open judge;
  Seconds limit{};
  AK_JOB(TakePeerTimes, PeerTimes, judge, limit)
};

struct CompileOnly {
  Target target;
  SourceTree kernel;
  int capability = 0;
  AK_JOB(CompileOnly, Verdict, target, kernel, capability)
};

}  // namespace job

#undef AK_JOB

/// As one line of ASCII.
std::string write_line(const nlohmann::json& json);

/// An empty object for a line that is no message.
nlohmann::json read_message(std::string_view line);

std::string how_it_ended(const ProcessResult& process);

/// What a worker has said so far.
struct Transcript {
  void hear(const nlohmann::json& message, const JudgeOptions& options);

  Stage stage;
  std::string failing_case;
  std::optional<nlohmann::json> result;
  std::optional<Failure> failure;
};

using Variables = std::map<std::string, std::string>;

/// A fresh worker on this machine, with `variables` in its environment. It has a deadline from each
/// stage to the next. Throws Rejection if the job's kernel failed, hung or took the worker down.
nlohmann::json ask_here(const Request& request, const Variables& variables = {});

/// Also drops the launcher's programs but the one that answered. Throws as a Judge does.
nlohmann::json ask_through(Launcher& launcher, const Request& request);

template <typename Job>
typename Job::Answer ask(const Job& job, JudgeOptions options, const Variables& variables = {}) {
  const Request request{Job::kKind, job, options};
  return options.launcher ? ask_through(*options.launcher, request) : ask_here(request, variables);
}

std::unique_ptr<Judge> make_remote_judge(const Target& target, const JudgeOptions& options);

}  // namespace autokernel
