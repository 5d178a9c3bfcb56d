// The C interface: refuses the sizes that the kernel was not checked for, and launches the rest.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>

#include "describe.hpp"
#include "launcher.cuh"
#include "signature.hpp"

namespace ak::host {
namespace {

constexpr int kFieldCount = std::size(kFieldRules);
// Kernels may index in 32 bits.
constexpr double kElementLimit = 1LL << 31;

using Fields = std::array<int64_t, kFieldCount>;
using Addresses = std::array<const void*, kTensorCount>;

void check_field(const FieldRule& rule, int64_t value) {
  using std::to_string;
  if (value >= rule.min && value <= rule.max && value % rule.multiple_of == 0) return;
  refuse(std::string(rule.name) + " is " + to_string(value) + ". The kernel takes " +
         (rule.multiple_of > 1 ? "a multiple of " + to_string(rule.multiple_of) : "a value") +
         " from " + to_string(rule.min) + " to " + to_string(rule.max) + '.');
}

void check_elements(double count) {
  if (count >= 1 && count < kElementLimit) return;
  refuse(
      "The target has no such size, or a tensor is empty or has 2^31 elements or more. See "
      "README.md for the sizes, or split the call.");
}

Shape shape_at(const int64_t* fields) {
  Shape shape{};
  describe_on_host(fields, &shape.problem, shape.tensor_bytes.data(), kTensorCount);
  return shape;
}

void check_coverage(const Fields& fields, const Shape& shape) {
  if (!coverage().holds(fields.data())) {
    refuse(
        "The reference failed at some sizes, and this is none that was checked. src/signature.hpp "
        "lists those. Use your own code for this call.");
  }
  if (coverage().timed.empty()) return;
  for (int i = 0; i < kTensorCount; ++i) {
    const double bytes = shape.tensor_bytes[i];
    const auto allows = [&](const auto& size) {
      return bytes <= byte_limit(shape_at(size.data()).tensor_bytes[i]);
    };
    if (std::any_of(coverage().timed.begin(), coverage().timed.end(), allows)) continue;
    refuse("A tensor is over 2 or 4 GiB, which it was at no timed size: split the call.");
  }
}

Shape checked_shape(const my_op_size* size) {
  const auto fields = std::bit_cast<Fields>(required("size", size));
  for (int i = 0; i < kFieldCount; ++i) check_field(kFieldRules[i], fields[i]);
  check_elements(most_elements(*size));
  const Shape shape = shape_at(fields.data());
  for (int i = 0; i < kTensorCount; ++i) check_elements(shape.tensor_bytes[i] / kElementBytes[i]);
  check_coverage(fields, shape);
  return shape;
}

Addresses checked_addresses(const my_op_tensors* tensors) {
  Addresses addresses;
  std::memcpy(&addresses, &required("tensors", tensors), sizeof addresses);
  check_addresses(addresses.data());
  return addresses;
}

}  // namespace
}  // namespace ak::host

using namespace ak::host;

static_assert(MY_OP_COUNTER_BYTES == ak::kCounters * sizeof(unsigned));

struct my_op_call {
  Launcher* launcher;
  Prepared prepared;
};

my_op_size my_op_default_size() {
  Fields fields;
  for (int i = 0; i < kFieldCount; ++i) fields[i] = kFieldRules[i].fallback;
  return std::bit_cast<my_op_size>(fields);
}

my_op_status my_op_tensor_bytes(const my_op_size* size, my_op_bytes* bytes) {
  return status_of([&] {
    std::array<size_t, kTensorCount> spans;
    std::copy_n(checked_shape(size).tensor_bytes.begin(), kTensorCount, spans.begin());
    required("bytes", bytes) = std::bit_cast<my_op_bytes>(spans);
  });
}

my_op_status my_op_scratch_bytes(const my_op_size* size, size_t* bytes) {
  return status_of([&] {
    size_t& result = required("bytes", bytes);
    const Shape shape = checked_shape(size);
    result = Launcher::current().scratch_bytes(shape);
  });
}

my_op_status my_op_forward(const my_op_size* size, const my_op_tensors* tensors, void* scratch,
                           size_t scratch_bytes, void* stream) {
  return status_of([&] {
    const Shape shape = checked_shape(size);
    const Addresses addresses = checked_addresses(tensors);
    const Arguments arguments{addresses.data(), scratch, scratch_bytes, stream,
                              checked_scalars(*tensors)};
    Launcher::current().launch(shape, arguments);
  });
}

my_op_status my_op_prepare(const my_op_size* size, my_op_call** call) {
  return status_of([&] {
    my_op_call*& result = required("call", call);
    result = nullptr;
    // A wrong GPU is reported at any size.
    Launcher& launcher = Launcher::current();
    result = new my_op_call{&launcher, launcher.prepare(checked_shape(size))};
  });
}

size_t my_op_call_scratch_bytes(const my_op_call* call) {
  return call == nullptr ? 0 : call->prepared.plan.scratch_bytes;
}

my_op_status my_op_run(const my_op_call* call, const my_op_tensors* tensors, void* scratch,
                       void* counters, void* stream) {
  return status_of([&] {
    const auto& [launcher, prepared] = required("call", call);
    const Addresses addresses = checked_addresses(tensors);
    if (counters != nullptr) check_address("counters", counters, kScratchAlignmentBytes);
    const Arguments arguments{addresses.data(), scratch, my_op_call_scratch_bytes(call), stream,
                              checked_scalars(*tensors)};
    launcher->launch(prepared, arguments, static_cast<unsigned*>(counters));
  });
}

void my_op_release(my_op_call* call) {
  delete call;
}
