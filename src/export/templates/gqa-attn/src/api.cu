// The C interface: refuses whatever the kernel's contract does not cover, and launches the rest.
#include <cstdint>
#include <cstring>
#include <string>

#include "gqa_attn.h"
#include "launcher.cuh"

namespace {

using namespace ak::host;
using std::to_string;

constexpr int64_t kRowAlignment = kTensorAlignmentBytes / sizeof(__nv_bfloat16);
// Kernels count rows and round lengths up in 32 bits, and TMA takes strides under 2^40 bytes.
constexpr int64_t kMostRows = 1 << 30;
constexpr int64_t kMostStride = (1LL << 39) - kRowAlignment;

void check_parameter(const char* name, int64_t given, int exported) {
  if (given == exported) return;
  refuse(std::string(name) + " is " + to_string(given) + ", and the kernel was exported for " +
         to_string(exported) + ". Check that the layout is [batch, token, head, dim], or export " +
         "with --set " + name + '=' + to_string(given) + '.');
}

void check_sizes(const gqa_attn_problem& problem) {
  const auto sizes = [&] {
    return "batch is " + to_string(problem.batch) + ", q_len " + to_string(problem.q_len) +
           " and kv_len " + to_string(problem.kv_len) + ". ";
  };
  if (problem.batch < 1 || problem.q_len < 1 || problem.kv_len < problem.q_len) {
    refuse(sizes() + "The kernel needs batch >= 1 and 1 <= q_len <= kv_len.");
  }
  if (problem.q_len > kMostRows / ak::kQHeads / problem.batch ||
      problem.kv_len > kMostRows / ak::kKvHeads / problem.batch) {
    refuse(sizes() + "A tensor may have at most 2^30 rows: split the call.");
  }
}

// Frameworks give a dimension of size 1 any stride, so it gets that of a dense tensor.
ak::Strides checked_strides(const char* name, const gqa_attn_strides& given, int64_t batch,
                            int64_t tokens, int64_t heads) {
  const ak::Strides strides{batch > 1 ? given.batch : tokens * heads * ak::kHeadDim,
                            tokens > 1 ? given.token : heads * ak::kHeadDim,
                            heads > 1 ? given.head : ak::kHeadDim};
  for (const long long stride : {strides.batch, strides.token, strides.head}) {
    if (stride > 0 && stride <= kMostStride && stride % kRowAlignment == 0) continue;
    refuse(std::string(name) + " has a stride of " + to_string(stride) +
           " elements. Rows start on 128-byte boundaries, so use a positive multiple of 64 that "
           "is under 2^39.");
  }
  return strides;
}

double span_bytes(const ak::Strides& strides, double batch, double tokens, double heads) {
  return ((batch - 1) * strides.batch + (tokens - 1) * strides.token + (heads - 1) * strides.head +
          ak::kHeadDim) *
         sizeof(__nv_bfloat16);
}

Shape checked_shape(const gqa_attn_problem* given) {
  const gqa_attn_problem& problem = required("problem", given);
  check_parameter("q_heads", problem.q_heads, ak::kQHeads);
  check_parameter("kv_heads", problem.kv_heads, ak::kKvHeads);
  check_parameter("head_dim", problem.head_dim, ak::kHeadDim);
  check_sizes(problem);
  Shape shape;
  std::memset(&shape, 0, sizeof shape);  // Plans are found by these bytes, padding included.
  ak::Problem& checked = shape.problem;
  checked.batch = static_cast<int>(problem.batch);
  checked.q_len = static_cast<int>(problem.q_len);
  checked.kv_len = static_cast<int>(problem.kv_len);
  const auto add = [&](ak::Tensor tensor, const gqa_attn_strides& given, int tokens, int heads) {
    const int index = static_cast<int>(tensor);
    const ak::Strides strides =
        checked_strides(kTensorNames[index], given, checked.batch, tokens, heads);
    shape.tensor_bytes[index] = span_bytes(strides, checked.batch, tokens, heads);
    return strides;
  };
  checked.q_strides = add(ak::Tensor::q, problem.q, checked.q_len, ak::kQHeads);
  checked.k_strides = add(ak::Tensor::k, problem.k, checked.kv_len, ak::kKvHeads);
  checked.v_strides = add(ak::Tensor::v, problem.v, checked.kv_len, ak::kKvHeads);
  checked.out_strides = add(ak::Tensor::out, problem.out, checked.q_len, ak::kQHeads);
  return shape;
}

}  // namespace

const gqa_attn_info* gqa_attn_describe() {
  static constexpr gqa_attn_info kInfo{ak::kQHeads, ak::kKvHeads, ak::kHeadDim, kCapability,
                                       kKernelHash};
  return &kInfo;
}

gqa_attn_status gqa_attn_scratch_bytes(const gqa_attn_problem* problem, size_t* bytes) {
  return status_of([&] {
    size_t& result = required("bytes", bytes);
    const Shape shape = checked_shape(problem);
    result = Launcher::current().scratch_bytes(shape);
  });
}

gqa_attn_status gqa_attn_forward(const gqa_attn_problem* problem, const void* q, const void* k,
                                 const void* v, void* out, void* scratch, size_t scratch_bytes,
                                 void* stream) {
  const void* const tensors[] = {q, k, v, out};
  return status_of(
      [&] { forward(checked_shape(problem), tensors, scratch, scratch_bytes, stream); });
}
