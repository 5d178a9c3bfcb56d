#include "../workload.hpp"
#include "autokernel/spec/target_shape.hpp"
#include "parts.hpp"

namespace autokernel {
namespace {

constexpr int kOutputParts = 4;

/// Clearly more than a rounding the other way.
float perturbation_of(const DtypeInfo& dtype) {
  if (dtype.id == ak::Dtype::e4m3) return 0.4F;
  return dtype.id == ak::Dtype::e5m2 ? 0.8F : kSelfTestPerturbation;
}

/// What compare_outputs() has been seen to look at, at any size.
struct Coverage {
  std::set<std::pair<std::size_t, int>> parts;  ///< An output, and a quarter of it.
  std::set<std::string> families;
};

/// Stands where a kernel's launches would.
class Substitute : public Sequence {
 public:
  explicit Substitute(std::function<void()> action) : action_(std::move(action)) {}

  std::optional<double> run() override {
    action_();
    return std::nullopt;
  }

 private:
  std::function<void()> action_;
};

/// Runs the kernel at one size, and then offers the target changed copies of its outputs.
class OutputSpoiler {
 public:
  OutputSpoiler(const TargetKernels& target, const LoadedKernel& kernel, const NamedSize& size,
                std::uint64_t seed, StageReport report)
      : target_(target),
        size_(target.public_case(size)),
        plan_(kernel.plan_for(size_)),
        workload_(target, size_, 1, plan_.scratch_bytes),
        call_(workload_.record(kernel, plan_, 1)),
        seed_(seed),
        report_(std::move(report)),
        stale_(run_kernel(derive_seed(seed, "earlier"))),
        right_(run_kernel(seed)) {}

  /// `thorough` is false for the spot check that follows a timed call.
  void require_rejections(bool thorough) const {
    // Without this control, the rejections below would prove nothing.
    if (objection({.seed = seed_, .thorough = thorough}, [] {})) {
      blame_target(
          "a right output fails when the same seed comes again. Make fill_inputs() depend on "
          "trial.seed and trial.round alone.");
    }
    for (const auto& [tensor, buffer] : right_) {
      const TensorInfo& info = target_.target().tensors[tensor];
      const char* when = thorough ? "" : " while trial.thorough is false";
      if (accepts(tensor, {.how = ak::Spoiling::zero}, thorough)) {
        blame_target(
            "tolerance too loose: an output `{0}` of zeros passes{1}. compare_outputs() must "
            "report the error of {0} as a fraction of the right value.",
            info.name, when);
      }
      if (accepts(tensor, {.source = stale_.at(tensor)->address}, thorough)) {
        blame_target(
            "tolerance too loose: a stale output `{}`, computed from another seed's inputs, "
            "passes{}. fill_inputs() must draw its values from trial.seed, and compare_outputs() "
            "must look at every one.",
            info.name, when);
      }
      if (accepts(tensor, {.how = ak::Spoiling::perturb}, thorough)) {
        blame_target(
            "tolerance too loose: an output `{}` that is {} everywhere passes{}. "
            "Lower the ordinary family's tolerance in target.json, or tighten the error that "
            "compare_outputs() reports.",
            info.name,
            info.dtype.is_float
                ? fmt::format("{:.0f}% too large", 100 * perturbation_of(info.dtype))
                : "wrong",
            when);
      }
      if (info.role == Role::in_place) require_update(tensor, thorough, when);
    }
  }

  void cover_parts(Coverage& coverage) const {
    for (const auto& output : right_) {
      for (int part = 0; part < kOutputParts; ++part) {
        const Spoil absurd{.how = ak::Spoiling::absurd, .which = ak::Spoiled::all, .part = part};
        if (objection({.seed = seed_, .thorough = true}, [&] { put(output.first, absurd); })) {
          coverage.parts.emplace(output.first, part);
        }
      }
    }
  }

  /// With every output absurd, the verdict names each family that a round reports.
  void cover_families(Coverage& coverage) const {
    for (int round = ak::kPlainRound; round < size_.described.description.hard_rounds; ++round) {
      const auto rejection = objection({.seed = seed_, .round = round, .thorough = true}, [&] {
        // Which part of a tensor a call may update can differ from round to round.
        workload_.restore(1);
        for (const auto& [tensor, right] : right_) {
          if (is_updated_in_part(tensor)) continue;
          put(tensor, {.how = ak::Spoiling::absurd, .which = ak::Spoiled::all});
        }
      });
      if (rejection && !rejection->failed_families.empty()) {
        coverage.families.insert(rejection->failed_families.begin(),
                                 rejection->failed_families.end());
        continue;
      }
      blame_target(
          "in round {}, compare_outputs() reports no error under any family of target.json for an "
          "absurd output. Check the family and the error that it reports, and "
          "description.hard_rounds.",
          round);
    }
  }

 private:
  using Outputs = std::map<std::size_t, std::unique_ptr<Buffer>>;

  /// What to offer in place of a right output.
  struct Spoil {
    ak::Spoiling how = ak::Spoiling::none;
    ak::Spoiled which = ak::Spoiled::updated;
    ak::Address source = 0;   ///< Of the values; the right ones if it is 0.
    std::optional<int> part;  ///< Parts overlap where an output has too few elements.
  };

  void require_update(std::size_t tensor, bool thorough, const char* when) const {
    const std::string& name = target_.target().tensors[tensor].name;
    if (accepts(tensor, {.source = workload_.address_before(tensor)}, thorough)) {
      blame_target(
          "tolerance too loose: `{0}` passes{1} if a call leaves it as it was. compare_outputs() "
          "must work it out from trial.before.{0}.",
          name, when);
    }
    // A few elements may stay by chance, in rows that the target need not look at.
    const Spoil elsewhere{.how = ak::Spoiling::absurd, .which = ak::Spoiled::untouched};
    if (accepts(tensor, elsewhere, thorough) && 4 * spoiled_count() > elements_of(tensor)) {
      blame_target(
          "what a call does not update of `{}` may hold anything{}. Set its unused_bytes in "
          "describe(), or compare it with trial.before.",
          name, when);
    }
  }

  /// Each step has its own stage, so that a crash names the function to blame.
  Outputs run_kernel(std::uint64_t seed) const {
    report_("running the target's fill_inputs() at " + size_.label);
    run_instead({.seed = seed, .thorough = true}, [this] {
      target_.device().finish();
      report_("running the starting kernel at " + size_.label);
      call_.sequence->run();
      report_("comparing the starting kernel with the target's compare_outputs() at " +
              size_.label);
    });
    Outputs outputs;
    for (std::size_t i = 0; i < target_.target().tensors.size(); ++i) {
      if (target_.target().tensors[i].is_written())
        outputs[i] = keep(i, workload_.kernel_address(i, 0));
    }
    return outputs;
  }

  /// Of each output with gaps, what shows where they are. See SpoilRequest::gaps.
  Outputs keep_gaps() const {
    Outputs gaps;
    for (const auto& [tensor, right] : right_) {
      const TensorInfo& info = target_.target().tensors[tensor];
      if (!info.is_output() || size_.described.description.tensors[tensor].unused_bytes == 0)
        continue;
      gaps[tensor] = keep(
          tensor, Workload::has_shadow(info) ? workload_.shadow_address(tensor) : right->address);
    }
    return gaps;
  }

  std::unique_ptr<Buffer> keep(std::size_t tensor, ak::Address from) const {
    const long long bytes = size_.described.description.tensors[tensor].bytes;
    std::unique_ptr<Buffer> copy = target_.device().allocate({round_up(bytes, 256)});
    target_.device().copy(copy->address, from, bytes);
    return copy;
  }

  /// Whether the outputs pass with this one spoiled.
  bool accepts(std::size_t tensor, const Spoil& spoil, bool thorough) const {
    if (objection({.seed = seed_, .thorough = thorough}, [&] { put(tensor, spoil); })) return false;
    // A few integers may well be zeros, or those of another seed.
    return target_.target().tensors[tensor].dtype.is_float || spoiled_count() > 0;
  }

  /// Why the right outputs are incorrect after `spoil`; unset if they pass.
  std::optional<Rejection> objection(const Trial& trial, const std::function<void()>& spoil) const {
    report_("spoiling the outputs at " + size_.label);
    try {
      run_instead(trial, [&] {
        for (const auto& [tensor, right] : right_) put(tensor, {});
        spoil();
      });
      return std::nullopt;
    } catch (const Rejection& rejection) {
      if (rejection.outcome() != Outcome::incorrect) throw;
      return rejection;
    }
  }

  bool is_updated_in_part(std::size_t tensor) const {
    return target_.target().tensors[tensor].role == Role::in_place &&
           size_.described.description.tensors[tensor].unused_bytes > 0;
  }

  long long elements_of(std::size_t tensor) const {
    return size_.described.description.tensors[tensor].bytes /
           target_.target().tensors[tensor].dtype.bytes;
  }

  /// How many elements the last `put` made wrong.
  long long spoiled_count() const {
    return read_value<unsigned>(target_.device(), spoiled_count_->address);
  }

  void run_instead(const Trial& trial, std::function<void()> action) const {
    workload_.run({1, std::make_unique<Substitute>(std::move(action))}, trial);
  }

  void put(std::size_t tensor, const Spoil& spoil) const {
    const TensorInfo& info = target_.target().tensors[tensor];
    const ak::Address right = right_.at(tensor)->address;
    const long long elements = elements_of(tensor);
    const int last_part = spoil.part.value_or(kOutputParts - 1);
    target_.device().set_bytes(spoiled_count_->address, 0, sizeof(unsigned));
    target_.spread(
        "autokernel_spoil",
        ak::SpoilRequest{.span = {.begin = spoil.source != 0 ? spoil.source : right,
                                  .bytes = elements * info.dtype.bytes,
                                  .dtype = info.dtype.id,
                                  .result = spoiled_count_->address},
                         .right = right,
                         .before = info.is_output() ? 0 : workload_.address_before(tensor),
                         .to = workload_.kernel_address(tensor, 0),
                         .gaps = gaps_.contains(tensor) ? gaps_.at(tensor)->address : 0,
                         .how = spoil.how,
                         .which = spoil.which,
                         .factor = 1 + perturbation_of(info.dtype),
                         .first = elements * spoil.part.value_or(0) / kOutputParts,
                         .end = round_up(elements * (last_part + 1), kOutputParts) / kOutputParts});
    target_.device().finish();
  }

  const TargetKernels& target_;
  Case size_;
  ak::Plan plan_;
  Workload workload_;
  Workload::Calls call_;
  std::uint64_t seed_;
  StageReport report_;
  std::unique_ptr<Buffer> spoiled_count_ = target_.device().allocate({256});
  Outputs stale_;
  Outputs right_;
  Outputs gaps_ = keep_gaps();
};

void require_full_coverage(const Target& target, const Coverage& coverage) {
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    for (int part = 0; part < kOutputParts; ++part) {
      if (!target.tensors[i].is_written() || coverage.parts.contains({i, part})) continue;
      blame_target(
          "tolerance too loose: quarter {} of the output `{}` may hold anything. compare_outputs() "
          "must look at all of it.",
          part + 1, target.tensors[i].name);
    }
  }
  for (const InputFamily& family : target.families) {
    if (coverage.families.contains(family.id)) continue;
    blame_target(
        "no row is ever reported as the family `{}`. Give it a turn in fill_inputs() and "
        "compare_outputs(), with enough description.hard_rounds.",
        family.id);
  }
}

}  // namespace

void self_test(const TargetKernels& kernels, const LoadedKernel& kernel, std::uint64_t seed,
               const StageReport& report) {
  check_descriptions(kernels, seed, report);
  Coverage coverage;
  for (const NamedSize& size : kernels.target().sizes(kernels.device().machine().is_cpu).scored) {
    report("planning the starting kernel at " + size.name);
    const OutputSpoiler spoiler(kernels, kernel, size, derive_seed(seed, size.name), report);
    for (const bool thorough : {true, false}) spoiler.require_rejections(thorough);
    spoiler.cover_parts(coverage);
    spoiler.cover_families(coverage);
  }
  report("going over what compare_outputs() looked at");
  require_full_coverage(kernels.target(), coverage);
}

}  // namespace autokernel
