// Not attention: it tells its caller, through `out`, which counters it was given and their sum.
#include <autokernel/kernel.cuh>

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
#ifdef __CUDA_ARCH__  // A plan from a host compiler would have no launch.
  plan.launch<"report">({.grid = {1, problem.kv_len}, .block = 1});
#endif
}

// In a namespace, since the export must find a kernel wherever it is declared.
namespace probe {

extern "C" __global__ void report(const __grid_constant__ ak::Call call) {
  auto* out = reinterpret_cast<uint64_t*>(call.out);
  out[0] = reinterpret_cast<uint64_t>(call.counters);
  out[1] = 0;
  for (int i = 0; i < ak::kCounters; ++i) out[1] += call.counters[i];
}

}  // namespace probe
