#include <nlohmann/json.hpp>

#include "autokernel/spec/shipped.hpp"
#include "describe.hpp"
#include "setup.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

ExitCode examine_kernels(const Arguments& arguments, bool is_timed) {
  const Target target = chosen_target(arguments);
  Console console(arguments.json);
  const auto judge =
      make_judge(target, first_worker(arguments, required_device(arguments), console));
  // A misspelt name should not wait for the kernels before it.
  std::vector<SourceTree> kernels;
  kernels.reserve(arguments.kernels.size());
  for (const std::string& name : arguments.kernels) {
    kernels.push_back(find_kernel(target, name, judge->machine()));
  }

  if (!arguments.json) {
    console.print(fmt::format("Target    {}\nDevice    {}",
                              describe_target(target.name, target.parameters),
                              describe_machine(judge->machine())));
  }
  auto results = nlohmann::json::array();
  bool have_all_passed = true;
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    const std::string& name = arguments.kernels[index];
    const Verdict verdict = is_timed
                                ? judge->bench(kernels[index], random_seed(), arguments.sustained)
                                : judge->check(kernels[index], random_seed());
    have_all_passed = have_all_passed && verdict.outcome == Outcome::passed;
    results.push_back(
        {{"kernel", name}, {"source_hash", hash_tree(kernels[index])}, {"verdict", verdict}});
    if (arguments.json) continue;
    console.print(fmt::format("\n{}: {} ({:.1f} s)\n{}", name, to_string(verdict.outcome),
                              verdict.seconds, describe_verdict(verdict)));
    if (verdict.outcome == Outcome::compile_error && arguments.target.empty()) {
      console.print(fmt::format(
          "It was compiled for {}. If it is for another target, give --target.", target.name));
    }
  }
  console.show_stage("");
  if (arguments.json) {
    print_json({{"target", target.name},
                {"parameters", target.parameters},
                {"machine", judge->machine()},
                {"kernels", results}});
  }
  return have_all_passed ? kSuccess : kNegativeVerdict;
}

}  // namespace

ExitCode check_command(const Arguments& arguments) {
  return examine_kernels(arguments, /*is_timed=*/false);
}

ExitCode bench_command(const Arguments& arguments) {
  return examine_kernels(arguments, /*is_timed=*/true);
}

}  // namespace autokernel
