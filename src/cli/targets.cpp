#include "targets.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "autokernel/measure/self_test.hpp"
#include "autokernel/spec/shipped.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "autokernel/support/error.hpp"
#include "describe.hpp"
#include "setup.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

std::string describe_axes(const Target& target) {
  std::vector<std::string> axes;
  for (std::size_t i = 0; i < target.size_fields.size(); ++i) {
    const auto [least, most, step] = target.size_limits[i];
    if (least == most) continue;
    axes.push_back(fmt::format("{} from {} to {}{}", target.size_fields[i], least, most,
                               step > 1 ? fmt::format(" in steps of {}", step) : ""));
  }
  if (axes.empty()) return "Its kernels are for the example's size only.";
  return fmt::format("Its kernels must take {}. Other lengths are fixed.", fmt::join(axes, ", "));
}

}  // namespace

Verdict test_target(const Target& target, const std::string& kernel, JudgeOptions options) {
  options.self_test = true;
  const std::unique_ptr<Judge> judge = make_judge(target, options);
  if (target.is_python()) return judge->check({}, random_seed());
  return judge->check(find_kernel(target, kernel, judge->machine()), random_seed());
}

std::string describe_self_test(const Target& target, const Verdict& verdict) {
  if (verdict.outcome == Outcome::passed && target.is_python()) {
    return fmt::format(
        "{} passes its self-test: it is neither random nor constant, PyTorch's own results are "
        "accepted, and results that are zeroed or too large are not.\n{}",
        target.name, describe_axes(target));
  }
  if (verdict.outcome == Outcome::passed) {
    return fmt::format(
        "{} passes its self-test: its kernel is accepted, with a worst error of {:.2g}%, and "
        "outputs that are zeroed, stale or {:.0f}% too large are not.",
        target.name, 100 * verdict.worst_error.value_or(0), 100 * kSelfTestPerturbation);
  }
  return fmt::format("{} fails its self-test.\n{}{}", target.name, describe_verdict(verdict),
                     verdict.outcome == Outcome::incorrect
                         ? "The fault is in the kernel, in target.cu's fill_inputs() or "
                           "compare_outputs(), or in the tolerance."
                         : "");
}

ExitCode list_targets_command(const Arguments& arguments) {
  auto list = nlohmann::json::array();
  std::string table;
  for (const std::string& name : builtin_target_names()) {
    const Target target = builtin_target(name);
    const std::vector<std::string> kernels = shipped_kernel_names(name);
    list.push_back({{"name", name},
                    {"summary", target.summary},
                    {"parameters", target.parameters},
                    {"kernels", kernels}});
    table += fmt::format("{}\n  {}\n  Kernels: {}\n", describe_target(name, target.parameters),
                         target.summary, fmt::join(kernels, ", "));
  }
  if (arguments.json) {
    print_json({{"targets", list}});
  } else {
    print_line(fmt::format("{}\nTo write your own: {} targets new DIR", table,
                           shell_word(arguments.program)));
  }
  return kSuccess;
}

ExitCode new_target_command(const Arguments& arguments) {
  const std::string like = arguments.target.empty() ? "rmsnorm" : arguments.target;
  if (const auto names = builtin_target_names(); std::ranges::count(names, like) == 0) {
    throw Error("--like takes one of {}, not '{}'. A folder of your own can be copied with cp -r.",
                fmt::join(names, ", "), like);
  }
  const Target model = builtin_target(like);
  const Target target = scaffold_target(arguments.out, model);
  print_line(
      fmt::format("Wrote the target {0}, a working copy of {1}. Make it your operation in:\n"
                  "  target.json              the tensors, sizes and tolerances\n"
                  "  problem.cuh, note.md     what a kernel and the model are told\n"
                  "  target.cu                the hidden sizes, the inputs and the reference\n"
                  "  kernels/naive/kernel.cu  the kernel to start from\n\n"
                  "Test      {2} targets test {3}\n"
                  "Run       {2} run --target {3}\n"
                  "Without a GPU, add --device cpu to both.",
                  target.name, model.name, shell_word(arguments.program),
                  shell_word((fs::path(".") / arguments.out).string())));
  return kSuccess;
}

ExitCode test_target_command(const Arguments& arguments) {
  if (arguments.target.empty()) {
    throw Error(
        "name a Python file, a target's folder or a built-in target: {} targets test TARGET",
        shell_word(arguments.program));
  }
  const Target target = chosen_target(arguments);
  Console console(arguments.json);
  const Verdict verdict =
      test_target(target, "best", first_worker(arguments, required_device(arguments), console));
  console.show_stage("");
  if (arguments.json) {
    print_json({{"target", target.name}, {"parameters", target.parameters}, {"verdict", verdict}});
  } else {
    console.print(describe_self_test(target, verdict));
  }
  return verdict.outcome == Outcome::passed ? kSuccess : kNegativeVerdict;
}

}  // namespace autokernel
