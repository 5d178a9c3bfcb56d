#include "autokernel/report/report.hpp"

#include "plan_status.hpp"
#include "setup.hpp"

namespace autokernel {

ExitCode report_command(const Arguments& arguments) {
  const std::optional<PlanRun> whole = open_plan_run(arguments);
  const Run run = whole ? Run() : open_run(arguments);
  const fs::path path =
      arguments.out.empty() ? report_path(whole ? whole->account() : run) : fs::path(arguments.out);
  if (path.extension() != ".html" && path.extension() != ".htm") {
    throw Error("--out {} is not an HTML file's name. End it in .html.", path.string());
  }
  write_file(path, whole ? report_page(*whole) : report_page(run));
  print_line(path.string());
  return kSuccess;
}

}  // namespace autokernel
