#include <string_view>

#include "autokernel/cli/command_line.hpp"
#include "autokernel/judge/judge.hpp"

int main(int argc, char** argv) {
  // The harness starts this binary as its worker, which must inherit no setup.
  if (argc > 1 && std::string_view(argv[1]) == "worker") return autokernel::run_worker();
  return autokernel::run_command_line(argc, argv);
}
