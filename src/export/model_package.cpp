#include "autokernel/export/model_package.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <thread>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/files.hpp"
#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"
#include "templates.hpp"

namespace autokernel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepProof, name, original_error, patched_error, original_us,
                                   patched_us)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelProof, steps, refusal, advice)

namespace {

bool is_rehearsal(const ModelPackage& package) {
  return std::ranges::any_of(
      package.parts, [](const PackagePart& part) { return part.bundle && part.bundle->rehearsal; });
}

/// The plan, with what the package's Python needs to know of its parts.
nlohmann::json plan_for_python(const ModelPackage& package) {
  auto json = nlohmann::json::parse(plan_text(package.plan));
  double budget = 0;
  for (const auto& [entry, bundle] : package.parts) {
    if (!bundle) continue;
    json["packages"][entry.name] = bundle->name;
    if (bundle->target.budget) budget = std::max(budget, bundle->target.budget->rtol);
  }
  json["budget"] = budget;
  json["rehearsal"] = is_rehearsal(package);
  return json;
}

std::string part_row(const PackagePart& part) {
  const auto& [entry, bundle] = part;
  const std::string kernel =
      bundle ? fmt::format("[{}](kernels/{}/card.md)", plain_markdown(bundle->origin), entry.name)
             : "none: the model's own code";
  const bool is_compared = bundle && bundle->standing;
  return fmt::format("| {} | {:.1f}% | {} | {} |\n", entry.name, 100 * entry.share, kernel,
                     is_compared ? fmt::format("{:.3g}x", bundle->standing->ratio) : "");
}

std::string package_card(const ModelPackage& package) {
  std::string text =
      fmt::format("# {}\n\nFor {}.\n\n", package.name, plain_markdown(package.plan.model.summary));
  if (is_rehearsal(package)) text += "This is a rehearsal: it runs on the CPU, slowly.\n\n";
  text += package.proof ? fenced(describe_proof(*package.proof), "")
                        : fmt::format(
                              "The patched model was not compared with the original, because {}. "
                              "`apply(model, check=...)` does that: see README.md.",
                              package.why_not_proved);
  text += "\n\n| Part | Share of a step | Kernel | Speed over PyTorch |\n|---|--:|---|--:|\n";
  for (const PackagePart& part : package.parts) text += part_row(part);
  return text;
}

/// Not in the worker, which keeps all others off the GPU for as long as it runs.
void build(const fs::path& root) {
  constexpr std::string_view kFix =
      "It needs CMake, nvcc and a C++20 compiler; --no-bench exports without the proof.";
  const std::string folder = (root / "build").string();
  const std::string jobs = std::to_string(std::max(1U, std::thread::hardware_concurrency()));
  using Command = std::vector<std::string>;
  for (const Command& command : {Command{"cmake", "-S", root.string(), "-B", folder},
                                 Command{"cmake", "--build", folder, "--parallel", jobs}}) {
    ProcessResult result;
    try {
      result = run_process({.command = command,
                            .environment = environment_where(std::not_fn(names_key)),
                            .timeout = Seconds(1800)});
    } catch (const Error& error) {
      throw Error("the package cannot be built ({}). {}", error.what(), kFix);
    }
    if (result.succeeded()) continue;
    const std::size_t shown = std::min<std::size_t>(result.errors.size(), 600);
    throw Error("the package does not build. {} {}", kFix,
                result.errors.substr(result.errors.size() - shown));
  }
}

}  // namespace

std::string part_name(const std::string& package, const PlanTarget& entry) {
  return package + '_' + replace_all(entry.name, "-", "_");
}

std::string package_card_json(const ModelPackage& package) {
  nlohmann::json card = {{"format", kCardFormat},
                         {"autokernel", AUTOKERNEL_VERSION},
                         {"name", package.name},
                         {"model", package.plan.model.summary},
                         {"proof", package.proof ? nlohmann::json(*package.proof) : nullptr}};
  for (const auto& [entry, bundle] : package.parts) {
    card["parts"][entry.name] =
        bundle ? nlohmann::json::parse(card_files(*bundle).at("card.json")) : nullptr;
  }
  return card.dump(2) + '\n';
}

SourceTree package_files(const ModelPackage& package) {
  SourceTree files;
  SourceTree kernels;
  std::string subdirectories;
  for (const auto& [entry, bundle] : package.parts) {
    if (!bundle) continue;
    const std::string folder = "kernels/" + entry.name;
    SourceTree own = bundle_files(*bundle);
    own.erase("pyproject.toml");
    own.erase("README.md");
    for (const auto& [path, text] : own) {
      files[(path.starts_with(bundle->name + '/') ? package.name : folder) + '/' + path] = text;
    }
    kernels[entry.name] = hash_tree(bundle->kernel);
    subdirectories += fmt::format("add_subdirectory({})\n", folder);
  }
  const TemplateValues values = {{"languages", is_rehearsal(package) ? "CXX" : "CXX CUDA"},
                                 {"subdirectories", std::string(trim(subdirectories))},
                                 {"summary", toml_escaped(package.plan.model.summary)},
                                 {"short_hash", hash_tree(kernels).substr(0, 12)}};
  add_templates(files, "model", "my_model", package.name, values);
  if (std::ranges::count(package.plan.targets, "decoder-layer", &PlanTarget::target) > 0) {
    for (const auto& [path, text] : embedded_tree("src/torch/autokernel_torch/decoder")) {
      files[package.name + "/_decoder/" + path] = text;
    }
    files[package.name + "/overrides.py"] =
        embedded_file("src/torch/autokernel_torch/overrides.py");
  }
  files["pyproject.toml"] = filled_template("common/pyproject.toml.in", package.name, values);
  files[package.name + "/plan.json"] = plan_for_python(package).dump(1) + '\n';
  files["card.md"] = package_card(package);
  files["card.json"] = package_card_json(package);
  return files;
}

ModelProof prove_package(const ModelPackage& package, const std::string& python,
                         const JudgeOptions& options) {
  const TemporaryFolder folder;
  const fs::path root = fs::absolute(folder.path());
  for (const auto& [path, text] : package_files(package)) write_file(root / path, text);
  if (options.on_stage) options.on_stage("building the package");
  build(root);
  const nlohmann::json request = {{"folder", root.string()}, {"name", package.name}};
  return run_python_task({python, "autokernel_torch.prove", package.plan.files, request.dump()},
                         options);
}

std::string describe_proof(const ModelProof& proof) {
  constexpr std::string_view kRow = "{:<24} {:>9} {:>12} {:>12} {:>13} {:>12}\n";
  std::string text =
      fmt::format(kRow, "step", "speed-up", "ms before", "ms after", "error before", "error after");
  const auto milliseconds = [](double us) { return fmt::format("{:.3f}", us / 1e3); };
  const auto percent = [](double share) { return fmt::format("{:.3g}%", share * 100); };
  for (const StepProof& step : proof.steps) {
    text += fmt::format(kRow, step.name, fmt::format("{:.3g}x", step.original_us / step.patched_us),
                        milliseconds(step.original_us), milliseconds(step.patched_us),
                        percent(step.original_error), percent(step.patched_error));
  }
  return proof.advice.empty() ? text : text + proof.advice + '\n';
}

}  // namespace autokernel
