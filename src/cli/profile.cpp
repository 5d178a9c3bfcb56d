#include <fmt/ranges.h>

#include <set>

#include "autokernel/export/bundle.hpp"
#include "autokernel/plan/gguf.hpp"
#include "autokernel/support/error.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "describe.hpp"
#include "profile_pytorch.hpp"

namespace autokernel {
namespace {

/// Any other folder is taken for a Hugging Face model.
void refuse_folder_of_gguf(const fs::path& path) {
  std::error_code no_folder;
  if (fs::exists(path / "config.json", no_folder)) return;
  std::set<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(path, no_folder)) {
    if (is_gguf(file)) files.insert(file);
  }
  if (files.empty()) return;
  throw Error("{} is a folder. Name a GGUF file in it, such as {}.", path.string(),
              shell_word(*files.begin()));
}

ModelPlan profile_model(const Arguments& arguments) {
  const fs::path model = arguments.file;
  refuse_folder_of_gguf(model);
  if (names_pytorch_model(arguments.file)) return profile_pytorch_model(arguments);
  if (!is_gguf(model)) {
    throw Error(
        "{} is no GGUF file, Hugging Face folder, config.json or Python file. Name one of them; "
        "`hf download NAME --local-dir DIR` fetches a model.",
        model.string());
  }
  if (has_length_flags(arguments) || !arguments.settings.empty()) {
    throw Error("a GGUF file is ranked by its header alone. Leave out sizes and --dtype.");
  }
  return plan_of_gguf(read_gguf(model), model);
}

std::string share_row(double share, const std::string& calls, const std::string& text) {
  return fmt::format("{:>5.1f}%  {:>5}  {}\n", 100 * share, calls, text);
}

std::string describe_plan_shape(const PlanTarget& entry, const Parameters& fields) {
  if (entry.target == kGgmlTarget) {
    constexpr std::array kGates = {"", ", gated with SiLU", ", gated with GELU"};
    constexpr std::array kBiases = {"", ", plus a bias or residual", ", with both biases"};
    return fmt::format("{}x{}{}{}", fields.at("rows"), fields.at("columns"),
                       kGates.at(fields.at("activation")), kBiases.at(fields.at("biases")));
  }
  std::vector<std::string> words;
  for (const auto& [name, value] : fields) words.push_back(fmt::format("{}={}", name, value));
  return fmt::format("{}", fmt::join(words, ","));
}

std::string describe_profile(const ModelPlan& plan) {
  std::string text = plan.model.summary + '\n';
  text += describe_phases(plan);
  if (plan.step_bytes) text += fmt::format("A step reads {:.1f} MB.\n", *plan.step_bytes / 1e6);
  text += fmt::format("\n{:>6}  Calls  Target and shapes\n",
                      plan.basis == ShareBasis::time ? "Time" : "Bytes");
  for (const PlanTarget& entry : plan.targets) {
    text += share_row(entry.share, fmt::format("{:g}", entry.calls),
                      fmt::format("{} ({})", entry.name, entry.target));
    for (const PlanShape& shape : entry.shapes) {
      text += share_row(shape.share, fmt::format("{:g}", shape.calls),
                        "  " + describe_plan_shape(entry, shape.fields));
    }
  }
  for (const UntouchedPart& part : plan.untouched) {
    text += share_row(
        part.share, "",
        fmt::format("{}, left {}: {}", part.name,
                    plan.model.kind == ModelKind::gguf ? "to llama.cpp" : "alone", part.why));
  }
  return text;
}

std::string describe_next_steps(const Arguments& arguments, const ModelPlan& plan) {
  if (plan.targets.empty()) {
    return fmt::format("No part of this model can be a target, so there is no plan.{}",
                       plan.model.kind == ModelKind::gguf
                           ? " The kernels take Q4_K, Q5_K, Q6_K, Q8_0 and Q4_0, which "
                             "llama-quantize can make."
                           : "");
  }
  if (arguments.out.empty()) return "Add --out DIR to write these targets as a plan.";
  const bool is_gguf_plan = plan.model.kind == ModelKind::gguf;
  const bool rehearses = !is_gguf_plan && arguments.device && arguments.device->is_cpu();
  std::string flags = "--target " + shell_word(arguments.out);
  if (!arguments.python.empty()) flags += " --python " + shell_word(arguments.python);
  const std::string program = shell_word(arguments.program);
  const std::string run =
      fmt::format("  {} run {}{}", program, flags, rehearses ? " --device cpu" : "");
  if (plan.files.size() == plan.targets.size()) {
    return fmt::format("Wrote the plan to {}. Have an LLM write its kernels:\n{}",
                       shell_word(arguments.out), run);
  }
  return fmt::format(
      "Wrote the plan to {}. Export the shipped kernels for it, or improve them first:\n"
      "  {} export {} --out fast{}\n{}",
      shell_word(arguments.out), program, flags, rehearses ? " --rehearsal" : "", run);
}

}  // namespace

ExitCode profile_command(const Arguments& arguments) {
  if (!arguments.out.empty()) require_room_for_bundle(arguments.out);
  const ModelPlan plan = profile_model(arguments);
  if (!arguments.out.empty() && !plan.targets.empty()) write_plan(arguments.out, plan);
  print_line(arguments.json ? plan_text(plan)
                            : describe_profile(plan) + '\n' + describe_next_steps(arguments, plan));
  return plan.targets.empty() ? kNegativeVerdict : kSuccess;
}

}  // namespace autokernel
