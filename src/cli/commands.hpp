#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autokernel/cli/command_line.hpp"
#include "autokernel/core/machine.hpp"
#include "autokernel/model/provider.hpp"
#include "autokernel/search/limits.hpp"
#include "autokernel/spec/target.hpp"

namespace autokernel {

enum ExitCode {
  kSuccess = 0,
  kNegativeVerdict = 1,
  kUsageOrEnvironment = 2,
  kInterrupted = 130,  ///< As shells report Ctrl-C.
};

/// What the command line said. A flag that was not given is empty or unset.
struct Arguments {
  std::string program;  ///< As it was typed, for the commands that we suggest.
  JudgeFactory judge_factory = make_judge;
  std::string run;
  std::string target;
  Parameters parameters;              ///< From --set and --model-config.
  std::vector<std::string> settings;  ///< Each --set as it was typed.
  std::string model_config;
  std::vector<std::string> shapes;
  std::string python;
  std::optional<AccuracyBudget> tolerance;
  std::optional<DeviceId> device;  ///< The first of `devices`.
  std::vector<DeviceId> devices;
  std::vector<Launcher> launchers;
  bool allow_host_code = false;
  bool json = false;

  std::string from;
  std::vector<std::string> lessons;
  ProviderOptions provider;
  std::optional<double> hours;
  std::optional<int> experiments;
  std::optional<double> budget_usd;
  int repairs = Limits{}.repairs;
  std::optional<int> turns;
  std::optional<double> experiment_usd;
  bool no_tools = false;
  std::optional<int> parallel;
  std::optional<int> tune;
  bool no_profile = false;
  bool no_peers = false;
  std::string helper_model;

  std::optional<int> id;
  std::optional<int> base;
  std::string file;
  std::vector<std::string> kernels;
  bool sustained = false;
  bool compile_only = false;

  std::optional<int> batch;
  std::optional<int> prompt_tokens;
  std::optional<int> new_tokens;
  std::string dtype;

  std::string out;
  std::string kernel;
  std::string name;
  std::optional<int> capability;
  bool skip_bench = false;
  bool rehearsal = false;
};

// Each is in a file of its own, and throws Error for bad usage or a broken environment.
ExitCode run_command(const Arguments& arguments);
ExitCode try_command(const Arguments& arguments);
ExitCode mcp_command(const Arguments& arguments);
ExitCode prompt_command(const Arguments& arguments);
ExitCode replay_command(const Arguments& arguments);
ExitCode status_command(const Arguments& arguments);
ExitCode show_command(const Arguments& arguments);
ExitCode report_command(const Arguments& arguments);
ExitCode check_command(const Arguments& arguments);
ExitCode bench_command(const Arguments& arguments);
ExitCode profile_command(const Arguments& arguments);
ExitCode export_command(const Arguments& arguments);
ExitCode list_targets_command(const Arguments& arguments);
ExitCode new_target_command(const Arguments& arguments);
ExitCode test_target_command(const Arguments& arguments);
ExitCode calibrate_command(const Arguments& arguments);
ExitCode doctor_command(const Arguments& arguments);

}  // namespace autokernel
