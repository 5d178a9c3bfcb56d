// Exports the kernels of all of a plan's targets as one package.
#include <algorithm>

#include "autokernel/export/llama_cpp.hpp"
#include "autokernel/export/model_package.hpp"
#include "autokernel/spec/scored_shapes.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "checked_bundle.hpp"
#include "peers.hpp"
#include "python_target.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

constexpr const char* kUsualPackageName = "fast";

bool is_for(const std::optional<Machine>& gpu, const Arguments& arguments) {
  return gpu && arguments.capability.value_or(gpu->capability) == gpu->capability;
}

/// A night's own kernel, else the shipped one or --kernel. False if a kernel is rejected.
bool fill_part(PackagePart& part, Arguments arguments, const fs::path& night,
               const std::optional<Machine>& gpu, Console& console) {
  const PlanTarget& entry = part.entry;
  refuse_link(night / entry.name);
  std::optional<Run> run = read_run(night / entry.name);
  if (run && (!run->best().leads() || !arguments.kernel.empty())) run.reset();
  const bool is_builtin = std::ranges::count(builtin_target_names(), entry.target) > 0;
  // Only a drop-in chooses by PyTorch's times. The proof times the others, in the model.
  arguments.no_peers |= is_builtin;
  arguments.target.clear();
  if (run) {
    part.bundle = checked_bundle(arguments, &*run, gpu, console);
    return part.bundle.has_value();
  }
  if (!is_builtin) return true;
  arguments.target = entry.target;
  if (arguments.kernel.empty()) arguments.kernel = "best";
  arguments.parameters = entry.parameters;
  // The CPU device would take hours over a real model's shapes.
  const bool has_its_gpu = is_for(gpu, arguments);
  if (has_its_gpu) arguments.shapes = shape_arguments(entry);
  part.bundle = checked_bundle(arguments, nullptr, gpu, console);
  if (part.bundle && !has_its_gpu) set_shapes(part.bundle->target, shape_arguments(entry));
  return part.bundle.has_value();
}

Export llama_cpp_export(const ModelPackage& package) {
  std::vector<Bundle> bundles;
  for (const PackagePart& part : package.parts) {
    if (!part.bundle) continue;
    // A rehearsal's night has small sizes of its own.
    set_shapes(bundles.emplace_back(*part.bundle).target, shape_arguments(part.entry));
  }
  return {.name = package.name,
          .files = llama_cpp_files(std::move(bundles)),
          .card = package_card_json(package),
          .is_for_llama_cpp = true};
}

std::string describe_part(const PackagePart& part) {
  const auto& [entry, bundle] = part;
  if (!bundle) return fmt::format("{:<24} no kernel, so the model's own code", entry.name);
  std::string use = bundle->standing ? "; " + describe_standing(*bundle->standing) : "";
  if (use.empty() && bundle->target.is_python() && !bundle->rehearsal) {
    use = "; unused, as it was not timed beside PyTorch on such a GPU";
  }
  return fmt::format("{:<24} {}, for {}{}", entry.name, bundle->origin, describe_device(*bundle),
                     use);
}

/// Empty if the patched model is to be compared with the original.
std::string why_not_proved(const Arguments& arguments, const ModelPackage& package) {
  if (arguments.rehearsal && !arguments.skip_bench) return "";
  for (const PackagePart& part : package.parts) {
    if (part.bundle && !part.bundle->measurement) return part.bundle->why_not_measured;
  }
  return "";
}

/// The one that the user chose for the plan's Python targets; empty if they chose none.
std::string python_of_parts(const ModelPackage& package) {
  for (const PackagePart& part : package.parts) {
    if (part.bundle && part.bundle->target.is_python()) return part.bundle->target.python;
  }
  return "";
}

/// The night's, which its Python targets recall even if they got no kernel.
std::string python_for_proof(Arguments arguments, const ModelPlan& plan, const fs::path& night) {
  arguments.target.clear();
  for (const PlanTarget& entry : plan.targets) {
    const std::optional<Run> run = read_run(night / entry.name);
    if (!run) continue;
    const Target target = target_for(arguments, *run);
    if (target.is_python() && !target.python.empty()) return target.python;
  }
  return named_python(arguments);
}

/// Naming a plan in --target is consent to its code, as is having run it on this machine.
void require_model_consent(const Arguments& arguments, const ModelPackage& package) {
  const PlanModel& model = package.plan.model;
  if (model.kind != ModelKind::python || arguments.allow_host_code || arguments.run.empty()) return;
  const fs::path from_run = fs::relative(model.source, arguments.run);
  const bool came_with_it = from_run.empty() || *from_run.begin() != "..";
  if (!came_with_it && !python_of_parts(package).empty()) return;
  throw Error(
      "the proof builds the model by running {}, with your rights. Pass --allow-host-code to "
      "accept "
      "that, or --no-bench to export without a proof.",
      model.source);
}

/// The proof would find out only after every kernel has been checked and built.
void require_model(const PlanModel& model, const fs::path& folder) {
  const std::string& source = model.source;
  std::error_code missing;
  const bool has_entry = model.kind == ModelKind::python && !source.ends_with(".py");
  if (fs::exists(has_entry ? source.substr(0, source.rfind(':')) : source, missing)) return;
  throw Error(
      "the model {} is not there. Put it back, mend \"source\" in {}, or export without a proof "
      "with --no-bench.",
      single_line(source), (plan_folder(folder) / kPlanFile).string());
}

}  // namespace

ExitCode export_plan(const Arguments& arguments, const fs::path& folder) {
  if (!arguments.parameters.empty() || !arguments.shapes.empty()) {
    throw Error("a plan names its own targets. Leave out --set and --shape.");
  }
  ModelPackage package{.name = arguments.name.empty() ? kUsualPackageName : arguments.name,
                       .plan = read_plan(folder)};
  const std::optional<Machine> gpu = gpu_for_export(arguments);
  const bool is_proved = !arguments.skip_bench && (arguments.rehearsal || is_for(gpu, arguments));
  if (is_proved && package.plan.model.kind != ModelKind::gguf)
    require_model(package.plan.model, folder);
  Console console(arguments.json);
  for (const PlanTarget& entry : package.plan.targets) {
    PackagePart& part = package.parts.emplace_back(PackagePart{entry});
    Arguments own = arguments;
    own.name = part_name(package.name, entry);
    if (!fill_part(part, own, plan_folder(folder), gpu, console)) return kNegativeVerdict;
    console.print(describe_part(part));
  }
  if (std::ranges::none_of(package.parts, [](auto& part) { return part.bundle.has_value(); })) {
    console.print(fmt::format(
        "No part has a kernel yet, so nothing was written. Have them written with `{} run --target "
        "PLAN`, and export that night with --run.",
        arguments.program));
    return kNegativeVerdict;
  }

  if (package.plan.model.kind == ModelKind::gguf) {
    write_export(arguments, llama_cpp_export(package));
    return kSuccess;
  }
  package.why_not_proved = why_not_proved(arguments, package);
  if (package.why_not_proved.empty()) {
    require_model_consent(arguments, package);
    const DeviceId device =
        arguments.rehearsal ? DeviceId{DeviceId::kCpu} : arguments.device.value_or(DeviceId{});
    package.proof =
        prove_package(package, python_for_proof(arguments, package.plan, plan_folder(folder)),
                      first_worker(arguments, device, console));
    console.show_stage("");
    console.print('\n' + describe_proof(*package.proof));
    if (!package.proof->refusal.empty()) {
      console.print("Nothing was written, since " + package.proof->refusal);
      return kNegativeVerdict;
    }
  }
  const std::string unproved =
      fmt::format("\nThe patched model was not tried, because {}.", package.why_not_proved);
  write_export(arguments, {.name = package.name,
                           .files = package_files(package),
                           .card = package_card_json(package),
                           .summary = package.proof ? "" : unproved});
  return kSuccess;
}

}  // namespace autokernel
