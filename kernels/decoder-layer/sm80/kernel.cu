// A decoder layer in five launches, for every card since Ampere. From Hopper on, each overlaps the
// one before it, and the first overlaps the layer before.
//
//   project   norm, QKV and biases
//   attend    head norms, RoPE, the append to the cache, and attention
//   add       the output projection and its residual
//   activate  norm, gate, up and SiLU
//   add       the down projection and its residual
#include "attention.cuh"
#include "product.cuh"

// Memory idles through a short attention and a small output projection. This much of the L2 cache,
// less what those two read, is filled meanwhile with the first rows of gate and up.
constexpr int kAheadPercentOfL2 = 40;  // knob: 0 25 40 60

__device__ inline uint32_t load_pair(const Element* from) {
  return __ldcg(reinterpret_cast<const uint32_t*>(from));
}

// Its outputs are those of q, k and v in a row. They stay in fp32, in scratch.
struct Project {
  __device__ int depth() const { return call.hidden; }
  __device__ const Element* norm() const { return call.attention_norm; }
  __device__ const Element* input(int row) const { return call.x + row * call.hidden; }

  __device__ const Element* weights(int output) const {
    return locate(output, call.q_weight, call.k_weight, call.v_weight, call.hidden);
  }

  __device__ uint32_t addends(int, int output) const {
    return ak::kBias ? load_pair(locate(output, call.q_bias, call.k_bias, call.v_bias, 1)) : 0;
  }

  __device__ void store(int row, int output, float2 sums) const {
    reinterpret_cast<float2&>(projected_row(call, row)[output]) = sums;
  }

  __device__ const Element* locate(int output, const Element* q, const Element* k, const Element* v,
                                   long long stride) const {
    const int first_value = call.q_width + call.kv_heads * ak::kHeadDim;
    if (output < call.q_width) return q + output * stride;
    return output < first_value ? k + (output - call.q_width) * stride
                                : v + (output - first_value) * stride;
  }

  const ak::Call& call;
};

// Its outputs are gate and up in turn, so that a pair of sums gives one activation.
struct Activate {
  __device__ int depth() const { return call.hidden; }
  __device__ const Element* norm() const { return call.mlp_norm; }
  __device__ const Element* input(int row) const { return call.residual + row * call.hidden; }

  __device__ const Element* weights(unsigned output) const {
    return (output % 2 == 0 ? call.gate_weight : call.up_weight) + 1LL * (output / 2) * call.hidden;
  }

  __device__ void store(int row, int output, float2 sums) const {
    call.activated[row * call.intermediate + output / 2] = sums.x / (1 + __expf(-sums.x)) * sums.y;
  }

  const ak::Call& call;
};

enum Addition { kOfAttention, kOfMlp };

struct Add {
  enum Arg { kArgAddition = kFirstOwnArg, kArgRowsAhead };

  __device__ bool is_mlp() const { return call.args[kArgAddition] == kOfMlp; }
  __device__ int depth() const { return is_mlp() ? call.intermediate : call.q_width; }

  __device__ const Element* input(int row) const {
    return (is_mlp() ? call.activated : call.attended) + row * depth();
  }

  __device__ const Element* weights(long long output) const {
    return (is_mlp() ? call.down_weight : call.o_weight) + output * depth();
  }

  __device__ uint32_t addends(int row, int output) const {
    return load_pair((is_mlp() ? call.residual : call.x) + row * call.hidden + output);
  }

  __device__ void prefetch() const {
    const int rows = call.args[kArgRowsAhead];
    if (blockIdx.y + threadIdx.x > 0) return;
#pragma unroll 1
    for (int row = blockIdx.x; row < rows; row += gridDim.x) {
      ptx::prefetch_l2_bulk(call.gate_weight + row * call.hidden, call.hidden * kElementBytes);
      ptx::prefetch_l2_bulk(call.up_weight + row * call.hidden, call.hidden * kElementBytes);
    }
  }

  __device__ void store(int row, int output, float2 sums) const {
    Element* const to = (is_mlp() ? call.out : call.residual) + row * call.hidden + output;
    *reinterpret_cast<uint32_t*>(to) = ptx::pack<Element>(sums.x, sums.y);
  }

  const ak::Call& call;
};

PRODUCT(project, Project)
PRODUCT(activate, Activate)
PRODUCT(add, Add)

__host__ __device__ inline int rows_ahead(const ak::Problem& problem, const ak::Gpu& gpu) {
  const long long read_meanwhile =
      2LL * problem.batch * problem.kv_heads * problem.capacity * ak::kHeadDim +
      1LL * problem.hidden * problem.q_width;
  const long long room = gpu.l2_bytes * kAheadPercentOfL2 / 100 / kElementBytes - read_meanwhile;
  const long long rows = room < 0 ? 0 : room / (2 * problem.hidden);
  return rows < problem.intermediate ? rows : problem.intermediate;
}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  plan_project(problem.batch, projected_width(problem), gpu, plan);
  attention::plan(problem, gpu, plan);
  plan_add(problem.batch, problem.hidden, gpu, plan, kOfAttention, rows_ahead(problem, gpu));
  plan_activate(problem.batch, 2 * problem.intermediate, gpu, plan);
  plan_add(problem.batch, problem.hidden, gpu, plan, kOfMlp);
}
