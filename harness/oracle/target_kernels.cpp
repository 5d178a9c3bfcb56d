#include "autokernel/oracle/target_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"
#include "cuda_oracle.hpp"
#include "python_oracle.hpp"

namespace autokernel {

std::uint64_t derive_seed(std::uint64_t seed, const std::string& purpose) {
  return std::stoull(sha256(fmt::format("{} {}", seed, purpose)).substr(0, 16), nullptr, 16);
}

TargetKernels::TargetKernels(Device& device, const Target& target, const std::string& binary,
                             std::unique_ptr<PythonProcess> reference)
    : device_(device),
      target_(target),
      module_(device.load(binary)),
      oracle_(make_cuda_oracle(*this)),
      eviction_bytes_(round_up(3 * device.machine().l2_bytes, 256)),
      eviction_(device.allocate({eviction_bytes_})) {
  device_.set_bytes(eviction_->address, 0, eviction_bytes_);
  if (target.is_python())
    oracle_ = make_python_oracle(*this, std::move(oracle_), std::move(reference));
}

Case TargetKernels::public_case(const NamedSize& size) const {
  ak::SizeFields fields{};
  std::copy(size.fields.begin(), size.fields.end(), fields.values);
  Case result = described(size.name, fields);
  const bool is_users = !target_.gpu_sizes.replaced.empty();
  if (is_users && result.described.description.tensors[0].bytes <= 0) {
    throw Error(
        "the target {} does not allow the shape {}. See its note for the sizes that it takes.",
        target_.name, size.name);
  }
  return result;
}

Case TargetKernels::hidden_case(int index, std::uint64_t seed) const {
  return described(fmt::format("a hidden size ({})", target_.hidden_sizes.at(index).name),
                   oracle_->hidden_size(index, seed, device_.machine().is_cpu));
}

void TargetKernels::poison_shared_memory() const {
  const Machine& machine = device_.machine();
  if (machine.is_cpu) return;
  // A block fills its multiprocessor, so the first wave reaches them all.
  const int bytes = machine.shared_bytes_per_block;
  launch("poison_shared", bytes_of(ak::SpanRequest{.bytes = bytes}),
         {.grid = 2 * machine.multiprocessors, .block = 1024, .shared_bytes = bytes});
}

void TargetKernels::cool_down(Seconds pause) const {
  spread("evict_cache", ak::SpanRequest{.begin = eviction_->address, .bytes = eviction_bytes_});
  launch("rest",
         bytes_of(ak::SpanRequest{.value = static_cast<unsigned long long>(pause.count() * 1e9)}));
}

CardLimits TargetKernels::measure_limits() const {
  const Machine& machine = device_.machine();
  if (machine.is_cpu) return {};
  // Enough that the launch and the L2 are lost in it.
  constexpr long long kReadBytes = 1 << 30;
  const std::unique_ptr<Buffer> zeros = device_.allocate({kReadBytes});
  device_.set_bytes(zeros->address, 0, kReadBytes);
  CardLimits limits{kReadBytes /
                    least_seconds("evict_cache", {.begin = zeros->address, .bytes = kReadBytes})};
  // Turing has no bf16 products, and these Blackwells have a faster instruction than ours.
  if (machine.capability < 80 || (machine.capability >= 100 && machine.capability < 120)) {
    return limits;
  }
  const ak::LaunchConfig config = wide_config(1);
  const long long warps = config.grid.x * config.block.x / 32;
  limits.operations_per_second = static_cast<double>(warps * ak::kTensorOperationsPerWarp) /
                                 least_seconds("multiply_zeros", {.result = eviction_->address});
  return limits;
}

/// Infinite if no try was queued before its clock started.
double TargetKernels::least_seconds(const char* kernel, const ak::SpanRequest& request) const {
  constexpr int kTries = 5;
  const std::unique_ptr<Sequence> sequence =
      device_.record({{module_.get(), kernel, wide_config(1), bytes_of(request)}});
  double least_us = INFINITY;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    cool_down(Seconds(1e-3));
    least_us = std::min(least_us, sequence->run().value_or(INFINITY));
  }
  return least_us / 1e6;
}

Case TargetKernels::described(std::string label, const ak::SizeFields& fields) const {
  std::vector<Case> cases = {{std::move(label), fields, device_.machine().multiprocessors}};
  oracle_->describe(cases);
  return cases.front();
}

ak::LaunchConfig TargetKernels::wide_config(int copies) const {
  const Machine& machine = device_.machine();
  if (machine.is_cpu) return {.grid = {1, copies}};
  constexpr int kBlocksPerMultiprocessor = 16;
  const int blocks = machine.multiprocessors * kBlocksPerMultiprocessor;
  return {.grid = {(blocks + copies - 1) / copies, copies}, .block = 256};
}

void TargetKernels::launch(const char* kernel, std::string argument,
                           const ak::LaunchConfig& config) const {
  device_.launch(
      {.module = module_.get(), .name = kernel, .config = config, .argument = std::move(argument)});
}

}  // namespace autokernel
