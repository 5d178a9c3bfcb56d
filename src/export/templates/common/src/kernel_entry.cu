// The kernel is compiled apart from the host code, so that their names and macros cannot meet.
#include "kernel.cu"

#include <autokernel/kernel.cuh>

namespace ak::host {

void run_plan(const Problem& problem, const Gpu& gpu, Plan& result) {
  ::plan(problem, gpu, result);
}

}  // namespace ak::host
