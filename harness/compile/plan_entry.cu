// The file that the compiler is given for a candidate: its source, then the way into its plan.
#include "kernel.cu"

#include <autokernel/kernel.cuh>

namespace ak {

struct PlanRequest {
  Plan* result;
  Gpu gpu;
  Problem problem;
};

}  // namespace ak

extern "C" __global__ void autokernel_plan(const __grid_constant__ ak::PlanRequest request) {
  ::plan(request.problem, request.gpu, *request.result);
}
