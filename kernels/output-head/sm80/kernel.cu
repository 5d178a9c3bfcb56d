// The final norm and the output head in one launch, for every card since Ampere.
#include "product.cuh"

struct Logits {
  __device__ int depth() const { return call.hidden; }
  __device__ const Element* norm() const { return call.norm; }
  __device__ const Element* input(int row) const { return call.x + row * call.hidden; }
  __device__ const Element* weights(long long output) const {
    return call.weight + output * call.hidden;
  }

  // One by one, since the vocabulary may be odd.
  __device__ void store(int row, int output, float2 sums) const {
    Element* const to = call.logits + row * call.vocabulary + output;
    to[0] = sums.x;
    if (output + 1 < call.vocabulary) to[1] = sums.y;
  }

  const ak::Call& call;
};

PRODUCT(logits, Logits)

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  plan_logits(problem.batch, problem.vocabulary, gpu, plan);
}
