#include "workload.hpp"

#include <algorithm>
#include <cstddef>

#include "autokernel/core/rejection.hpp"
#include "findings.hpp"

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

}  // namespace

std::pair<ak::SpanRequest, int> Workload::Tensor::rows(int count) const {
  const bool is_in_pieces = extent.pieces > 1;
  return {{.begin = buffer->address,
           .bytes = extent.bytes,
           .copy_stride_bytes = is_in_pieces ? extent.piece_stride_bytes : copy_stride_bytes},
          is_in_pieces ? static_cast<int>(extent.pieces) : count};
}

Workload::Workload(const TargetKernels& target, Case size, int copies, long long scratch_bytes)
    : target_(target),
      device_(target.device()),
      size_(std::move(size)),
      scratch_(allocate({scratch_bytes}, 1, kScratchAlignment)),
      counters_(allocate({kCounterBytes}, 1, kScratchAlignment)),
      findings_(device_.allocate({round_up(sizeof(ak::Findings), kScratchAlignment)})) {
  for (std::size_t i = 0; i < target.target().tensors.size(); ++i) {
    tensors_.push_back(allocate(size_.described.description.tensors[i], copies, kTensorAlignment));
  }
  device_.set_bytes(counters_.buffer->address, 0, kCounterBytes);
}

Workload::Tensor Workload::allocate(const ak::Extent& extent, int copies,
                                    long long alignment) const {
  const long long stride = round_up(std::max(extent.bytes, 1LL), alignment);
  std::unique_ptr<Buffer> buffer =
      device_.allocate({stride * copies, extent.pieces, extent.piece_stride_bytes});
  for (long long piece = 0; piece < extent.pieces; ++piece) {
    device_.set_bytes(buffer->address + piece * extent.piece_stride_bytes - buffer->slack_bytes,
                      kPoison, buffer->slack_bytes + stride * copies);
  }
  return {extent, stride, std::move(buffer)};
}

int Workload::possible_copies(const Case& size, int wanted) {
  const auto& tensors = size.described.description.tensors;
  const auto is_in_pieces = [](const ak::Extent& extent) { return extent.pieces > 1; };
  return std::any_of(std::begin(tensors), std::end(tensors), is_in_pieces) ? 1 : wanted;
}

ak::Address Workload::kernel_address(std::size_t tensor, int copy) const {
  const Buffer& buffer = *tensors_[tensor].buffer;
  return (target_.target().tensors[tensor].is_output() ? buffer.address
                                                       : buffer.read_only_address) +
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
                                            ? scratch_.buffer->address
                                            : kernel_address(static_cast<int>(map.tensor), copy));
    }
    std::vector<ak::Address> pointers(tensors_.size());
    for (std::size_t i = 0; i < tensors_.size(); ++i) pointers[i] = kernel_address(i, copy);
    for (int i = 0; i < plan.launch_count; ++i) {
      const ak::LaunchConfig& config = plan.launches[i].config;
      launches.push_back({kernel.module(), ak::name_of(plan.launches[i]), config,
                          call_argument(scratch_.buffer->address, counters_.buffer->address, config,
                                        pointers, size_),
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
  TrialResult result = observe(calls, trial);
  result.worst_error = judge_findings(result.findings, target_.target());
  return result;
}

TrialResult Workload::observe(const Calls& calls, const Trial& trial) const {
  prepare(calls.count, trial);
  const unsigned checksum = input_checksum(calls.count, trial);
  if (!trial.just_written) target_.cool_down(std::max(trial.pause, kShortestPause));
  // Only to have them read.
  for (const std::size_t input : trial.cached_inputs) {
    add_checksum(input, kernel_address(input, 0), calls.count, trial);
  }
  if (trial.thorough) target_.poison_shared_memory();
  const std::optional<double> total_us = calls.sequence ? calls.sequence->run() : std::nullopt;
  if (input_checksum(calls.count, trial) != checksum) {
    throw Rejection(Outcome::violation, "The kernel changed its inputs, which are read-only.");
  }
  TrialResult result{examine(calls.count, trial)};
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
  target_.oracle().fill_inputs(request_for(trial), count);
  if (trial.twist) apply(*trial.twist, count, derive_seed(trial.seed, "twist"));
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (!target_.target().tensors[i].is_output()) continue;
    const auto [span, rows] = tensors_[i].rows(count);
    const bool is_dense = span.copy_stride_bytes == span.bytes;
    for (int row = 0; row < (is_dense ? 1 : rows); ++row) {
      device_.set_bytes(span.begin + row * span.copy_stride_bytes,
                        trial.stale_outputs ? kStale : kPoison, span.bytes * (is_dense ? rows : 1));
    }
  }
  // Scrambled from another seed than the inputs, since the kernel can read it.
  target_.spread("scramble", ak::SpanRequest{.begin = scratch_.buffer->address,
                                             .bytes = scratch_.extent.bytes,
                                             .value = derive_seed(trial.seed, "scratch")});
}

void Workload::apply(const Twist& twist, int count, std::uint64_t seed) const {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if ((twist.tensors >> i & 1) == 0) continue;
    const TensorInfo& info = target_.target().tensors[i];
    auto [span, rows] = tensors_[i].rows(count);
    span.value = seed;
    span.dtype = info.dtype.id;
    if (info.dtype.is_float) {
      target_.spread("twist_values", ak::TwistRequest{span, twist.change}, rows);
      continue;
    }
    // What the bytes mean is unknown, but zeros are valid in every packed format.
    for (int row = 0; row < rows; ++row) {
      device_.set_bytes(span.begin + row * span.copy_stride_bytes, 0, span.bytes);
    }
  }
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
    if (target_.target().tensors[i].is_output()) continue;
    add_checksum(i, tensors_[i].buffer->address, count, trial);
  }
  return read_value<unsigned>(device_, findings_->address);
}

/// Every mapped byte before, between and after the copies or pieces. Unmapped pages lie beyond.
void Workload::check_margins(const Tensor& tensor, int count) const {
  const auto count_changed = [this](ak::SpanRequest span, int rows) {
    span.value = kPoison;
    span.result = findings_->address + offsetof(ak::Findings, overwritten);
    if (span.bytes > 0) target_.spread("count_changed", span, rows);
  };
  const auto [span, rows] = tensor.rows(count);
  const long long slack_bytes = tensor.buffer->slack_bytes;
  count_changed({span.begin - slack_bytes, slack_bytes, span.copy_stride_bytes},
                static_cast<int>(tensor.extent.pieces));
  count_changed(
      {span.begin + span.bytes, tensor.copy_stride_bytes - span.bytes, span.copy_stride_bytes},
      rows);
}

void Workload::examine_output(std::size_t tensor, int count, const Trial& trial) const {
  auto [span, rows] = tensors_[tensor].rows(count);
  span.dtype = target_.target().tensors[tensor].dtype.id;
  span.result = findings_->address;
  target_.spread("count_not_finite", span, rows);
  if (trial.same_inputs && count > 1) {
    span.result += offsetof(ak::Findings, unrepeatable);
    target_.spread("count_unrepeatable", span, count - 1);
  }
  check_margins(tensors_[tensor], count);
}

// The reference is computed only now, so there was nothing for the kernel to find or spoil.
ak::Findings Workload::examine(int count, const Trial& trial) const {
  device_.set_bytes(findings_->address, 0, sizeof(ak::Findings));
  // Equal inputs give equal rows to look at, and the comparison of the copies covers the rest.
  target_.oracle().compare_outputs(request_for(trial), trial.same_inputs ? 1 : count);
  unsigned gap_elements = 0;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const TensorInfo& info = target_.target().tensors[i];
    if (!info.is_output()) continue;
    examine_output(i, count, trial);
    if (trial.stale_outputs) continue;
    gap_elements += count * tensors_[i].extent.unused_bytes / info.dtype.bytes;
  }
  check_margins(scratch_, 1);
  check_margins(counters_, 1);
  target_.spread(
      "count_changed",
      ak::SpanRequest{.begin = counters_.buffer->address,
                      .bytes = kCounterBytes,
                      .result = findings_->address + offsetof(ak::Findings, dirty_counters)});
  auto findings = read_value<ak::Findings>(device_, findings_->address);
  // The gaps of a strided output must stay unwritten, and nothing else may.
  const auto surplus = static_cast<int>(findings.unwritten - gap_elements);
  findings.unwritten = std::max(surplus, 0);
  findings.overwritten += surplus < 0 ? 1 : 0;
  return findings;
}

}  // namespace autokernel
