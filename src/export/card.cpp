#include <fmt/format.h>
#include <fmt/ranges.h>

#include "autokernel/export/bundle.hpp"
#include "autokernel/support/json.hpp"
#include "autokernel/support/text.hpp"
#include "templates.hpp"

namespace autokernel {
namespace {

/// As a code span, which Markdown shows as it is.
std::string literal(const std::string& text) {
  return '`' + replace_all(replace_all(single_line(text), "`", "'"), "|", "\\|") + '`';
}

std::string speed_table(const TimedRun& run) {
  std::string table = "| Size | Microseconds | TFLOP/s | GB/s |\n|---|--:|--:|--:|\n";
  for (const SizeTiming& size : run.sizes) {
    if (!size.candidate_us) continue;
    const double us = *size.candidate_us;
    table += fmt::format("| {} | {:.1f} | {:.1f} | {:.0f} |\n", size.name, us,
                         size.operations / us / 1e6, size.bytes / us / 1e3);
  }
  return table;
}

std::string measured_part(const CardMeasurement& measurement) {
  const Machine& machine = measurement.machine;
  const TimedRun& run = measurement.verdict.runs.at(0);
  return fmt::format(
      "| GPU | {}, driver {} |\n"
      "| Measured | {} |\n"
      "| Worst error | {:.2g}% of {}, over the harness's public and hidden sizes |\n\n"
      "{}\n"
      "Medians from `autokernel bench`, run for this export on the machine code that it holds: "
      "graphs of calls on inputs that are not in the L2, with rests between samples.{}\n",
      machine.name, machine.driver, measurement.utc, measurement.verdict.worst_error.value() * 100,
      measurement.verdict.is_error_of_allowance ? "what is allowed" : "a row's norm",
      speed_table(run), run.conditions.empty() ? "" : " Conditions: " + run.conditions + '.');
}

std::string unmeasured_part(const Bundle& bundle, const std::string& flags) {
  return fmt::format(
      "| GPU | not measured |\n"
      "| Speeds | not measured |\n"
      "| Worst error | not measured |\n"
      "| Check on the CPU device | {} |\n\n"
      "This export neither checked nor timed the kernel on a GPU: {}. To do both, run "
      "this here, on a machine with the GPU:\n\n"
      "    autokernel bench ./kernel --target {}{}\n",
      bundle.cpu_check, bundle.why_not_measured,
      bundle.target.is_builtin ? bundle.target.name : "./target", flags);
}

std::string standing_part(const Bundle& bundle) {
  if (!bundle.standing) return "";
  std::string text = fmt::format(
      "\n## Beside PyTorch: {:.3g}x\n\n"
      "| Size | Speed-up | Use | Microseconds | PyTorch's | With |\n|---|--:|---|--:|--:|---|\n",
      bundle.standing->ratio);
  for (const SizeStanding& size : bundle.standing->sizes) {
    text += fmt::format("| {} | {:.3g}x | {} | {:.1f} | {:.1f} | {} |\n", size.name, size.ratio(),
                        size.wins() ? "this kernel" : "PyTorch", size.us, size.peer_us,
                        plain_markdown(size.peer));
  }
  return text + (bundle.measurement ? "" : "\nThese are the run's figures.\n");
}

std::string budget_row(const Bundle& bundle) {
  const auto& budget = bundle.target.budget;
  if (!budget) return "";
  return fmt::format("| Accuracy budget | {} |\n", describe_budget(*budget, bundle.worst_error));
}

std::string unchecked_row(const Bundle& bundle) {
  if (bundle.unchecked.empty()) return "";
  return fmt::format("| Not checked | {} |\n", plain_markdown(bundle.unchecked));
}

std::string runs_on(const Bundle& bundle) {
  if (bundle.rehearsal) return "the CPU, slowly: this is a rehearsal";
  return fmt::format("compute capability {}.{}, with a driver for CUDA {}", bundle.capability / 10,
                     bundle.capability % 10, bundle.cuda_version);
}

std::string card_text(const Bundle& bundle) {
  std::vector<std::string> settings;
  std::string flags;
  for (const auto& [name, value] : bundle.target.parameters) {
    settings.push_back(fmt::format("{}={}", name, value));
    flags += " --set " + settings.back();
  }
  if (settings.empty()) settings = {"none"};
  return fmt::format(
      "# {}\n\n{}.\n\n| | |\n|---|---|\n"
      "| Parameters | {} |\n"
      "| Kernel | {} |\n"
      "| Kernel's hash | `{}` |\n"
      "| Runs on | {} |\n{}{}{}{}",
      bundle.name, plain_markdown(bundle.target.summary), fmt::join(settings, ", "),
      literal(bundle.origin), hash_tree(bundle.kernel), runs_on(bundle), budget_row(bundle),
      unchecked_row(bundle),
      bundle.measurement ? measured_part(*bundle.measurement) : unmeasured_part(bundle, flags),
      standing_part(bundle));
}

nlohmann::json card_json(const Bundle& bundle) {
  nlohmann::json card = {{"format", kCardFormat},
                         {"autokernel", AUTOKERNEL_VERSION},
                         {"name", bundle.name},
                         {"target", bundle.target.name},
                         {"parameters", bundle.target.parameters},
                         {"origin", valid_utf8(bundle.origin)},
                         {"source_hash", hash_tree(bundle.kernel)},
                         {"capability", bundle.capability},
                         {"rehearsal", bundle.rehearsal.has_value()},
                         {"cuda_version", bundle.cuda_version},
                         {"measurement", nullptr}};
  if (const auto& measurement = bundle.measurement) {
    card["measurement"] = {{"utc", measurement->utc},
                           {"machine", measurement->machine},
                           {"verdict", measurement->verdict}};
  } else {
    card["cpu_check"] = bundle.cpu_check;
  }
  if (!bundle.unchecked.empty()) card["unchecked"] = bundle.unchecked;
  if (bundle.standing) card["standing"] = *bundle.standing;
  if (const auto& budget = bundle.target.budget) {
    card["budget"] = {{"rtol", budget->rtol}, {"atol", budget->atol}, {"used", bundle.worst_error}};
  }
  return card;
}

}  // namespace

SourceTree card_files(const Bundle& bundle) {
  return {{"card.md", card_text(bundle)}, {"card.json", card_json(bundle).dump(2) + '\n'}};
}

}  // namespace autokernel
