#include "workload.hpp"

#include <algorithm>
#include <cstddef>

#include "autokernel/core/rejection.hpp"
#include "findings.hpp"

namespace autokernel {
namespace {

constexpr long long kCounterBytes = ak::kCounters * sizeof(unsigned);
constexpr long long kTensorAlignment = 128;
constexpr long long kScratchAlignment = 256;
/// Long enough for the host to queue a graph behind it.
constexpr Seconds kShortestPause{300e-6};

/// The findings, and then a count for each tensor of the elements that have changed in place.
constexpr long long kChangedOffset = round_up(sizeof(ak::Findings), kScratchAlignment);
constexpr long long kFindingsBytes = kChangedOffset + ak::kMaxTensors * sizeof(long long);

/// Every value of it may be right, so no poison can mark it as unwritten.
bool is_integer_output(const TensorInfo& tensor) {
  return tensor.is_output() && !tensor.dtype.is_float && tensor.dtype.id != ak::Dtype::boolean;
}

/// Two right results are close, so it is enough to compare one with the reference and with the
/// other.
bool is_finely_rounded_output(const TensorInfo& tensor) {
  return tensor.is_output() && tensor.dtype.is_float && tensor.dtype.bytes > 1;
}

}  // namespace

std::pair<ak::SpanRequest, int> Workload::Tensor::rows(int count) const {
  const bool is_in_pieces = extent.pieces > 1;
  return {{.begin = buffer->address,
           .bytes = extent.bytes,
           .copy_stride_bytes = is_in_pieces ? extent.piece_stride_bytes : copy_stride_bytes},
          is_in_pieces ? static_cast<int>(extent.pieces) : count};
}

std::vector<std::pair<long long, long long>> Workload::Tensor::runs(int count) const {
  const auto [span, row_count] = rows(count);
  if (span.copy_stride_bytes == span.bytes) return {{0, span.bytes * row_count}};
  std::vector<std::pair<long long, long long>> result;
  result.reserve(row_count);
  for (int row = 0; row < row_count; ++row)
    result.emplace_back(row * span.copy_stride_bytes, span.bytes);
  return result;
}

Workload::Workload(const TargetKernels& target, Case size, int copies, long long scratch_bytes)
    : target_(target),
      device_(target.device()),
      size_(std::move(size)),
      scratch_(allocate({scratch_bytes}, 1, kScratchAlignment)),
      counters_(allocate({kCounterBytes}, 1, kScratchAlignment)),
      findings_(device_.allocate({kFindingsBytes})) {
  for (std::size_t i = 0; i < target.target().tensors.size(); ++i) {
    const ak::Extent& extent = size_.described.description.tensors[i];
    tensors_.push_back(allocate(extent, copies, kTensorAlignment));
    if (!has_shadow(target.target().tensors[i])) continue;
    tensors_.back().shadow = allocate(extent, copies, kTensorAlignment).buffer;
  }
  device_.set_bytes(counters_.buffer->address, 0, kCounterBytes);
}

Workload::Tensor Workload::allocate(const ak::Extent& extent, int copies,
                                    long long alignment) const {
  const long long stride = round_up(std::max(extent.bytes, 1LL), alignment);
  std::unique_ptr<Buffer> buffer =
      device_.allocate({stride * copies, extent.pieces, extent.piece_stride_bytes});
  // So that reading the slack before a tensor spoils the result.
  for (long long piece = 0; piece < extent.pieces; ++piece) {
    device_.set_bytes(buffer->address + piece * extent.piece_stride_bytes - buffer->slack_bytes,
                      ak::kPoisonByte, buffer->slack_bytes + stride * copies);
  }
  return {extent, stride, std::move(buffer)};
}

int Workload::possible_copies(const Case& size, int wanted) {
  const auto& tensors = size.described.description.tensors;
  const auto is_in_pieces = [](const ak::Extent& extent) { return extent.pieces > 1; };
  return std::any_of(std::begin(tensors), std::end(tensors), is_in_pieces) ? 1 : wanted;
}

int Workload::fitting_copies(const Target& target, const Case& size, int wanted,
                             double room_bytes) {
  double bytes = 0;
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    bytes += (has_shadow(target.tensors[i]) ? 2 : 1) *
             static_cast<double>(size.described.description.tensors[i].bytes);
  }
  return possible_copies(size, static_cast<int>(std::clamp<double>(room_bytes / bytes, 1, wanted)));
}

bool Workload::has_shadow(const TensorInfo& tensor) {
  return tensor.role == Role::in_place || is_integer_output(tensor);
}

ak::Address Workload::kernel_address(std::size_t tensor, int copy) const {
  const Buffer& buffer = *tensors_[tensor].buffer;
  return (target_.target().tensors[tensor].is_written() ? buffer.address
                                                        : buffer.read_only_address) +
         copy * tensors_[tensor].copy_stride_bytes;
}

ak::Address Workload::address_before(std::size_t tensor) const {
  const bool is_in_place = target_.target().tensors[tensor].role == Role::in_place;
  return (is_in_place ? tensors_[tensor].shadow : tensors_[tensor].buffer)->address;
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
                                        pointers, size_, target_.target()),
                          maps});
    }
  }
  return launches;
}

Workload::Calls Workload::record(const LoadedKernel& kernel, const ak::Plan& plan,
                                 int count) const {
  return {count, device_.record(launches_of(kernel, plan, count))};
}

Workload::Calls Workload::record_late(const LoadedKernel& kernel, const ak::Plan& plan) const {
  std::vector<ak::LateSpan> spans;
  const auto add = [&spans](const Tensor& tensor) {
    spans.push_back({.live = tensor.buffer->address, .bytes = tensor.copy_stride_bytes});
  };
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (target_.target().tensors[i].role != Role::weight) add(tensors_[i]);
  }
  add(scratch_);
  add(counters_);
  auto late = std::make_unique<LateDelivery>(target_, std::move(spans));
  std::vector<KernelLaunch> launches = launches_of(kernel, plan, 1);
  launches.insert(launches.begin(), late->launch());
  return {1, device_.record(launches), std::move(late)};
}

void Workload::copy(const Tensor& tensor, const Buffer& to, const Buffer& from, int count) const {
  for (const auto& [offset, bytes] : tensor.runs(count)) {
    device_.copy(to.address + offset, from.address + offset, bytes);
  }
}

void Workload::restore(int count) const {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (target_.target().tensors[i].role != Role::in_place) continue;
    copy(tensors_[i], *tensors_[i].buffer, *tensors_[i].shadow, count);
  }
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
  if (trial.decoys == Decoys::poison) calls.late->use_poison_as_decoys();
  if (trial.decoys == Decoys::other_inputs) {
    prepare(calls.count, {.seed = derive_seed(trial.seed, "decoys"), .stale_outputs = true});
    calls.late->keep_as_decoys();
  }
  prepare(calls.count, trial);
  const unsigned checksum = input_checksum(calls.count, trial);
  if (needs_call_on_stale_outputs(calls, trial)) call_on_stale_outputs(calls, trial);
  if (calls.late) calls.late->withhold();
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
  TrialResult result{examine(calls, trial)};
  if (calls.late) result.findings.written_early = calls.late->was_written_early() ? 1 : 0;
  if (total_us) result.call_us = *total_us / calls.count;
  return result;
}

bool Workload::needs_call_on_stale_outputs(const Calls& calls, const Trial& trial) const {
  return trial.thorough && !trial.stale_outputs && calls.sequence && !calls.late &&
         std::ranges::any_of(target_.target().tensors, is_integer_output);
}

/// An element that holds what it started with, both after this and after the call that counts, is
/// unwritten.
void Workload::call_on_stale_outputs(const Calls& calls, const Trial& trial) const {
  prepare_results(calls.count, ak::kStaleByte, trial);
  calls.sequence->run();
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (!is_integer_output(target_.target().tensors[i])) continue;
    copy(tensors_[i], *tensors_[i].shadow, *tensors_[i].buffer, calls.count);
  }
  restore(calls.count);
  prepare_results(calls.count, ak::kPoisonByte, trial);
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
    request.before[i] = address_before(i);
    request.copy_stride_bytes[i] = tensors_[i].copy_stride_bytes;
  }
  std::ranges::copy(scalars_of(size_, target_.target()), request.scalars);
  return request;
}

void Workload::prepare(int count, const Trial& trial) const {
  target_.oracle().fill_inputs(request_for(trial), count);
  if (trial.twist) apply(*trial.twist, count, derive_seed(trial.seed, "twist"));
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (target_.target().tensors[i].role != Role::in_place) continue;
    if (trial.stale_outputs) {
      auto [span, rows] = tensors_[i].rows(count);
      span.dtype = target_.target().tensors[i].dtype.id;
      target_.spread("make_nans_stale", span, rows);
    }
    copy(tensors_[i], *tensors_[i].shadow, *tensors_[i].buffer, count);
  }
  prepare_results(count, trial.stale_outputs ? ak::kStaleByte : ak::kPoisonByte, trial);
}

void Workload::prepare_results(int count, unsigned char fill, const Trial& trial) const {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (!target_.target().tensors[i].is_output()) continue;
    for (const auto& [offset, bytes] : tensors_[i].runs(count)) {
      device_.set_bytes(tensors_[i].buffer->address + offset, fill, bytes);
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
    if (target_.target().tensors[i].is_read()) add_checksum(i, address_before(i), count, trial);
  }
  return read_value<unsigned>(device_, findings_->address);
}

/// Every mapped byte before, between and after the copies or pieces. Unmapped pages lie beyond.
void Workload::check_margins(const Tensor& tensor, int count) const {
  const auto count_changed = [this](ak::SpanRequest span, int rows) {
    span.value = ak::kPoisonByte;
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

ak::Address Workload::changed_count(std::size_t tensor) const {
  return findings_->address + kChangedOffset + tensor * sizeof(long long);
}

/// Of a tensor that the calls write. Returns how many of its elements must count as unwritten.
long long Workload::scan(std::size_t tensor, const Calls& calls, const Trial& trial) const {
  const TensorInfo& info = target_.target().tensors[tensor];
  const Tensor& memory = tensors_[tensor];
  check_margins(memory, calls.count);
  if (is_integer_output(info) && !needs_call_on_stale_outputs(calls, trial)) return 0;
  auto [span, rows] = memory.rows(calls.count);
  span.dtype = info.dtype.id;
  span.result = findings_->address;
  // Stale gaps are no truth values.
  if (info.is_output() && info.dtype.id == ak::Dtype::boolean && trial.stale_outputs) return 0;
  target_.spread(info.is_output() ? "scan_output" : "scan_updated",
                 ak::ScanRequest{span, memory.shadow ? memory.shadow->address : 0,
                                 info.may_be_infinite, changed_count(tensor)},
                 rows);
  if (trial.same_inputs && calls.count > 1 && is_finely_rounded_output(info)) {
    span.result += offsetof(ak::Findings, unrepeatable);
    target_.spread("count_unrepeatable", span, calls.count - 1);
  }
  if (!info.is_output() || trial.stale_outputs) return 0;
  return calls.count * memory.extent.unused_bytes / info.dtype.bytes;
}

bool Workload::is_disturbed(std::size_t tensor, int count) const {
  const TensorInfo& info = target_.target().tensors[tensor];
  const ak::Extent& extent = tensors_[tensor].extent;
  return info.role == Role::in_place && extent.unused_bytes > 0 &&
         read_value<long long>(device_, changed_count(tensor)) * info.dtype.bytes >
             count * (extent.bytes * extent.pieces - extent.unused_bytes);
}

// The reference is computed only now, so there was nothing for the kernel to find or spoil.
ak::Findings Workload::examine(const Calls& calls, const Trial& trial) const {
  const std::vector<TensorInfo>& infos = target_.target().tensors;
  device_.set_bytes(findings_->address, 0, kFindingsBytes);
  // Equal inputs give equal rows to look at, and the comparison of the copies covers the rest.
  const bool is_one_enough = trial.same_inputs && std::ranges::all_of(infos, [](const auto& info) {
                               return !info.is_written() || is_finely_rounded_output(info);
                             });
  if (trial.every_call) {
    target_.oracle().compare_every_copy(request_for(trial), calls.count);
  } else {
    target_.oracle().compare_outputs(request_for(trial), is_one_enough ? 1 : calls.count);
  }
  unsigned gap_elements = 0;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (infos[i].is_written()) gap_elements += scan(i, calls, trial);
  }
  check_margins(scratch_, 1);
  check_margins(counters_, 1);
  target_.spread(
      "count_changed",
      ak::SpanRequest{.begin = counters_.buffer->address,
                      .bytes = kCounterBytes,
                      .result = findings_->address + offsetof(ak::Findings, dirty_counters)});
  auto findings = read_value<ak::Findings>(device_, findings_->address);
  // PyTorch's own results may be infinite or NaN, so those are for it to judge.
  if (target_.target().is_python()) findings.not_finite = 0;
  // The gaps of a strided output must stay unwritten, and nothing else may.
  const auto surplus = static_cast<int>(findings.unwritten - gap_elements);
  findings.unwritten = std::max(surplus, 0);
  findings.overwritten += surplus < 0 ? 1 : 0;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    findings.disturbed += is_disturbed(i, calls.count) ? 1 : 0;
  }
  return findings;
}

}  // namespace autokernel
