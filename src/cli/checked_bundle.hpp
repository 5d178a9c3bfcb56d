#pragma once

#include <optional>
#include <string>

#include "autokernel/export/bundle.hpp"
#include "autokernel/store/run.hpp"
#include "commands.hpp"
#include "console.hpp"

// From export's flags to one kernel that is compiled, and checked as far as the machine allows.
namespace autokernel {

/// The GPU that --device names, else the first one if there is any. None for a rehearsal.
std::optional<Machine> gpu_for_export(const Arguments& arguments);

/// The run's best kernel, or without a run the one that --kernel names, under --name. Unset, with
/// the reason on the console, if it is rejected.
std::optional<Bundle> checked_bundle(const Arguments& arguments, const Run* run,
                                     const std::optional<Machine>& gpu, Console& console);

/// Such as "sm_90".
std::string describe_device(const Bundle& bundle);

/// For a plan's folder, or the folder of a night over one.
ExitCode export_plan(const Arguments& arguments, const fs::path& folder);

struct Export {
  std::string name;
  SourceTree files;
  std::string card;     ///< For --json.
  std::string summary;  ///< For people.
  bool is_for_llama_cpp = false;
};

/// Writes it to --out, and says so.
void write_export(const Arguments& arguments, const Export& written);

}  // namespace autokernel
