// The output head, with a thread for each logit.
#include "products.cuh"

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"logits">(over_columns(problem.vocabulary, problem.batch));
}

extern "C" __global__ void logits(const __grid_constant__ ak::Call call) {
  if (own_column() >= call.vocabulary) return;
  call.logits[blockIdx.y * call.vocabulary + own_column()] =
      normalised_dot(call.x + blockIdx.y * call.hidden, call.norm, call.eps, call.weight,
                     own_column(), call.hidden);
}
