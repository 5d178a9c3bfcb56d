#include "autokernel/judge/judge.hpp"

#include "autokernel/core/rejection.hpp"
#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/measure/stages.hpp"
#include "autokernel/measure/timeline.hpp"
#include "background.hpp"
#include "peers.hpp"
#include "profiler.hpp"
#include "protocol.hpp"

namespace autokernel {
namespace {

class WorkerJudge : public Judge {
 public:
  WorkerJudge(Target target, JudgeOptions options)
      : target_(std::move(target)),
        options_(std::move(options)),
        machine_(probe_machine(options_)) {
    start_building_target();
  }

  const Machine& machine() const override { return machine_; }

  Verdict check(const SourceTree& kernel, std::uint64_t seed) override {
    if (options_.self_test && target_.is_python()) return test_reference(seed);
    return examine(kernel, {.seed = seed, .listed_sizes = true, .whole_domain = true});
  }

  Verdict bench(const SourceTree& kernel, std::uint64_t seed, bool sustained) override {
    return examine(kernel, {.seed = seed,
                            .listed_sizes = true,
                            .whole_domain = true,
                            .runs = 1,
                            .sustained = sustained});
  }

  Verdict compile(const SourceTree& candidate, const SourceTree& parent) override {
    const std::lock_guard one_at_a_time(compiling_);
    return judge_against(candidate, parent, [](auto&&...) {});
  }

  Verdict compare(const SourceTree& candidate, const SourceTree& parent, std::uint64_t seed,
                  const std::set<std::string>& judged_code) override {
    const auto stages = [&](const Binaries& binaries, const KernelBuild& rival, Verdict& verdict) {
      if (verdict.code_hash == rival.verdict.code_hash) {
        throw Rejection(Outcome::duplicate, "It compiles to the same machine code as its parent.");
      }
      if (judged_code.contains(verdict.code_hash)) {
        throw Rejection(Outcome::duplicate, "The same machine code has been judged before.");
      }
      // Most candidates lose the first run, so the whole domain waits for the second.
      const auto win_run = [&](bool is_first) {
        measure({.candidate = binaries,
                 .parent = rival.binaries,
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
      };
      win_run(true);
      const Background<NvccBuild> nvcc = start_nvcc_build(candidate);
      win_run(false);
      look_for_races(nvcc.get(), seed, verdict);
    };
    return judge_against(candidate, parent, stages);
  }

  void always_check(const std::vector<std::string>& failing_cases) override {
    failing_cases_ = failing_cases;
  }

  void prepare(const std::vector<SourceTree>& kernels) override {
    builds_.prepare(kernels, options_);
  }

  PeerTimes time_peers(Seconds limit) override {
    return has_peers(target_) ? ask(job::TimePeers{target_, limit}, options_) : PeerTimes{};
  }

  Profile profile(const SourceTree& kernel, const std::vector<std::string>& sizes) override {
    const KernelBuild built = builds_.take(kernel, options_);
    if (built.verdict.outcome != Outcome::passed) return {.failure = built.verdict.reason};
    return run_profiler({built_target(), built.binaries, sizes}, options_);
  }

  Inspection inspect(const SourceTree& kernel, bool disassembles) override {
    const std::lock_guard one_at_a_time(compiling_);
    Inspection inspection{builds_.take(kernel, options_).verdict};
    if (!disassembles || inspection.verdict.outcome != Outcome::passed) return inspection;
    try {
      inspection.sass = disassemble(target_, kernel, machine_, options_);
    } catch (const std::runtime_error& error) {
      inspection.why_no_sass = error.what();
    }
    return inspection;
  }

  Study study(const Question& question, std::uint64_t seed) override {
    Study study;
    study.verdict = judge(question.kernel, [&](const Binaries& binaries, Verdict& verdict) {
      job::Observe job{question.kind, question.sizes, seed, binaries};
      if (question.kind == Question::Kind::timeline) {
        MarkedKernel marked = with_recorded_marks(question.kernel);
        job.second = build_second(marked.source, "With its marks recorded");
        job.marks = std::move(marked.marks);
      } else if (question.rival) {
        job.second = build_second(*question.rival, "The kernel to compare with");
      }
      job.target = built_target();
      Study observed = ask(job, options_);
      verdict.worst_error = observed.verdict.worst_error;
      verdict.runs = std::move(observed.verdict.runs);
      study.timelines = std::move(observed.timelines);
    });
    return study;
  }

  Verdict time_repeatedly(const SourceTree& candidate, const SourceTree& parent, int runs,
                          std::uint64_t seed) {
    prepare({parent});
    return judge(candidate, [&](const Binaries& binaries, Verdict& verdict) {
      measure({.candidate = binaries,
               .parent = build_second(parent, "The parent"),
               .seed = seed,
               .runs = runs,
               .times_same_work = true},
              verdict);
    });
  }

 private:
  struct NvccBuild {
    std::string why_skipped;
    std::string version;
    std::optional<Binaries> binaries;
  };

  void start_building_target() {
    target_binaries_.emplace(options_, std::bind_front(build_target, target_, machine_));
  }

  /// A failure may be a passing one, so the next call gets a new build.
  job::BuiltTarget built_target() try {
    return {target_, target_binaries_->get()};
  } catch (const Error&) {
    start_building_target();
    throw;
  }

  /// Throws Rejection, with `name` before the reason.
  Binaries build_second(const SourceTree& kernel, std::string_view name) {
    KernelBuild built = builds_.take(kernel, options_);
    if (built.verdict.outcome == Outcome::passed) return std::move(built.binaries);
    throw Rejection(built.verdict.outcome, "{}: {}", name, built.verdict.reason);
  }

  /// PyTorch stands in for the kernel.
  Verdict test_reference(std::uint64_t seed) {
    const Stopwatch watch;
    Verdict verdict{.harness_hash = harness_hash()};
    try {
      verdict.worst_error = ask(job::TestReference{built_target(), seed}, options_);
    } catch (const Rejection& rejection) {
      verdict.outcome = rejection.outcome();
      verdict.reason = rejection.what();
    }
    verdict.seconds = watch.elapsed().count();
    return verdict;
  }

  /// Builds the kernel and, if that passes, puts it through `stages`.
  template <typename Stages>
  Verdict judge(const SourceTree& kernel, Stages stages) {
    const Stopwatch watch;
    const KernelBuild built = builds_.take(kernel, options_);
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

  /// The same, with the parent built beside it.
  template <typename Stages>
  Verdict judge_against(const SourceTree& candidate, const SourceTree& parent, Stages stages) {
    const Background<KernelBuild> rival(options_, [&](const JudgeOptions& quiet) {
      KernelBuild built = builds_.take(parent, quiet);
      if (built.verdict.outcome == Outcome::passed) return built;
      throw Error(
          "the parent kernel no longer compiles: {} Check the toolkit with `autokernel doctor`.",
          built.verdict.reason);
    });
    Verdict verdict = judge(candidate, [&](const Binaries& binaries, Verdict& so_far) {
      stages(binaries, rival.get(), so_far);
    });
    rival.get();  // A toolkit that refuses both says nothing about the candidate.
    return verdict;
  }

  Verdict examine(const SourceTree& kernel, job::Measure job) {
    return judge(kernel, [&](const Binaries& binaries, Verdict& verdict) {
      const Background<NvccBuild> nvcc = start_nvcc_build(kernel);
      job.candidate = binaries;
      measure(job, verdict);
      look_for_races(nvcc.get(), job.seed, verdict);
    });
  }

  Background<NvccBuild> start_nvcc_build(const SourceTree& kernel) const {
    const auto build = [this, &kernel](const JudgeOptions& quiet) -> NvccBuild {
      if (machine_.is_cpu || quiet.self_test) return {};
      const Toolkit toolkit = probe_toolkit(quiet, machine_.capability);
      if (const std::string why = toolkit.why_no_nvcc(); !why.empty()) return {why};
      const KernelBuild built = build_kernel(target_, kernel, machine_, quiet, Compiler::nvcc);
      if (built.verdict.outcome != Outcome::passed)
        return {"nvcc cannot compile it: " + built.verdict.reason};
      return {.version = toolkit.nvcc_version, .binaries = built.binaries};
    };
    return {options_, build};
  }

  /// nvcc orders instructions differently from NVRTC, so a race that one build hides can show in
  /// the other.
  void look_for_races(const NvccBuild& nvcc, std::uint64_t seed, Verdict& verdict) try {
    verdict.skipped_nvcc_build = !nvcc.why_skipped.empty();
    if (verdict.skipped_nvcc_build)
      verdict.export_check = "not checked, because " + nvcc.why_skipped;
    if (!nvcc.binaries) return;
    measure({.candidate = *nvcc.binaries, .seed = derive_seed(seed, "nvcc"), .listed_sizes = true},
            verdict);
    verdict.export_check = fmt::format("passed, as nvcc {} compiles it", nvcc.version);
  } catch (const Rejection& rejection) {
    Rejection reworded(
        rejection.outcome(),
        "Only as nvcc compiles it, which points to a race or undefined behaviour: {}",
        rejection.what());
    reworded.failing_case = rejection.failing_case;
    throw Rejection(reworded);
  }

  /// Each call is a new process, with new allocations.
  void measure(job::Measure job, Verdict& verdict) {
    job.target = built_target();
    if (job.listed_sizes) job.failing_cases = failing_cases_;
    const Verdict measured = ask(job, options_).joined();
    verdict.is_error_of_allowance = target_.is_python();
    verdict.worst_error = std::max(verdict.worst_error, measured.worst_error);
    if (verdict.unchecked.empty()) verdict.unchecked = measured.unchecked;
    verdict.has_gaps |= measured.has_gaps;
    verdict.checked_sizes.insert(measured.checked_sizes.begin(), measured.checked_sizes.end());
    verdict.runs.insert(verdict.runs.end(), measured.runs.begin(), measured.runs.end());
  }

  const Target target_;
  const JudgeOptions options_;
  const Machine machine_;
  std::vector<std::string> failing_cases_;
  std::mutex compiling_;
  BuildsAhead builds_{[this](const SourceTree& kernel, const JudgeOptions& options) {
    return build_kernel(target_, kernel, machine_, options);
  }};
  std::optional<Background<Binaries>> target_binaries_;
};

}  // namespace

std::unique_ptr<Judge> make_judge(const Target& target, JudgeOptions options) {
  if (options.launcher) return make_remote_judge(target, options);
  return std::make_unique<WorkerJudge>(target, std::move(options));
}

Target import_python(const PythonImport& request, const JudgeOptions& options) {
  Target target = parse_target(ask(job::ImportPython{request}, options), {}, request.source.source);
  target.ptx_headers = shipped_ptx_headers();
  return target;
}

Verdict compile_only(const Target& target, const SourceTree& kernel, int capability,
                     const JudgeOptions& options) {
  if (options.launcher) return ask(job::CompileOnly{target, kernel, capability}, options);
  const Stopwatch watch;
  Verdict verdict = build_kernel(target, kernel, {.capability = capability}, options).verdict;
  verdict.seconds = watch.elapsed().count();
  return verdict;
}

Verdict time_repeatedly(const Target& target, const SourceTree& candidate, const SourceTree& parent,
                        int runs, std::uint64_t seed, const JudgeOptions& options) {
  if (options.launcher)
    return ask(job::TimeRepeatedly{{{target}, candidate, seed}, parent, runs}, options);
  return WorkerJudge(target, options).time_repeatedly(candidate, parent, runs, seed);
}

nlohmann::json run_python_task(const PythonTask& task, JudgeOptions options) {
  options.machine_timeout = Seconds(1800);  // A large model may come from a slow disk.
  return nlohmann::json::parse(ask(job::RunPython{task}, options));
}

Machine probe_machine(const JudgeOptions& options) {
  return ask(job::Probe{}, options);
}

bool has_gpu() try {
  return !ask(job::Probe{.needs_toolkit = false}, {}).is_cpu;
} catch (const Error&) {
  return false;
}

Toolkit probe_toolkit(const JudgeOptions& options, int capability) {
  return ask(job::FindToolkit{capability}, options);
}

}  // namespace autokernel
