// The C interface: refuses whatever the kernel's contract does not cover, and launches the rest.
#include <cstdint>
#include <string>

#include "gqa_attn.h"
#include "launcher.cuh"

namespace {

using ak::host::Failure;
using ak::host::Launcher;
using ak::host::Status;
using std::to_string;

constexpr int kRowAlignmentBytes = 128;
constexpr int kScratchAlignmentBytes = 256;
constexpr int64_t kRowAlignment = kRowAlignmentBytes / sizeof(__nv_bfloat16);
// Kernels count rows and round lengths up in 32 bits, and TMA takes strides under 2^40 bytes.
constexpr int64_t kMostRows = 1 << 30;
constexpr int64_t kMostStride = (1LL << 39) - kRowAlignment;

[[noreturn]] void refuse(const std::string& message) {
  throw Failure(Status::invalid_argument, message);
}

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

ak::Problem checked_problem(const gqa_attn_problem* given) {
  if (given == nullptr) refuse("problem is null.");
  const gqa_attn_problem& problem = *given;
  check_parameter("q_heads", problem.q_heads, ak::kQHeads);
  check_parameter("kv_heads", problem.kv_heads, ak::kKvHeads);
  check_parameter("head_dim", problem.head_dim, ak::kHeadDim);
  check_sizes(problem);
  return {static_cast<int>(problem.batch),
          static_cast<int>(problem.q_len),
          static_cast<int>(problem.kv_len),
          checked_strides("q", problem.q, problem.batch, problem.q_len, ak::kQHeads),
          checked_strides("k", problem.k, problem.batch, problem.kv_len, ak::kKvHeads),
          checked_strides("v", problem.v, problem.batch, problem.kv_len, ak::kKvHeads),
          checked_strides("out", problem.out, problem.batch, problem.q_len, ak::kQHeads)};
}

__nv_bfloat16* checked_address(const char* name, const void* address,
                               int alignment_bytes = kRowAlignmentBytes) {
  if (address == nullptr) refuse(std::string(name) + " is null.");
  if (reinterpret_cast<uintptr_t>(address) % alignment_bytes != 0) {
    refuse(std::string(name) + " must start on a " + to_string(alignment_bytes) +
           "-byte boundary, as memory from cudaMalloc does.");
  }
  return static_cast<__nv_bfloat16*>(const_cast<void*>(address));
}

template <typename Body>
gqa_attn_status guarded(Body body) {
  static_assert(static_cast<int>(Status::invalid_argument) == GQA_ATTN_INVALID_ARGUMENT &&
                static_cast<int>(Status::wrong_gpu) == GQA_ATTN_WRONG_GPU &&
                static_cast<int>(Status::cuda_error) == GQA_ATTN_CUDA_ERROR);
  return static_cast<gqa_attn_status>(ak::host::status_of(body));
}

}  // namespace

const gqa_attn_info* gqa_attn_describe() {
  static constexpr gqa_attn_info kInfo{ak::kQHeads, ak::kKvHeads, ak::kHeadDim,
                                       ak::host::kCapability, ak::host::kKernelHash};
  return &kInfo;
}

gqa_attn_status gqa_attn_scratch_bytes(const gqa_attn_problem* problem, size_t* bytes) {
  return guarded([&] {
    if (bytes == nullptr) refuse("bytes is null.");
    const ak::Problem checked = checked_problem(problem);
    *bytes = Launcher::current().plan_for(checked).scratch_bytes;
  });
}

gqa_attn_status gqa_attn_forward(const gqa_attn_problem* problem, const void* q, const void* k,
                                 const void* v, void* out, void* scratch, size_t scratch_bytes,
                                 void* stream) {
  return guarded([&] {
    const ak::Call call{{scratch},
                        {checked_address("q", q), checked_address("k", k), checked_address("v", v),
                         checked_address("out", out)},
                        checked_problem(problem)};
    Launcher& launcher = Launcher::current();
    const ak::Plan plan = launcher.plan_for(call);
    if (scratch_bytes < static_cast<size_t>(plan.scratch_bytes)) {
      refuse("scratch_bytes is " + to_string(scratch_bytes) + ", and this problem needs " +
             to_string(plan.scratch_bytes) + ". Ask gqa_attn_scratch_bytes for each problem.");
    }
    if (plan.scratch_bytes > 0) checked_address("scratch", scratch, kScratchAlignmentBytes);
    launcher.launch(plan, call, static_cast<cudaStream_t>(stream));
  });
}

const char* gqa_attn_last_error() {
  return ak::host::last_error.c_str();
}
