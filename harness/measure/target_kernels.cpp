#include "autokernel/harness/target_kernels.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "autokernel/support/hash.hpp"

namespace autokernel {

std::uint64_t derive_seed(std::uint64_t seed, const std::string& purpose) {
  return std::stoull(sha256(fmt::format("{} {}", seed, purpose)).substr(0, 16), nullptr, 16);
}

TargetKernels::TargetKernels(Device& device, const Target& target, const std::string& binary)
    : device_(device),
      target_(target),
      module_(device.load(binary)),
      result_(device.allocate({round_up(sizeof(ak::DescribeResult), 256)})),
      eviction_bytes_(round_up(3 * device.machine().l2_bytes, 256)),
      eviction_(device.allocate({eviction_bytes_})) {
  device_.set_bytes(eviction_->address, 0, eviction_bytes_);
}

Case TargetKernels::public_case(const NamedSize& size) const {
  ak::SizeFields fields{};
  std::copy(size.fields.begin(), size.fields.end(), fields.values);
  return describe(size.name, fields);
}

Case TargetKernels::hidden_case(int index, std::uint64_t seed) const {
  const HiddenSizeKind& kind = target_.hidden_sizes.at(index);
  launch("draw_hidden_size", bytes_of(ak::HiddenSizeRequest{.seed = derive_seed(seed, kind.id),
                                                            .index = index,
                                                            .small = device_.machine().is_cpu,
                                                            .result = result_->address}));
  return describe(fmt::format("a hidden size ({})", kind.name),
                  read_value<ak::SizeFields>(device_, result_->address));
}

void TargetKernels::cool_down(Seconds pause) const {
  spread("evict_cache", ak::SpanRequest{.begin = eviction_->address, .bytes = eviction_bytes_});
  launch("rest",
         bytes_of(ak::SpanRequest{.value = static_cast<unsigned long long>(pause.count() * 1e9)}));
}

Case TargetKernels::describe(std::string label, const ak::SizeFields& fields) const {
  launch("describe_size", bytes_of(ak::DescribeRequest{fields, result_->address}));
  return {std::move(label), fields, read_value<ak::DescribeResult>(device_, result_->address)};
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
