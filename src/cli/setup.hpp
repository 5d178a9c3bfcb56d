#pragma once

#include <memory>
#include <string>

#include "autokernel/judge/judge.hpp"
#include "autokernel/lab/retraction.hpp"
#include "autokernel/store/run.hpp"
#include "commands.hpp"
#include "console.hpp"

// From flags to the run, target and device that they mean. All of it throws Error.
namespace autokernel {

/// The target that the flags name, for a command with no run.
Target chosen_target(const Arguments& arguments);

/// "type=q6_k" as "type=14", if the target has names for that parameter's values.
std::string with_value_as_number(const std::string& setting, const Arguments& arguments);

/// The run's own target. Refuses a --target whose folder has changed since the run began.
Target target_for(const Arguments& arguments, const Run& run);

/// The same, for a command that runs none of its code.
Target target_to_read(const Arguments& arguments, const Run& run);

/// Whether --target is a plan, or --run the folder of a night over one.
bool names_plan(const Arguments& arguments);

/// For what takes one target or one run.
void refuse_plan(const Arguments& arguments);

/// --run, or the default folder for a GPU's run or a rehearsal.
fs::path chosen_folder(const Arguments& arguments, bool is_cpu);

/// Reads the run that the flags name. With no flags, that is the GPU's run, else the rehearsal.
Run open_run(const Arguments& arguments);

/// Refuses a --target, --set or --device that contradicts the run.
void require_agreement(const Arguments& arguments, const Run& run);

/// --device, or the kind of device that the run was made on.
DeviceId device_for(const Arguments& arguments, const Run& run);

/// --device, or the first GPU. Throws Error if there can be none.
DeviceId required_device(const Arguments& arguments);

/// Call before `target` is used on `device`. Naming its folder and --device cpu is consent enough.
void require_target_consent(const Arguments& arguments, const Target& target, DeviceId device);

/// Call before a model's code is judged on `device`.
void require_host_code_consent(const Arguments& arguments, DeviceId device);

/// Whether every kernel of the run that judging this experiment may run is a shipped one, or from
/// a folder that --from or --target names, its knobs' values aside. It goes by the code itself,
/// since a folder from elsewhere can claim anything.
bool is_vouched_for(const Arguments& arguments, const Run& run, int id);

/// Call before the experiment's kernel, or a candidate against it, is judged on `device`.
void require_run_consent(const Arguments& arguments, const Run& run, int id, DeviceId device);

/// For a command that does not hold the run. If the verdict shows that the experiment's kernel is
/// wrong, retracts it, and so on with the best that is left until one passes, and says so.
void fall_back_if_wrong(const Run& run, int id, Judge& judge, const Verdict& verdict,
                        Console& console);

/// The same, once a kernel has been retracted.
void fall_back(Run run, Judge& judge, Console& console);

/// On this machine. Its stages appear on the console.
std::unique_ptr<Judge> open_judge(const Target& target, DeviceId device, Console& console);

/// Says why, if a run cannot go on from its kernel.
bool is_sound_baseline(const Verdict& verdict, Console& console);

}  // namespace autokernel
