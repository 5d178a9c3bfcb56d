#pragma once

#include <cstddef>
#include <cstdint>

enum ggml_type { GGML_TYPE_F32 = 0, GGML_TYPE_Q8_0 = 8, GGML_TYPE_Q2_K = 10 };
enum ggml_op { GGML_OP_NONE, GGML_OP_CPY };
enum ggml_glu_op { GGML_GLU_OP_REGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_SWIGLU };

struct ggml_tensor {
  ggml_type type;
  int64_t ne[4];
  void* data;
  size_t bytes;
  struct Buffer* buffer = nullptr;
  bool has_gaps = false;
  ggml_op op = GGML_OP_NONE;
  ggml_tensor* view_src = nullptr;
  const char* name = "";
  void* extra = nullptr;
};

inline size_t ggml_nbytes(const ggml_tensor* tensor) {
  return tensor->bytes;
}
inline bool ggml_is_contiguous(const ggml_tensor* tensor) {
  return !tensor->has_gaps;
}
inline const char* ggml_type_name(ggml_type) {
  return "q8_0";
}
