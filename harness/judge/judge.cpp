#include "autokernel/judge/judge.hpp"

#include <future>
#include <nlohmann/json.hpp>

#include "autokernel/core/rejection.hpp"
#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/measure/self_test.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"
#include "build_cache.hpp"
#include "profiler.hpp"
#include "remote.hpp"
#include "worker_client.hpp"

namespace autokernel {
namespace {

nlohmann::json encode_binaries(const Binaries& binaries) {
  return {{"cubin", encode_base64(binaries.cubin)},
          {"host_library", encode_base64(binaries.host_library)},
          {"ptx", binaries.ptx}};
}

class WorkerJudge : public Judge {
 public:
  WorkerJudge(Target target, JudgeOptions options)
      : target_(std::move(target)),
        options_(std::move(options)),
        machine_(probe_machine(options_)) {
    start_building_target();
  }
  ~WorkerJudge() override { closing_.request_stop(); }

  const Machine& machine() const override { return machine_; }

  Verdict check(const SourceTree& kernel, std::uint64_t seed) override {
    return judge(kernel, [&](const Binaries& binaries, Verdict& verdict) {
      measure({.candidate = binaries, .seed = seed, .listed_sizes = true, .whole_domain = true},
              verdict);
      check_second_build(kernel, seed, verdict);
    });
  }

  Verdict bench(const SourceTree& kernel, std::uint64_t seed, bool sustained) override {
    return judge(kernel, [&](const Binaries& binaries, Verdict& verdict) {
      measure({.candidate = binaries,
               .seed = seed,
               .listed_sizes = true,
               .whole_domain = true,
               .runs = 1,
               .sustained = sustained},
              verdict);
      check_second_build(kernel, seed, verdict);
    });
  }

  Verdict compare(const SourceTree& candidate, const SourceTree& parent, std::uint64_t seed,
                  const std::set<std::string>& judged_code) override {
    const KernelBuild rival = builds_.build(parent);
    if (rival.verdict.outcome != Outcome::passed) {
      throw Error(
          "the parent kernel no longer compiles: {} Check the toolkit with `autokernel doctor`.",
          rival.verdict.reason);
    }
    return judge(candidate, [&](const Binaries& binaries, Verdict& verdict) {
      if (verdict.code_hash == rival.verdict.code_hash) {
        throw Rejection(Outcome::duplicate, "It compiles to the same machine code as its parent.");
      }
      if (judged_code.contains(verdict.code_hash)) {
        throw Rejection(Outcome::duplicate, "The same machine code has been judged before.");
      }
      // Most candidates lose the first run, so the whole domain waits for the second.
      for (const bool is_first : {true, false}) {
        measure({.candidate = binaries,
                 .parent = &rival.binaries,
                 .seed = derive_seed(seed, is_first ? "first run" : "second run"),
                 .listed_sizes = is_first,
                 .whole_domain = !is_first,
                 .runs = 1},
                verdict);
        const RunDecision decision = decide(verdict.runs.back());
        if (!decision.passed) {
          throw Rejection(is_first ? Outcome::not_faster : Outcome::unconfirmed, "{}{}",
                          is_first ? "" : "Second run: ", decision.reason);
        }
        verdict.reason = decision.reason;
      }
      check_second_build(candidate, seed, verdict);
    });
  }

  void always_check(const std::vector<std::string>& failing_cases) override {
    failing_cases_ = failing_cases;
  }

  void prepare(const std::vector<SourceTree>& kernels) override { builds_.prepare(kernels); }

  Profile profile(const SourceTree& kernel, const std::vector<std::string>& sizes) override {
    const KernelBuild built = builds_.build(kernel);
    if (built.verdict.outcome != Outcome::passed) return {.failure = built.verdict.reason};
    nlohmann::json job = job_on("profile", built.binaries);
    job["sizes"] = sizes;
    return run_profiler(job, options_);
  }

  Verdict time_repeatedly(const SourceTree& candidate, const SourceTree& parent, int runs,
                          std::uint64_t seed) {
    auto parent_build = std::async(std::launch::async, [&] {
      return build_kernel(target_, parent, machine_, {.worker_command = options_.worker_command});
    });
    return judge(candidate, [&](const Binaries& binaries, Verdict& verdict) {
      const KernelBuild rival = parent_build.get();
      if (rival.verdict.outcome != Outcome::passed) {
        throw Rejection(rival.verdict.outcome, "The parent: {}", rival.verdict.reason);
      }
      measure({.candidate = binaries,
               .parent = &rival.binaries,
               .seed = seed,
               .runs = runs,
               .times_same_work = true},
              verdict);
    });
  }

 private:
  struct Measurement {
    const Binaries& candidate;
    const Binaries* parent = nullptr;
    std::uint64_t seed = 0;
    bool listed_sizes = false;
    bool whole_domain = false;
    int runs = 0;
    bool sustained = false;
    bool times_same_work = false;
  };

  void start_building_target() {
    JudgeOptions cancellable = options_;
    cancellable.cancel = closing_.get_token();
    target_binaries_ = std::async(std::launch::async, [this, cancellable] {
      return build_target(target_, machine_, cancellable);
    });
  }

  /// A failure may be a passing one, so the next call gets a new build.
  const Binaries& target_binaries() {
    try {
      return target_binaries_.get();
    } catch (const Error&) {
      start_building_target();
      throw;
    }
  }

  /// Builds the kernel and, if that passes, puts it through `stages`.
  template <typename Stages>
  Verdict judge(const SourceTree& kernel, Stages stages) {
    const Stopwatch watch;
    const KernelBuild built = builds_.build(kernel);
    Verdict verdict = built.verdict;
    try {
      if (verdict.outcome == Outcome::passed) stages(built.binaries, verdict);
    } catch (const Rejection& rejection) {
      verdict.outcome = rejection.outcome();
      verdict.reason = rejection.what();
      verdict.failing_case = rejection.failing_case;
      const bool is_right =
          verdict.outcome == Outcome::not_faster || verdict.outcome == Outcome::unconfirmed;
      if (!is_right) verdict.runs.clear();  // A wrong kernel has no speed.
    }
    verdict.seconds = watch.elapsed().count();
    return verdict;
  }

  /// nvcc orders instructions differently from NVRTC, so a race that one build hides can show in
  /// the other. This comes last, so that only a kernel that has passed all else pays for it.
  void check_second_build(const SourceTree& kernel, std::uint64_t seed, Verdict& verdict) {
    if (machine_.is_cpu || is_under_self_test(target_)) return;
    const Toolkit toolkit = probe_toolkit(options_, machine_.capability);
    if (const std::string why = toolkit.why_no_nvcc(); !why.empty()) {
      verdict.export_check = kExportUnchecked + why;
      verdict.skipped_nvcc_build = true;
      return;
    }
    const KernelBuild built = build_as_exported(target_, kernel, machine_, options_);
    if (built.verdict.outcome != Outcome::passed) {
      verdict.export_check =
          fmt::format("{}nvcc cannot compile it: {}", kExportUnchecked, built.verdict.reason);
      verdict.skipped_nvcc_build = true;
      return;
    }
    try {
      measure(
          {.candidate = built.binaries, .seed = derive_seed(seed, "nvcc"), .listed_sizes = true},
          verdict);
    } catch (const Rejection& rejection) {
      Rejection reworded(
          rejection.outcome(),
          "Only as nvcc compiles it, which points to a race or undefined behaviour: {}",
          rejection.what());
      reworded.failing_case = rejection.failing_case;
      throw Rejection(reworded);
    }
    verdict.export_check = fmt::format("passed, as nvcc {} compiles it", toolkit.nvcc_version);
  }

  nlohmann::json job_on(const char* kind, const Binaries& candidate) {
    return {{"job", kind},
            {"device", options_.device.index},
            {"target_files", target_.files},
            {"parameters", target_.parameters},
            {"target", encode_binaries(target_binaries())},
            {"candidate", encode_binaries(candidate)}};
  }

  /// Each call is a new process, with new allocations.
  void measure(const Measurement& measurement, Verdict& verdict) {
    nlohmann::json job = job_on("measure", measurement.candidate);
    job.update(
        {{"seed", measurement.seed},
         {"listed_sizes", measurement.listed_sizes},
         {"whole_domain", measurement.whole_domain},
         {"failing_cases", measurement.listed_sizes ? failing_cases_ : std::vector<std::string>()},
         {"runs", measurement.runs},
         {"sustained", measurement.sustained},
         {"times_same_work", measurement.times_same_work}});
    if (measurement.parent != nullptr) job["parent"] = encode_binaries(*measurement.parent);
    const nlohmann::json result = run_job(job, options_, options_.call_timeout);
    if (result.contains("worst_error")) {
      verdict.worst_error =
          std::max(verdict.worst_error.value_or(0), result.at("worst_error").get<double>());
    }
    for (const nlohmann::json& run : result.at("runs")) verdict.runs.push_back(run);
  }

  Target target_;
  JudgeOptions options_;
  Machine machine_;
  std::vector<std::string> failing_cases_;
  BuildCache builds_{target_, machine_, options_};
  std::stop_source closing_;
  /// Compiled beside the first kernel. Last, so that it ends before what it reads.
  std::shared_future<Binaries> target_binaries_;
};

}  // namespace

std::unique_ptr<Judge> make_judge(const Target& target, JudgeOptions options) {
  if (options.launcher) return make_remote_judge(target, options);
  return std::make_unique<WorkerJudge>(target, std::move(options));
}

Verdict compile_only(const Target& target, const SourceTree& kernel, int capability,
                     const JudgeOptions& options) {
  if (options.launcher) {
    nlohmann::json request = request_about(target, "compile");
    request.update({{"kernel", kernel}, {"capability", capability}});
    return Link(options).ask(request);
  }
  const Stopwatch watch;
  Verdict verdict = build_kernel(target, kernel, {.capability = capability}, options).verdict;
  verdict.seconds = watch.elapsed().count();
  return verdict;
}

Verdict time_repeatedly(const Target& target, const SourceTree& candidate, const SourceTree& parent,
                        int runs, std::uint64_t seed, const JudgeOptions& options) {
  if (options.launcher) {
    nlohmann::json request = request_about(target, "time");
    request.update({{"kernel", candidate}, {"parent", parent}, {"runs", runs}, {"seed", seed}});
    return Link(options).ask(request);
  }
  return WorkerJudge(target, options).time_repeatedly(candidate, parent, runs, seed);
}

Machine probe_machine(const JudgeOptions& options) {
  if (options.launcher) return Link(options).ask({{"job", "machine"}});
  Machine machine = run_job({{"job", "machine"}, {"device", options.device.index}}, options,
                            options.call_timeout);
  machine.nvrtc = probe_toolkit(options, machine.is_cpu ? 0 : machine.capability).nvrtc_version;
  machine.harness_hash = harness_hash();
  return machine;
}

bool has_gpu(const JudgeOptions& options) {
  try {
    run_job({{"job", "machine"}, {"device", 0}}, options, options.call_timeout);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Toolkit probe_toolkit(const JudgeOptions& options, int capability) {
  const nlohmann::json job = {{"job", "toolkit"}, {"capability", capability}};
  const nlohmann::json result =
      options.launcher ? Link(options).ask(job) : run_job(job, options, options.call_timeout);
  return {result.at("nvrtc_version"), result.at("nvrtc_path"), result.at("include_folder"),
          result.at("confines_compiler"), result.at("nvcc_version")};
}

}  // namespace autokernel
