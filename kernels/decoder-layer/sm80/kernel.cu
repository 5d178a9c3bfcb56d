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
  __device__ bool is_mlp() const { return call.args[kFirstOwnArg] == kOfMlp; }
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

  __device__ void store(int row, int output, float2 sums) const {
    Element* const to = (is_mlp() ? call.out : call.residual) + row * call.hidden + output;
    *reinterpret_cast<uint32_t*>(to) = ptx::pack<Element>(sums.x, sums.y);
  }

  const ak::Call& call;
};

PRODUCT(project, Project)
PRODUCT(activate, Activate)
PRODUCT(add, Add)

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  plan_project(problem.batch, projected_width(problem), gpu, plan);
  attention::plan(problem, gpu, plan);
  plan_add(problem.batch, problem.hidden, gpu, plan, kOfAttention);
  plan_activate(problem.batch, 2 * problem.intermediate, gpu, plan);
  plan_add(problem.batch, problem.hidden, gpu, plan, kOfMlp);
}
