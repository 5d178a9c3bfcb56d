#include "autokernel/export/llama_cpp.hpp"
#include "autokernel/plan/model_plan.hpp"
#include "autokernel/support/error.hpp"
#include "checked_bundle.hpp"
#include "describe.hpp"
#include "peers.hpp"
#include "setup.hpp"

namespace autokernel {
namespace {

std::string describe_use(const Bundle& bundle) {
  if (bundle.standing) return fmt::format("PyTorch   {}\n", describe_standing(*bundle.standing));
  if (!bundle.target.is_python() || bundle.rehearsal) return "";
  return fmt::format(
      "PyTorch   not timed on such a GPU, so the package takes your own code until you call\n"
      "          {}.use_kernel(\"always\"). Export on that GPU to have both timed.\n",
      bundle.name);
}

std::string describe_export(const Bundle& bundle) {
  const std::string measured =
      bundle.measurement ? fmt::format("on {}\n{}", describe_machine(bundle.measurement->machine),
                                       describe_verdict(bundle.measurement->verdict))
                         : fmt::format("no, because {}\nCPU check {}\n", bundle.why_not_measured,
                                       bundle.cpu_check);
  return fmt::format("Target    {}\nKernel    {}, for {}\n{}{}Measured  {}",
                     describe_target(bundle.target.name, bundle.target.parameters), bundle.origin,
                     describe_device(bundle), describe_use(bundle),
                     describe_budget_line(bundle.target.budget, bundle.worst_error), measured);
}

/// As for any target, --target means its night if there has been one. Empty if it is no plan.
fs::path plan_to_export(const Arguments& arguments) {
  fs::path named = arguments.run.empty() ? arguments.target : arguments.run;
  if (named.empty() || !is_plan(named)) return {};
  fs::path night = chosen_folder(arguments, arguments.rehearsal);
  if (!arguments.kernel.empty() || !is_plan(night)) return named;
  // The user has consented to the code that this plan names, and to no other.
  if (read_plan(night) == read_plan(named)) return night;
  throw Error(
      "the night in {0} is over another plan than {1}. Export that night with --run {0}, or the "
      "shipped kernels with --kernel best.",
      shell_word(night), shell_word(named));
}

}  // namespace

void write_export(const Arguments& arguments, const Export& written) {
  const fs::path folder = arguments.out;
  write_new_folder(folder, written.files);
  if (arguments.json) return print_line(written.card);
  const std::string next =
      written.is_for_llama_cpp
          ? fmt::format("llama.cpp:\n  python3 {} LLAMA_CPP", shell_word(folder / "install.py"))
          : "PyTorch:\n  pip install " + shell_word(fs::path(".") / folder);
  print_line(fmt::format("{}\nWrote {} to {}. Its README.md says how to use it. For {}",
                         written.summary, written.name, folder.string(), next));
}

ExitCode export_command(const Arguments& arguments) {
  if (!arguments.kernel.empty() && !arguments.run.empty()) {
    throw Error("--kernel and --run each name a kernel. Leave one of them out.");
  }
  require_room_for_bundle(arguments.out);
  if (!arguments.name.empty()) require_exportable(arguments.name);
  if (const fs::path plan = plan_to_export(arguments); !plan.empty()) {
    return export_plan(arguments, plan);
  }
  const std::optional<Machine> gpu = gpu_for_export(arguments);
  Console console(arguments.json);
  std::optional<Run> run;
  if (arguments.kernel.empty()) run = open_run(arguments);
  const auto bundle = checked_bundle(arguments, run ? &*run : nullptr, gpu, console);
  if (!bundle) return kNegativeVerdict;
  const bool is_ggml = is_for_llama_cpp(bundle->target);
  write_export(arguments, {.name = bundle->name,
                           .files = is_ggml ? llama_cpp_files({*bundle}) : bundle_files(*bundle),
                           .card = card_files(*bundle).at("card.json"),
                           .summary = describe_export(*bundle),
                           .is_for_llama_cpp = is_ggml});
  return kSuccess;
}

}  // namespace autokernel
