// The harness's ways into a target that is written in CUDA.
#include <autokernel/scans.cuh>
#include <autokernel/target.cuh>
#include <autokernel/tensor_rate.cuh>

#include "target.cu"

namespace ak {

static_assert(sizeof(Problem) <= sizeof(ProblemBytes), "a Problem has at most 256 bytes");
static_assert(sizeof(Problem) % 8 == 0, "pad Problem to a multiple of 8 bytes");

template <typename To, typename From>
__device__ To leading_bytes(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

__device__ Trial make_trial(const TrialRequest& request) {
  return {arguments_of(request, blockIdx.y),
          leading_bytes<Size>(request.size),
          leading_bytes<Problem>(request.problem),
          random_bits(request.seed, blockIdx.y * request.seed_step),
          request.round,
          request.thorough != 0,
          reinterpret_cast<Findings*>(request.findings)};
}

}  // namespace ak

extern "C" __global__ void __launch_bounds__(256)
    describe_sizes(const ak::DescribeRequest request) {
  const auto* sizes = reinterpret_cast<const ak::SizeFields*>(request.sizes);
  for (long long i = ak::grid_thread(); i < request.count; i += ak::grid_threads()) {
    // Where it will stay, since a card sets a local's room aside for every thread that it can hold.
    ak::DescribeResult& result = reinterpret_cast<ak::DescribeResult*>(request.results)[i];
    memset(&result, 0, sizeof result);
    for (ak::Extent& extent : result.description.tensors) extent = {};
    ak::Problem problem = {};
    describe(ak::leading_bytes<ak::Size>(sizes[i]), problem, result.description);
    memcpy(&result.problem, &problem, sizeof problem);
    result.problem_bytes = sizeof problem;
  }
}

extern "C" __global__ void __launch_bounds__(256)
    draw_hidden_size(const ak::HiddenSizeRequest request) {
  if (ak::grid_thread() != 0) return;
  ak::Random random(request.seed);
  *reinterpret_cast<ak::Size*>(request.result) =
      hidden_size(static_cast<ak::HiddenSize>(request.index), random, request.small != 0);
}

extern "C" __global__ void __launch_bounds__(256)
    fill_trial(const __grid_constant__ ak::TrialRequest request) {
  fill_inputs(ak::make_trial(request));
}

extern "C" __global__ void __launch_bounds__(256)
    compare_trial(const __grid_constant__ ak::TrialRequest request) {
  compare_outputs(ak::make_trial(request));
}
