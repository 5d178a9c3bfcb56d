#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "autokernel/compile/compiler.hpp"
#include "autokernel/core/machine.hpp"
#include "autokernel/core/peers.hpp"
#include "autokernel/core/profile.hpp"
#include "autokernel/core/study.hpp"
#include "autokernel/core/verdict.hpp"
#include "autokernel/judge/launcher.hpp"
#include "autokernel/spec/python_source.hpp"
#include "autokernel/spec/target.hpp"
#include "autokernel/support/stop.hpp"

namespace autokernel {

/// The parent failed while it was timed, which is no verdict on the candidate.
class RivalFailure : public Error {
 public:
  explicit RivalFailure(Verdict failure)
      : Error("the kernel to beat failed, as {}. {}", to_string(failure.outcome), failure.reason),
        verdict(std::move(failure)) {}

  Verdict verdict;  ///< The parent's outcome, reason and failing case.
};

/// What a kernel's author wants to know of it.
struct Question {
  enum class Kind { check, time, timeline };

  Kind kind = Kind::check;
  SourceTree kernel;
  std::optional<SourceTree> rival;  ///< To be timed beside it.
  std::vector<std::string> sizes;   ///< Public ones; empty for all.
};

/// The locked harness. `seed` picks the hidden sizes and all inputs, so use a new one each time.
/// A kernel's failure is a verdict. Any other culprit is thrown: RivalFailure for the parent,
/// Unreachable for a launcher, and a plain Error for the machine. Calls also throw Stopped.
class Judge {
 public:
  virtual ~Judge() = default;

  virtual const Machine& machine() const = 0;

  /// Compiles, inspects and checks over the whole domain. On a GPU it then looks for races in
  /// nvcc's build too, if there is an nvcc.
  virtual Verdict check(const SourceTree& kernel, std::uint64_t seed) = 0;

  /// check, then one timed run of the kernel alone. `sustained` leaves out the rests
  /// between samples, so the card reaches its power limit.
  virtual Verdict bench(const SourceTree& kernel, std::uint64_t seed, bool sustained) = 0;

  /// The part of `compare` that needs no card, which any local judge then skips. Unless the verdict
  /// is `passed`, it is final. Any thread may call this and `prepare`, during any other call.
  virtual Verdict compile(const SourceTree& /*candidate*/, const SourceTree& /*parent*/) {
    return {};
  }

  /// check and the keep rule against `parent`: `passed` means faster in two separate runs.
  /// A candidate whose code hash is the parent's or in `judged_code` is a duplicate.
  virtual Verdict compare(const SourceTree& candidate, const SourceTree& parent, std::uint64_t seed,
                          const std::set<std::string>& judged_code) = 0;

  /// Every later check starts with these values of Verdict::failing_case. It replaces the last
  /// list.
  virtual void always_check(const std::vector<std::string>& /*failing_cases*/) {}

  /// A hint that these kernels come next, the likeliest first, so that they can be compiled side by
  /// side. It replaces the last hint.
  virtual void prepare(const std::vector<SourceTree>& /*kernels*/) {}

  /// What PyTorch takes at the target's sizes, within `limit` once the card is free.
  virtual PeerTimes time_peers(Seconds /*limit*/) { return {}; }

  /// One call of a kernel that has passed, at each of these scored sizes, under Nsight Compute.
  virtual Profile profile(const SourceTree& /*kernel*/, const std::vector<std::string>& /*sizes*/) {
    return {};
  }

  /// Compiles and inspects. Like `compile`, it needs no card, and any thread may call it.
  virtual Inspection inspect(const SourceTree& kernel, bool disassembles) = 0;

  /// Runs a kernel at public sizes only, so that all of the answer may be shown to its author.
  virtual Study study(const Question& question, std::uint64_t seed) = 0;
};

struct JudgeOptions {
  DeviceId device;
  std::function<void(const std::string&)> on_stage;  ///< Gets Stage::words.
  bool self_test = false;  ///< Whether a check tests the target too. See self_test.hpp.
  /// Starts a worker; see run_worker.
  std::vector<std::string> worker_command = {"/proc/self/exe", "worker"};
  Seconds compile_timeout{120};
  Seconds call_timeout{60};  ///< For one call of a kernel, with its check.
  /// For a stage with no kernel in it. Starting a driver can take long on a large machine.
  Seconds machine_timeout{180};
  std::uint64_t compile_memory_bytes = 8ULL << 30;
  std::optional<Launcher> launcher;  ///< With one, all compiling and measuring is done behind it.
  std::stop_token cancel;            ///< Ends the work as a stop request does.
};

/// Probes the device. Throws Error if it, its driver or NVRTC is missing.
std::unique_ptr<Judge> make_judge(const Target& target, JudgeOptions options);

using JudgeFactory = std::unique_ptr<Judge> (*)(const Target&, JudgeOptions);

struct PythonImport {
  PythonSource source;
  std::string python;
  Parameters settings;              ///< Replace the file's integers.
  std::vector<std::string> shapes;  ///< As for set_shapes. The target's limits will take them in.
  std::optional<AccuracyBudget> budget;
};

/// Runs the user's code in a worker, and makes a target of it, with no kernel. Throws Error.
Target import_python(const PythonImport& request, const JudgeOptions& options);

/// Work on a whole model, by a module of src/torch whose main() calls channel.py's serve_task.
struct PythonTask {
  std::string python;
  std::string module;
  SourceTree files;     ///< The module finds them in the folder sys.argv[-1].
  std::string request;  ///< A JSON object. It gains "device", as PyTorch names that.
};

/// In a worker that has the card to itself from the task's first stage on, so imports belong before
/// that. Returns the task's result. Throws Error.
nlohmann::json run_python_task(const PythonTask& task, JudgeOptions options);

/// Compiles and inspects for a compute capability, with no device.
Verdict compile_only(const Target& target, const SourceTree& kernel, int capability,
                     const JudgeOptions& options = {});

/// `runs` timed runs of `candidate` against `parent` in one worker, without the checks before them
/// and even where the two are the same code. It is for studying the timing itself.
Verdict time_repeatedly(const Target& target, const SourceTree& candidate, const SourceTree& parent,
                        int runs, std::uint64_t seed, const JudgeOptions& options);

/// Throws Error, naming the fix, if the device cannot be used.
Machine probe_machine(const JudgeOptions& options);

/// Whether an NVIDIA driver is installed and sees a GPU.
bool has_gpu();

/// Throws Error, naming what to install, unless an NVRTC suits the driver and a card of this
/// capability; 0 is for no card.
Toolkit probe_toolkit(const JudgeOptions& options = {}, int capability = 0);

/// C++ or CUDA source without its // comments, indentation and empty lines.
std::string code_of(std::string_view source);

/// Identifies the code that reaches a verdict. A target is no part of it, since each job brings its
/// own.
const std::string& harness_hash();

/// The body of `autokernel worker`: one job from standard input. Returns the exit code.
int run_worker();

/// The body of `autokernel remote-worker`, which a launcher starts. Returns the exit code.
int run_remote_worker(JudgeFactory factory = make_judge);

}  // namespace autokernel
