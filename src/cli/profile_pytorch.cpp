#include "profile_pytorch.hpp"

#include <regex>

#include "autokernel/store/plan_run.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "python_target.hpp"
#include "workers.hpp"

namespace autokernel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlanShape, fields, calls, share)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlanTarget, name, target, parameters, shapes, calls, share,
                                   binding)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(UntouchedPart, name, share, why)

namespace {

bool names_model_code(const std::string& model) {
  return std::regex_search(model, std::regex(R"(\.py(:\w+)?$)"));
}

nlohmann::json requested_details(const Arguments& arguments) {
  if (names_model_code(arguments.file)) {
    if (!has_length_flags(arguments)) return {{"settings", arguments.parameters}};
    throw Error(
        "a Python file makes its own inputs. Change a parameter of its get_inputs() with --set, "
        "as in --set batch=8.");
  }
  if (!arguments.settings.empty()) {
    throw Error("--set is for a Python file. Use --batch, --prompt-tokens and --new-tokens.");
  }
  nlohmann::json details = nlohmann::json::object();
  if (arguments.batch) details["batch"] = *arguments.batch;
  if (arguments.prompt_tokens) details["prompt_tokens"] = *arguments.prompt_tokens;
  if (arguments.new_tokens) details["new_tokens"] = *arguments.new_tokens;
  if (arguments.dtype.empty()) return details;
  if (!std::regex_match(arguments.dtype, std::regex("b?float16|float32"))) {
    throw Error("--dtype is {}. Use bfloat16, float16 or float32.", single_line(arguments.dtype));
  }
  details["dtype"] = arguments.dtype;
  return details;
}

/// By target and name: the values that its parameters, size fields and scalars may have.
nlohmann::json decoder_limits() {
  nlohmann::json limits;
  for (const char* name : {"decoder-layer", "output-head"}) {
    const Target target = load_target(name);
    const auto json = nlohmann::json::parse(target.files.at("target.json"), nullptr, true, true);
    limits[name] = json.at("parameters");
    limits[name].update(json.at("size_limits"));
    for (const ScalarInfo& scalar : target.scalars) {
      limits[name][scalar.name] = {{"min", scalar.least}, {"max", scalar.most}};
    }
  }
  return limits;
}

/// A path that is not here is left for the far side of a launcher to find.
std::string model_source(const Arguments& arguments) {
  const std::string& named = arguments.file;
  const fs::path file = names_model_code(named) ? named.substr(0, named.rfind(".py") + 3) : named;
  std::error_code missing;
  if (fs::exists(file, missing)) return fs::absolute(named).string();
  if (arguments.launchers.empty()) throw Error("{} is not there. Check the path.", file.string());
  return named;
}

}  // namespace

bool names_pytorch_model(const std::string& model) {
  std::error_code missing;
  return names_model_code(model) || model.ends_with(".json") || model.ends_with('/') ||
         fs::is_directory(model, missing);
}

bool has_length_flags(const Arguments& arguments) {
  return arguments.batch || arguments.prompt_tokens || arguments.new_tokens ||
         !arguments.dtype.empty();
}

ModelPlan profile_pytorch_model(const Arguments& arguments) {
  const bool is_code = names_model_code(arguments.file);
  const std::string source = model_source(arguments);
  const nlohmann::json request = {{"kind", is_code ? "python" : "transformers"},
                                  {"source", source},
                                  {"details", requested_details(arguments)},
                                  {"limits", decoder_limits()}};
  Console console(arguments.json);
  const JudgeOptions worker = first_worker(arguments, {}, console);
  const Machine machine = probe_machine(worker);
  const nlohmann::json found = run_python_task(
      {named_python(arguments), "autokernel_torch.profile.task", {}, request.dump()}, worker);
  console.show_stage("");
  return {.model = {is_code ? ModelKind::python : ModelKind::transformers, source,
                    single_line(found.at("summary").get<std::string>()), found.at("details")},
          .step_us = found.at("step_us").get<double>(),
          .card = machine.name,
          .targets = found.at("targets"),
          .untouched = found.at("untouched"),
          .files = found.at("files")};
}

std::string describe_phases(const ModelPlan& plan) {
  if (!plan.step_us) return "";
  const nlohmann::json& measured = plan.model.details.at("measured");
  std::string text = fmt::format(
      "A call takes {} on {}, which was measured to read {:.0f} GB/s and multiply at {:.3g} "
      "TFLOP/s.\n",
      describe_step_time(*plan.step_us), plan.card.value(),
      measured.at("bytes_per_us").get<double>() / 1e3,
      measured.at("operations_per_us").get<double>() / 1e6);
  for (const nlohmann::json& phase : measured.at("phases")) {
    const double whole_us = phase.at("us");
    text += fmt::format("\n{}: {} x {}\n{:>6} {:>10}  {:>5}  {:>8}  Part\n",
                        phase.at("name").get<std::string>(), phase.at("repeats").get<int>(),
                        describe_step_time(whole_us), "Time", "", "Calls", "Of limit");
    for (const nlohmann::json& row : phase.at("rows")) {
      const double us = row.at("us");
      const double least_us = row.at("least_us");
      const int calls = row.at("calls");
      text += fmt::format("{:>5.1f}% {:>10}  {:>5}  {:>8}  {}\n", 100 * us / whole_us,
                          describe_step_time(us), calls > 0 ? std::to_string(calls) : "",
                          least_us > 0 ? fmt::format("{:.0f}%", 100 * least_us / us) : "",
                          single_line(row.at("name").get<std::string>()));
    }
  }
  return text;
}

}  // namespace autokernel
