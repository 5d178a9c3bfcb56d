#include <bit>

#include "../workload.hpp"
#include "autokernel/spec/target_shape.hpp"
#include "parts.hpp"

namespace autokernel {
namespace {

/// In every byte, it makes a finite value near 1e38 in each float format.
constexpr unsigned char kAbsurdByte = 0x7E;
constexpr int kOutputParts = 4;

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
    if (!accepts(right_.begin()->first, right_, 1, thorough)) {
      blame_target(
          "a right output fails when the same seed comes again. Make fill_inputs() depend on "
          "trial.seed and trial.round alone.");
    }
    for (const auto& [tensor, buffer] : right_) {
      const std::string& name = target_.target().tensors[tensor].name;
      const char* when = thorough ? "" : " while trial.thorough is false";
      if (accepts(tensor, right_, 0, thorough)) {
        blame_target(
            "tolerance too loose: an output `{0}` of zeros passes{1}. compare_outputs() must "
            "report the error of {0} as a fraction of the right value.",
            name, when);
      }
      if (accepts(tensor, stale_, 1, thorough)) {
        blame_target(
            "tolerance too loose: a stale output `{}`, computed from another seed's inputs, "
            "passes{}. fill_inputs() must draw its values from trial.seed, and compare_outputs() "
            "must look "
            "at every one.",
            name, when);
      }
      if (accepts(tensor, right_, 1 + kSelfTestPerturbation, thorough)) {
        blame_target(
            "tolerance too loose: an output `{}` that is {:.0f}% too large everywhere passes{}. "
            "Lower the ordinary family's tolerance in target.json, or tighten the error that "
            "compare_outputs() reports.",
            name, 100 * kSelfTestPerturbation, when);
      }
    }
  }

  void cover_parts(Coverage& coverage) const {
    for (const auto& output : right_) {
      for (int part = 0; part < kOutputParts; ++part) {
        if (objection({.seed = seed_, .thorough = true},
                      [&] { make_absurd(output.first, part, part); })) {
          coverage.parts.emplace(output.first, part);
        }
      }
    }
  }

  /// With every output absurd, the verdict names each family that a round reports.
  void cover_families(Coverage& coverage) const {
    for (int round = ak::kPlainRound; round < size_.described.description.hard_rounds; ++round) {
      const auto rejection = objection({.seed = seed_, .round = round, .thorough = true}, [&] {
        for (const auto& output : right_) make_absurd(output.first, 0, kOutputParts - 1);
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
      if (!target_.target().tensors[i].is_output()) continue;
      outputs[i] =
          target_.device().allocate({round_up(size_.described.description.tensors[i].bytes, 256)});
      copy_scaled(i, workload_.kernel_address(i, 0), outputs[i]->address, 1);
    }
    return outputs;
  }

  /// Whether the outputs pass if `spoiled` comes from `source`, scaled, and the others are right.
  bool accepts(std::size_t spoiled, const Outputs& source, float factor, bool thorough) const {
    return !objection({.seed = seed_, .thorough = thorough}, [&] {
      copy_scaled(spoiled, source.at(spoiled)->address, workload_.kernel_address(spoiled, 0),
                  factor);
    });
  }

  /// Why the right outputs are incorrect after `spoil`; unset if they pass.
  std::optional<Rejection> objection(const Trial& trial, const std::function<void()>& spoil) const {
    report_("spoiling the outputs at " + size_.label);
    try {
      run_instead(trial, [&] {
        for (const auto& [tensor, right] : right_) {
          copy_scaled(tensor, right->address, workload_.kernel_address(tensor, 0), 1);
        }
        spoil();
      });
      return std::nullopt;
    } catch (const Rejection& rejection) {
      if (rejection.outcome() != Outcome::incorrect) throw;
      return rejection;
    }
  }

  /// Parts `first` to `last` of an output. They overlap where it has too few elements.
  void make_absurd(std::size_t tensor, int first, int last) const {
    const long long width = target_.target().tensors[tensor].dtype.bytes;
    const long long elements = size_.described.description.tensors[tensor].bytes / width;
    const long long begin = elements * first / kOutputParts;
    const long long end = round_up(elements * (last + 1), kOutputParts) / kOutputParts;
    target_.device().set_bytes(workload_.kernel_address(tensor, 0) + begin * width, kAbsurdByte,
                               (end - begin) * width);
  }

  void run_instead(const Trial& trial, std::function<void()> action) const {
    workload_.run({1, std::make_unique<Substitute>(std::move(action))}, trial);
  }

  void copy_scaled(std::size_t tensor, ak::Address from, ak::Address to, float factor) const {
    target_.spread("autokernel_copy_scaled",
                   ak::SpanRequest{.begin = from,
                                   .bytes = size_.described.description.tensors[tensor].bytes,
                                   .value = std::bit_cast<std::uint32_t>(factor),
                                   .dtype = target_.target().tensors[tensor].dtype.id,
                                   .result = to});
    target_.device().finish();
  }

  const TargetKernels& target_;
  Case size_;
  ak::Plan plan_;
  Workload workload_;
  Workload::Calls call_;
  std::uint64_t seed_;
  StageReport report_;
  Outputs stale_;
  Outputs right_;
};

void require_full_coverage(const Target& target, const Coverage& coverage) {
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    for (int part = 0; part < kOutputParts; ++part) {
      if (!target.tensors[i].is_output() || coverage.parts.contains({i, part})) continue;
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
