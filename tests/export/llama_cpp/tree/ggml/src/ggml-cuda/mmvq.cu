#include "common.cuh"

/*
void ggml_cuda_mul_mat_vec_q(int in_a_comment) {
*/
void ggml_cuda_mul_mat_vec_q(ggml_backend_cuda_context& context, const ggml_tensor* a,
                             const ggml_tensor* b, const ggml_tensor* experts, ggml_tensor* out,
                             const ggml_cuda_mm_fusion_args_host* fused) {  // Café.
  context.has_left_a_call = true;
}
