#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "autokernel/edit/edit.hpp"
#include "autokernel/store/run.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {

/// Runs the real binary in a scratch folder, on a machine that seems to have no GPU and no key.
class Product : public testing::Test {
 protected:
  /// A shell script in which `autokernel` is the binary, and `toy_autokernel` the same with a fake
  /// judge. Its two streams come back apart.
  ProcessResult shell(const std::string& script) const {
    ProcessRequest request{
        .command = {"sh", "-c",
                    "cd \"$1\" && PATH=\"$2:$2/tests:$PATH\" && shift 2 || exit\n" + script, "sh",
                    folder_.path(), AUTOKERNEL_BINARY_DIR},
        .environment = environment_where([](std::string_view name) {
          return !name.starts_with("ANTHROPIC_") && !name.starts_with("OPENAI_") &&
                 !name.starts_with("OPENROUTER_") && name != "CUDA_VISIBLE_DEVICES";
        })};
    request.environment.emplace_back("CUDA_VISIBLE_DEVICES=");
    return run_process(request);
  }

  /// Standard output, after checking the exit code.
  std::string output_of(const std::string& script, int exit_code = 0) const {
    const ProcessResult result = shell(script);
    EXPECT_EQ(result.code, exit_code) << script << '\n' << result.output << result.errors;
    return result.output;
  }

  void expect_refusal(const std::string& script, const std::string& message) const {
    const ProcessResult result = shell(script);
    EXPECT_EQ(result.code, 2) << script;
    EXPECT_THAT(result.errors, testing::HasSubstr(message)) << script;
    EXPECT_EQ(result.output, "") << script;
  }

  std::vector<Status> statuses(const std::string& run_folder) const {
    const auto run = read_run(path(run_folder)).value();
    std::vector<Status> all;
    all.reserve(run.experiments.size());
    for (const Experiment& experiment : run.experiments) all.push_back(experiment.status);
    return all;
  }

  fs::path path(const std::string& name) const { return folder_.path() / name; }

  /// The naive kernel with one piece of text replaced.
  static SourceTree naive_with(std::string_view from, std::string_view to) {
    SourceTree kernel = naive();
    EXPECT_THAT(kernel["kernel.cu"], testing::HasSubstr(std::string(from)));
    kernel["kernel.cu"] = replace_all(kernel["kernel.cu"], from, to);
    return kernel;
  }

  static SourceTree naive() { return embedded_tree("kernels/gqa-attn/naive"); }
  static SourceTree misspelt() { return naive_with("rsqrtf(", "no_such_function("); }
  static SourceTree wrong() { return naive_with("rsqrtf(", "2 * rsqrtf("); }

  static std::string reply(const SourceTree& from, const SourceTree& to) {
    return "Hypothesis: =An \"idea\"\twith \x1b[31m colour.\n\n```diff\n" + make_diff(from, to) +
           "```\n\nNote: A note.\n";
  }

 private:
  TemporaryFolder folder_;
};

}  // namespace autokernel
