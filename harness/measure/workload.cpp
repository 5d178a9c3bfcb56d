#include "autokernel/harness/workload.hpp"

#include <algorithm>
#include <cstddef>

#include "autokernel/harness/findings.hpp"
#include "autokernel/harness/rejection.hpp"

namespace autokernel {
namespace {

/// NaN in every float format, so that reading the slack before a tensor spoils the result.
constexpr unsigned char kPoison = 0xFF;
constexpr unsigned char kStale = 0x3C;
constexpr long long kCounterBytes = ak::kCounters * sizeof(unsigned);
constexpr long long kTensorAlignment = 128;
constexpr long long kScratchAlignment = 256;
/// Long enough for the host to queue a graph behind it.
constexpr Seconds kShortestPause{300e-6};

ak::Element element_of(const TensorInfo& tensor) {
  return tensor.type == "f32" ? ak::Element::f32 : ak::Element::bf16;
}

long long allocated_scratch_bytes(long long planned_bytes) {
  return round_up(std::max(planned_bytes, 1LL), kScratchAlignment);
}

std::unique_ptr<Buffer> allocate_poisoned(Device& device, const ak::Extent& extent) {
  std::unique_ptr<Buffer> buffer = device.allocate(extent);
  for (long long piece = 0; piece < extent.pieces; ++piece) {
    device.set_bytes(buffer->address + piece * extent.piece_stride_bytes - buffer->slack_bytes,
                     kPoison, buffer->slack_bytes + extent.bytes);
  }
  return buffer;
}

}  // namespace

Workload::Workload(const TargetKernels& target, Case size, int copies, long long scratch_bytes)
    : target_(target),
      device_(target.device()),
      size_(std::move(size)),
      scratch_bytes_(scratch_bytes),
      scratch_(allocate_poisoned(device_, {allocated_scratch_bytes(scratch_bytes)})),
      counters_(allocate_poisoned(device_, {kCounterBytes})),
      findings_(device_.allocate({round_up(sizeof(ak::Findings), kScratchAlignment)})) {
  for (std::size_t i = 0; i < target.target().tensors.size(); ++i) {
    const ak::Extent extent = size_.described.description.tensors[i];
    const long long stride = round_up(extent.bytes, kTensorAlignment);
    tensors_.push_back(
        {extent, stride,
         allocate_poisoned(device_, {stride * copies, extent.pieces, extent.piece_stride_bytes})});
  }
  device_.set_bytes(counters_->address, 0, kCounterBytes);
}

int Workload::possible_copies(const Case& size, int wanted) {
  const auto& tensors = size.described.description.tensors;
  const auto is_in_pieces = [](const ak::Extent& extent) { return extent.pieces > 1; };
  return std::any_of(std::begin(tensors), std::end(tensors), is_in_pieces) ? 1 : wanted;
}

ak::Address Workload::kernel_address(std::size_t tensor, int copy) const {
  const Buffer& buffer = *tensors_[tensor].buffer;
  return (target_.target().tensors[tensor].is_output ? buffer.address : buffer.read_only_address) +
         copy * tensors_[tensor].copy_stride_bytes;
}

std::vector<KernelLaunch> Workload::launches_of(const LoadedKernel& kernel, const ak::Plan& plan,
                                                int count) const {
  std::vector<KernelLaunch> launches;
  for (int copy = 0; copy < count; ++copy) {
    ak::TensorMaps maps{};
    for (int i = 0; i < plan.tensor_map_count; ++i) {
      const ak::TensorMapConfig& map = plan.tensor_maps[i];
      maps.map[i] = device_.encode(map, map.tensor == ak::kScratchTensor
                                            ? scratch_->address
                                            : kernel_address(static_cast<int>(map.tensor), copy));
    }
    std::string pointers;
    for (std::size_t i = 0; i < tensors_.size(); ++i) pointers += bytes_of(kernel_address(i, copy));
    for (int i = 0; i < plan.launch_count; ++i) {
      const ak::LaunchConfig& config = plan.launches[i].config;
      // The members of ak::Call, in order.
      launches.push_back({kernel.module(), launch_name(plan.launches[i]), config,
                          bytes_of(scratch_->address) + bytes_of(counters_->address) +
                              bytes_of(config.args) + pointers + size_.problem_bytes(),
                          maps});
    }
  }
  return launches;
}

Workload::Calls Workload::record(const LoadedKernel& kernel, const ak::Plan& plan,
                                 int count) const {
  return {count, device_.record(launches_of(kernel, plan, count))};
}

void Workload::call_for_profiler(const LoadedKernel& kernel, const ak::Plan& plan) const {
  prepare(1, {});
  device_.set_profiling(true);
  for (const KernelLaunch& launch : launches_of(kernel, plan, 1)) device_.launch(launch);
  device_.set_profiling(false);
}

TrialResult Workload::run(const Calls& calls, const Trial& trial) const {
  prepare(calls.count, trial);
  const unsigned checksum = input_checksum(calls.count, trial);
  target_.cool_down(std::max(trial.pause, kShortestPause));
  // Only to have them read.
  for (const std::size_t input : trial.cached_inputs) {
    add_checksum(input, kernel_address(input, 0), calls.count, trial);
  }
  const std::optional<double> total_us = calls.sequence->run();
  if (input_checksum(calls.count, trial) != checksum) {
    throw Rejection(Outcome::violation, "The kernel changed its inputs, which are read-only.");
  }
  TrialResult result{.worst_error = judge_findings(examine(calls.count, trial), target_.target())};
  if (total_us) result.call_us = *total_us / calls.count;
  return result;
}

ak::TrialRequest Workload::request_for(const Trial& trial) const {
  ak::TrialRequest request{.size = size_.fields,
                           .problem = size_.described.problem,
                           .seed = trial.seed,
                           .seed_step = trial.same_inputs ? 0U : 1U,
                           .round = trial.round,
                           .thorough = trial.thorough,
                           .findings = findings_->address};
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    request.tensors[i] = tensors_[i].buffer->address;
    request.copy_stride_bytes[i] = tensors_[i].copy_stride_bytes;
  }
  return request;
}

void Workload::prepare(int count, const Trial& trial) const {
  target_.spread("fill_trial", request_for(trial), count);
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (!target_.target().tensors[i].is_output) continue;
    device_.set_bytes(tensors_[i].buffer->address, trial.stale_outputs ? kStale : kPoison,
                      count * tensors_[i].copy_stride_bytes);
  }
  // Scrambled from another seed than the inputs, since the kernel can read it.
  target_.spread("scramble", ak::SpanRequest{.begin = scratch_->address,
                                             .bytes = scratch_bytes_,
                                             .value = derive_seed(trial.seed, "scratch")});
}

void Workload::add_checksum(std::size_t tensor, ak::Address begin, int count,
                            const Trial& trial) const {
  const ak::Extent& extent = tensors_[tensor].extent;
  target_.spread("add_checksum",
                 ak::SpanRequest{.begin = begin,
                                 .bytes = count * tensors_[tensor].copy_stride_bytes,
                                 .copy_stride_bytes = extent.piece_stride_bytes,
                                 .value = derive_seed(trial.seed, "checksum"),
                                 .result = findings_->address},
                 static_cast<int>(extent.pieces));
}

// The harness fills the inputs through a second, writable mapping, whose address can be guessed.
unsigned Workload::input_checksum(int count, const Trial& trial) const {
  device_.set_bytes(findings_->address, 0, sizeof(unsigned));
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (target_.target().tensors[i].is_output) continue;
    add_checksum(i, tensors_[i].buffer->address, count, trial);
  }
  return read_value<unsigned>(device_, findings_->address);
}

void Workload::count_changed(ak::Address begin, long long bytes, unsigned char expected,
                             std::size_t finding) const {
  target_.spread("count_changed", ak::SpanRequest{.begin = begin,
                                                  .bytes = bytes,
                                                  .value = expected,
                                                  .result = findings_->address + finding});
}

// The reference is computed only now, so there was nothing for the kernel to find or spoil.
ak::Findings Workload::examine(int count, const Trial& trial) const {
  const auto check_slack = [this](const Buffer& buffer) {
    count_changed(buffer.address - buffer.slack_bytes, buffer.slack_bytes, kPoison,
                  offsetof(ak::Findings, overwritten));
  };
  device_.set_bytes(findings_->address, 0, sizeof(ak::Findings));
  // Equal inputs give equal rows to look at, and the comparison of the copies covers the rest.
  target_.spread("compare_trial", request_for(trial), trial.same_inputs ? 1 : count);
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const TensorInfo& info = target_.target().tensors[i];
    if (!info.is_output) continue;
    ak::SpanRequest span{.begin = tensors_[i].buffer->address,
                         .bytes = tensors_[i].extent.bytes,
                         .copy_stride_bytes = tensors_[i].copy_stride_bytes,
                         .element = element_of(info),
                         .result = findings_->address};
    target_.spread("count_not_finite", span, count);
    if (trial.same_inputs && count > 1) {
      span.result += offsetof(ak::Findings, unrepeatable);
      target_.spread("count_unrepeatable", span, count - 1);
    }
    check_slack(*tensors_[i].buffer);
  }
  check_slack(*scratch_);
  count_changed(scratch_->address + scratch_bytes_,
                allocated_scratch_bytes(scratch_bytes_) - scratch_bytes_, kPoison,
                offsetof(ak::Findings, overwritten));
  check_slack(*counters_);
  count_changed(counters_->address, kCounterBytes, 0, offsetof(ak::Findings, dirty_counters));
  return read_value<ak::Findings>(device_, findings_->address);
}

}  // namespace autokernel
