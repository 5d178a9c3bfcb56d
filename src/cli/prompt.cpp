#include "autokernel/agent/prompt.hpp"

#include <nlohmann/json.hpp>

#include "autokernel/lab/lineage.hpp"
#include "autokernel/search/search.hpp"
#include "setup.hpp"

namespace autokernel {

ExitCode prompt_command(const Arguments& arguments) {
  const Run run = open_run(arguments);
  const Target target = target_to_read(arguments, run);
  const SourceTree kernel = rebuild_kernel(run, run.best().id);
  const auto notice = [](const std::string& text) { print_line(text, stderr); };
  const Prompt prompt = experiment_prompt({run, target, kernel, read_steer(run, notice)},
                                          assignment_on(run, arguments.base));
  if (arguments.json) {
    print_json({{"system", prompt.system}, {"user", prompt.user}});
  } else {
    print_line(prompt.joined());
  }
  return kSuccess;
}

}  // namespace autokernel
