#include "autokernel/report/report.hpp"

#include "setup.hpp"

namespace autokernel {

ExitCode report_command(const Arguments& arguments) {
  const Run run = open_run(arguments);
  const fs::path path = arguments.out.empty() ? report_path(run) : fs::path(arguments.out);
  if (path.extension() != ".html" && path.extension() != ".htm") {
    throw Error("--out {} is not an HTML file's name. End it in .html.", path.string());
  }
  write_file(path, report_page(run));
  print_line(path.string());
  return kSuccess;
}

}  // namespace autokernel
