#include "common.cuh"

#ifndef ANOTHER_MAKERS_CARD
void ggml_cuda_mul_mat_q_few(ggml_backend_cuda_context& context, const ggml_tensor* a,
                             const ggml_tensor* b, const ggml_tensor* experts, ggml_tensor* out) {
  context.has_left_a_call = true;
}
#else
void ggml_cuda_mul_mat_q_few(ggml_backend_cuda_context&, const ggml_tensor*, const ggml_tensor*,
                             const ggml_tensor*, ggml_tensor*) {
  std::abort();
}
#endif
