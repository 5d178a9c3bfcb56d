// The C interface: refuses the sizes that the target does not allow, and launches the rest.
#include <array>
#include <bit>
#include <cstdint>
#include <string>

#include "describe.hpp"
#include "launcher.cuh"
#include "signature.hpp"

namespace ak::host {
namespace {

constexpr int kFieldCount = std::size(kFieldRules);
constexpr int kTensorCount = std::size(kTensorRules);
// Kernels may index in 32 bits.
constexpr double kElementLimit = 1LL << 31;

using Fields = std::array<int64_t, kFieldCount>;

struct Described {
  Problem problem;
  std::array<size_t, kTensorCount> bytes;
};

Failure refusal(const std::string& message) {
  return {Status::invalid_argument, message};
}

template <typename T>
T& required(const char* name, T* pointer) {
  if (pointer == nullptr) throw refusal(std::string(name) + " is null.");
  return *pointer;
}

void check_field(const FieldRule& rule, int64_t value) {
  using std::to_string;
  if (value >= rule.min && value <= rule.max && value % rule.multiple_of == 0) return;
  throw refusal(
      std::string(rule.name) + " is " + to_string(value) + ". The kernel takes " +
      (rule.multiple_of > 1 ? "a multiple of " + to_string(rule.multiple_of) : "a value") +
      " from " + to_string(rule.min) + " to " + to_string(rule.max) + '.');
}

void check_elements(double count) {
  if (count >= 1 && count < kElementLimit) return;
  throw refusal("At this size a tensor is empty, or has 2^31 elements or more: split the call.");
}

Described described(const my_op_size* size) {
  const auto fields = std::bit_cast<Fields>(required("size", size));
  for (int i = 0; i < kFieldCount; ++i) check_field(kFieldRules[i], fields[i]);
  check_elements(most_elements(*size));
  Described result;
  double spans[kTensorCount];
  describe_on_host(fields.data(), &result.problem, spans, kTensorCount);
  for (int i = 0; i < kTensorCount; ++i) {
    check_elements(spans[i] / kTensorRules[i].element_bytes);
    result.bytes[i] = static_cast<size_t>(spans[i]);
  }
  return result;
}

void check_address(const char* name, const void* address, int alignment) {
  required(name, static_cast<const char*>(address));
  if (reinterpret_cast<uintptr_t>(address) % alignment == 0) return;
  throw refusal(std::string(name) + " must start on a " + std::to_string(alignment) +
                "-byte boundary, as memory from cudaMalloc does.");
}

void forward(const my_op_size* size, const my_op_tensors* tensors, void* scratch,
             size_t scratch_bytes, void* stream) {
  const Call call{
      {scratch}, std::bit_cast<Tensors>(required("tensors", tensors)), described(size).problem};
  for (int i = 0; i < kTensorCount; ++i) {
    check_address(kTensorRules[i].name, tensor_address(call, static_cast<Tensor>(i)), 128);
  }
  Launcher& launcher = Launcher::current();
  const Plan plan = launcher.plan_for(call);
  if (plan.scratch_bytes > 0) check_address("scratch", scratch, 256);
  if (scratch_bytes < static_cast<size_t>(plan.scratch_bytes)) {
    throw refusal("This size needs " + std::to_string(plan.scratch_bytes) +
                  " bytes of scratch. Ask my_op_scratch_bytes for each size.");
  }
  launcher.launch(plan, call, static_cast<cudaStream_t>(stream));
}

}  // namespace
}  // namespace ak::host

using namespace ak::host;

static_assert(static_cast<int>(Status::invalid_argument) == MY_OP_INVALID_ARGUMENT);
static_assert(static_cast<int>(Status::wrong_gpu) == MY_OP_WRONG_GPU);
static_assert(static_cast<int>(Status::cuda_error) == MY_OP_CUDA_ERROR);

my_op_size my_op_default_size() {
  Fields fields;
  for (int i = 0; i < kFieldCount; ++i) fields[i] = kFieldRules[i].fallback;
  return std::bit_cast<my_op_size>(fields);
}

my_op_status my_op_tensor_bytes(const my_op_size* size, my_op_bytes* bytes) {
  return static_cast<my_op_status>(status_of(
      [&] { required("bytes", bytes) = std::bit_cast<my_op_bytes>(described(size).bytes); }));
}

my_op_status my_op_scratch_bytes(const my_op_size* size, size_t* bytes) {
  return static_cast<my_op_status>(status_of([&] {
    size_t& result = required("bytes", bytes);
    const ak::Problem problem = described(size).problem;
    result = Launcher::current().plan_for(problem).scratch_bytes;
  }));
}

my_op_status my_op_forward(const my_op_size* size, const my_op_tensors* tensors, void* scratch,
                           size_t scratch_bytes, void* stream) {
  return static_cast<my_op_status>(
      status_of([&] { ak::host::forward(size, tensors, scratch, scratch_bytes, stream); }));
}

const char* my_op_last_error() {
  return last_error.c_str();
}
