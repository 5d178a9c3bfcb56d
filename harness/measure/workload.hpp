#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "autokernel/measure/loaded_kernel.hpp"
#include "late_delivery.hpp"

namespace autokernel {

/// A change to some of the inputs that the target has filled in.
struct Twist {
  std::uint64_t tensors = 0;  ///< One bit for each.
  ak::ValueChange change;
};

/// What a call finds if it reads more than weights before it has waited for the call before it.
enum class Decoys { none, poison, other_inputs };

/// What one run of a kernel is given and how closely its result is looked at.
struct Trial {
  std::uint64_t seed = 0;
  int round = ak::kPlainRound;
  bool thorough = false;
  bool same_inputs = false;  ///< Every call gets equal inputs, and must give equal outputs.
  bool every_call = false;   ///< All are compared, even by a reference that is slow.
  /// Outputs and unused in-place elements start as finite values instead of NaN, so a kernel cannot
  /// count on either.
  bool stale_outputs = false;
  /// These inputs start in the L2 cache. Everything else starts outside it.
  std::vector<std::size_t> cached_inputs;
  Seconds pause{0};           ///< Idle time before the first call.
  bool just_written = false;  ///< The L2 is left as filling the inputs left it, with no pause.
  std::optional<Twist> twist;
  Decoys decoys = Decoys::none;  ///< Others need calls from `record_late`.
};

struct TrialResult {
  ak::Findings findings{};
  std::optional<double> call_us;  ///< Unset if the clock cannot be trusted.
  double worst_error = 0;         ///< Set by `run`.
};

/// Guarded tensors for a case, in as many copies as calls will follow each other. Checks and
/// timing both run through here, so a kernel cannot tell them apart and no call goes unverified.
class Workload {
 public:
  /// Calls of one kernel, each on a copy of its own.
  struct Calls {
    int count = 0;
    std::unique_ptr<Sequence> sequence;  ///< Null to see what the target makes of no call.
    std::unique_ptr<LateDelivery> late;
  };

  Workload(const TargetKernels& target, Case size, int copies, long long scratch_bytes);

  /// 1 if the case's tensors are in pieces, else `wanted`.
  static int possible_copies(const Case& size, int wanted);

  /// As `possible_copies`, but no more than fit into `room_bytes`, and at least 1. A call may read
  /// only a small part of its tensors, as of a long cache.
  static int fitting_copies(const Target& target, const Case& size, int wanted, double room_bytes);

  std::vector<KernelLaunch> launches_of(const LoadedKernel& kernel, const ak::Plan& plan,
                                        int count) const;
  /// Whether the tensor takes twice its memory.
  static bool has_shadow(const TensorInfo& tensor);

  Calls record(const LoadedKernel& kernel, const ak::Plan& plan, int count) const;

  /// One call, behind a launch that delivers all but its weights late. No tensor may be in pieces.
  Calls record_late(const LoadedKernel& kernel, const ak::Plan& plan) const;

  /// Undoes what the calls of the last trial have updated in place, so that they can run again.
  void restore(int count) const;

  /// Makes inputs, runs the calls and verifies them. Throws Rejection.
  TrialResult run(const Calls& calls, const Trial& trial) const;

  /// As `run`, but wrong outputs are only reported.
  TrialResult observe(const Calls& calls, const Trial& trial) const;

  /// Makes inputs and runs one call, the only work that a profiler counts.
  void call_for_profiler(const LoadedKernel& kernel, const ak::Plan& plan) const;

  /// As the kernel sees it, so inputs are read-only.
  ak::Address kernel_address(std::size_t tensor, int copy) const;

  /// Where a tensor that is updated in place is kept as the last trial filled it.
  ak::Address address_before(std::size_t tensor) const;

  /// See Tensor::shadow.
  ak::Address shadow_address(std::size_t tensor) const { return tensors_[tensor].shadow->address; }

 private:
  struct Tensor {
    ak::Extent extent;
    long long copy_stride_bytes = 0;
    std::unique_ptr<Buffer> buffer;
    /// Laid out alike. It holds an in-place tensor as it was filled, or an integer output as a call
    /// on stale outputs left it.
    std::unique_ptr<Buffer> shadow;

    /// One row of blocks for each of `count` copies, or for each piece.
    std::pair<ak::SpanRequest, int> rows(int count) const;

    /// Each unbroken run of the first `count` copies, as its offset and bytes.
    std::vector<std::pair<long long, long long>> runs(int count) const;
  };

  Tensor allocate(const ak::Extent& extent, int copies, long long alignment) const;
  ak::TrialRequest request_for(const Trial& trial) const;
  void prepare(int count, const Trial& trial) const;
  void prepare_results(int count, unsigned char fill, const Trial& trial) const;
  void copy(const Tensor& tensor, const Buffer& to, const Buffer& from, int count) const;
  bool needs_call_on_stale_outputs(const Calls& calls, const Trial& trial) const;
  void call_on_stale_outputs(const Calls& calls, const Trial& trial) const;
  void apply(const Twist& twist, int count, std::uint64_t seed) const;
  void add_checksum(std::size_t tensor, ak::Address begin, int count, const Trial& trial) const;
  unsigned input_checksum(int count, const Trial& trial) const;
  ak::Findings examine(const Calls& calls, const Trial& trial) const;
  long long scan(std::size_t tensor, const Calls& calls, const Trial& trial) const;
  bool is_disturbed(std::size_t tensor, int count) const;
  ak::Address changed_count(std::size_t tensor) const;
  void check_margins(const Tensor& tensor, int count) const;

  const TargetKernels& target_;
  Device& device_;
  Case size_;
  std::vector<Tensor> tensors_;
  Tensor scratch_;
  Tensor counters_;
  std::unique_ptr<Buffer> findings_;
};

}  // namespace autokernel
