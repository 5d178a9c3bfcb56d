#include "setup.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "autokernel/lab/lineage.hpp"
#include "autokernel/oracle/python_process.hpp"
#include "autokernel/plan/gguf.hpp"
#include "autokernel/plan/model_plan.hpp"
#include "autokernel/search/knobs.hpp"
#include "autokernel/spec/python_source.hpp"
#include "autokernel/spec/scored_shapes.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "autokernel/spec/target_names.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "describe.hpp"
#include "python_target.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

constexpr const char* kDefaultTarget = "gqa-attn";

/// A built-in target's name is never taken for a plan's folder.
bool is_plan_target(const std::string& target) {
  return is_plan(target) && target_folder_named(target);
}

void refuse_whole_model(const Arguments& arguments) {
  const fs::path path = arguments.target;
  const auto holds = [&](const char* name) {
    std::error_code missing;
    return fs::exists(path / name, missing);
  };
  if (path.empty() || holds("target.json") ||
      std::ranges::count(builtin_target_names(), arguments.target) != 0) {
    return;
  }
  if (path.filename() != "config.json" && !holds("config.json") && !is_gguf(path)) return;
  throw Error(
      "{0} is a whole model, and --target takes one operation or a plan. Make its plan with "
      "`{1} profile {0} --out plan`, and then give --target plan.",
      shell_word(arguments.target), shell_word(arguments.program));
}

/// A bare name need not be a target at hand, since a run of that name has its own copy.
std::string target_name(const Arguments& arguments) {
  if (arguments.target.empty()) return kDefaultTarget;
  if (is_plan_target(arguments.target))
    return fs::canonical(plan_folder(arguments.target)).filename();
  refuse_whole_model(arguments);
  if (names_python_source(arguments.target)) return python_target_name(arguments.target);
  const bool is_bare = is_target_name(arguments.target) && !target_folder_named(arguments.target);
  return is_bare ? arguments.target : load_target(arguments.target).name;
}

std::string flag_if_given(const std::string& flag, const std::string& value) {
  return value.empty() ? "" : fmt::format(" {} {}", flag, shell_word(value));
}

/// A few of the runs in results/, in brackets. Empty if there is none.
std::string runs_at_hand() {
  constexpr std::size_t kMostListed = 5;
  std::error_code missing;
  std::set<std::string> folders;
  for (const auto& entry : fs::directory_iterator("results", missing)) {
    if (fs::exists(entry.path() / "run.json", missing) || is_plan(entry.path()))
      folders.insert(shell_word(entry.path()));
    if (folders.size() > kMostListed) folders.erase(std::prev(folders.end()));
  }
  return folders.empty() ? "" : fmt::format(" (such as {})", fmt::join(folders, " or "));
}

/// Whether what --target names is no longer what a run's copy was made from.
bool has_changed_since(const std::string& named, const Target& copy) {
  if (names_python_source(named)) {
    return !copy.is_python() || read_python_source(named).hash() != source_hash_of(copy);
  }
  const std::optional<fs::path> folder = target_folder_named(named);
  return folder && operation_files(read_target_folder(*folder)) != operation_files(copy);
}

bool scores_these_shapes(const Target& target, const std::vector<std::string>& shapes) {
  Target asked = target;
  set_shapes(asked, shapes);
  return !target.gpu_sizes.replaced.empty() &&
         std::ranges::is_permutation(asked.gpu_sizes.scored, target.gpu_sizes.scored,
                                     [](const NamedSize& a, const NamedSize& b) {
                                       return a.fields == b.fields && a.weight == b.weight;
                                     });
}

}  // namespace

bool names_plan(const Arguments& arguments) {
  return is_plan_target(arguments.target) || is_plan(arguments.run);
}

void refuse_plan(const Arguments& arguments) {
  if (!names_plan(arguments)) return;
  const bool is_night = is_plan(arguments.run);
  const fs::path plan = is_night ? arguments.run : arguments.target;
  const fs::path night = is_night ? plan_folder(plan) : chosen_folder(arguments, false);
  throw Error("{} is a plan, and this is for one target. Name that one's run, such as --run {}",
              plan.string(), shell_word(night / read_plan(plan).targets.front().name));
}

Target chosen_target(const Arguments& arguments) {
  refuse_plan({.target = arguments.target});
  refuse_whole_model(arguments);
  Target target = arguments.target.empty() ? builtin_target(kDefaultTarget, arguments.parameters)
                  : names_python_source(arguments.target)
                      ? import_python_target(arguments)
                      : load_target(arguments.target, arguments.parameters);
  set_shapes(target, arguments.shapes);
  choose_python(arguments, target);
  return target;
}

std::string with_value_as_number(const std::string& setting, const Arguments& arguments) {
  const std::size_t equals = setting.find('=');
  const std::string name(trim(std::string_view(setting).substr(0, equals)));
  const std::string word = lower_case(trim(std::string_view(setting).substr(equals + 1)));
  if (word.find_first_not_of("-0123456789") == std::string::npos) return setting;
  if (names_python_source(arguments.target)) return setting;
  const std::optional<Run> run = arguments.run.empty() ? std::nullopt : read_run(arguments.run);
  const Target target = run ? run->target() : chosen_target({.target = arguments.target});
  const auto named = target.value_names.find(name);
  if (named == target.value_names.end()) return setting;
  if (named->second.contains(word)) return fmt::format("{}={}", name, named->second.at(word));
  std::vector<std::string> words;
  for (const auto& [known, value] : named->second) words.push_back(known);
  throw Error("--set {} is not supported. Use one of: {}.", single_line(setting),
              fmt::join(words, ", "));
}

Target target_for(const Arguments& arguments, const Run& run) {
  Target own = target_to_read(arguments, run);
  recall_python(arguments, run, own);
  return own;
}

Target target_to_read(const Arguments& arguments, const Run& run) {
  Target own = run.target();
  if (!has_changed_since(arguments.target, own)) return own;
  throw Error(
      "the target in {0} is not the one that the run in {1} began with. To go on with the run's "
      "own copy, give --run {1} without --target. To use the changed target, start a new run: "
      "{2} run --target {0} --run NEW --from {3}",
      shell_word(arguments.target), shell_word(run.folder), shell_word(arguments.program),
      shell_word(run.folder / "best"));
}

fs::path chosen_folder(const Arguments& arguments, bool is_cpu) {
  if (!arguments.run.empty()) return arguments.run;
  return fs::path("results") / (target_name(arguments) + (is_cpu ? "-rehearsal" : ""));
}

Run open_run(const Arguments& arguments) {
  refuse_plan(arguments);
  const fs::path folder = chosen_folder(arguments, arguments.device && arguments.device->is_cpu());
  std::optional<Run> run = read_run(folder);
  if (!run && !arguments.device) run = read_run(chosen_folder(arguments, true));
  if (!run) {
    // A misspelt target is the likelier cause.
    if (names_python_source(arguments.target)) {
      read_python_source(arguments.target);
    } else {
      chosen_target(arguments);
    }
    throw Error(
        "there is no run in {}. Name one with --run{}, or start one: {} run --experiments 0{}{}",
        folder.string(), runs_at_hand(), arguments.program,
        flag_if_given("--target", arguments.target), flag_if_given("--run", arguments.run));
  }
  require_agreement(arguments, *run);
  return std::move(*run);
}

void require_agreement(const Arguments& arguments, const Run& run) {
  const auto contradiction = [&](const std::string& flag, const std::string& fact) {
    return Error(
        "{} contradicts the run in {}, which is {}. Leave the flag out, or start a new "
        "run with --run DIR.",
        flag, run.folder.string(), fact);
  };
  const RunInfo& info = run.info;
  const std::string own_target = "for " + describe_target(info.target, info.parameters);
  if (!arguments.target.empty() && target_name(arguments) != info.target) {
    throw contradiction("--target " + arguments.target, own_target);
  }
  for (const auto& [name, value] : arguments.parameters) {
    if (const auto own = info.parameters.find(name);
        own == info.parameters.end() || own->second != value) {
      const char* flag = arguments.model_config.empty() ? "--set" : "--model-config's";
      throw contradiction(fmt::format("{} {}={}", flag, name, value), own_target);
    }
  }
  if (!arguments.shapes.empty() && !scores_these_shapes(run.target(), arguments.shapes)) {
    throw contradiction("--shape", fmt::format("scored at {}", fmt::join(info.sizes, ", ")));
  }
  if (arguments.device && arguments.device->is_cpu() != info.machine.is_cpu) {
    throw contradiction("--device", info.machine.is_cpu ? "a CPU rehearsal" : "a GPU's");
  }
}

DeviceId device_for(const Arguments& arguments, const Run& run) {
  return arguments.device.value_or(DeviceId{run.info.machine.is_cpu ? DeviceId::kCpu : 0});
}

DeviceId required_device(const Arguments& arguments) {
  if (arguments.device || may_have_gpu(arguments)) return arguments.device.value_or(DeviceId{});
  throw Error(
      "no NVIDIA GPU was found. Run `{} doctor` to see what is missing, reach one with "
      "--launcher, or pass --device cpu to run the kernel natively at small sizes.",
      arguments.program);
}

void require_target_consent(const Arguments& arguments, const Target& target, DeviceId device) {
  if (target.is_python()) return require_python_consent(target.python);
  if (!device.is_cpu() || target.is_builtin || arguments.allow_host_code) return;
  if (arguments.device && target_folder_named(arguments.target)) return;
  throw Error(
      "the target {} is not built in, and on the CPU device its code runs natively, with your "
      "rights. Pass --allow-host-code to accept that, or use a GPU.",
      target.name);
}

void require_host_code_consent(const Arguments& arguments, DeviceId device) {
  if (!device.is_cpu() || arguments.allow_host_code) return;
  throw Error(
      "on the CPU device, code from a model or a diff runs natively, with your rights. Pass "
      "--allow-host-code to accept that, or use a GPU.");
}

bool is_vouched_for(const Arguments& arguments, const Run& run, int id) {
  if (!has_shipped_ptx_headers(run.target())) return false;
  std::vector<SourceTree> known;
  const auto add_kernels = [&](const Target& target) {
    for (const auto& [name, kernel] : target.kernels) known.push_back(kernel);
  };
  if (std::ranges::count(builtin_target_names(), run.info.target) != 0)
    add_kernels(builtin_target(run.info.target));
  if (const auto folder = target_folder_named(arguments.target))
    add_kernels(read_target_folder(*folder));
  if (std::error_code missing; arguments.from != "best" && fs::exists(arguments.from, missing))
    known.push_back(read_kernel_folder(arguments.from));
  std::set<int> needed{id};
  for (const Experiment& experiment : run.experiments)
    needed.insert(experiment.parent.value_or(id));
  return std::ranges::all_of(run.experiments, [&](const Experiment& experiment) {
    // Any kernel that has led may be fallen back on, and any parent may be measured against.
    if (!experiment.leads() && !needed.contains(experiment.id)) return true;
    if (experiment.is_blank()) return true;
    const SourceTree kernel = rebuild_kernel(run, experiment.id);
    return std::ranges::any_of(
        known, [&](const SourceTree& original) { return differs_only_in_knobs(kernel, original); });
  });
}

void require_run_consent(const Arguments& arguments, const Run& run, int id, DeviceId device) {
  if (!device.is_cpu() || arguments.allow_host_code || is_vouched_for(arguments, run, id)) return;
  throw Error(
      "{} holds code that autokernel does not ship, and on the CPU device it runs natively, with "
      "your rights. Pass --allow-host-code to accept that, or use a GPU.",
      run.folder.string());
}

std::unique_ptr<Judge> open_judge(const Target& target, DeviceId device, Console& console) {
  const auto on_stage = [&console](const std::string& stage) { console.show_stage(stage); };
  return make_judge(target, {.device = device, .on_stage = on_stage});
}

bool is_sound_baseline(const Verdict& verdict, Console& console) {
  if (verdict.outcome == Outcome::passed) return true;
  console.print(fmt::format(
      "The baseline kernel is rejected on this machine as {}.\n{}Start a new run from a kernel "
      "that passes `check`, such as --from naive.",
      to_string(verdict.outcome), describe_verdict(verdict)));
  return false;
}

}  // namespace autokernel
