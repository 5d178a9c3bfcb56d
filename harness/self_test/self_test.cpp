#include "autokernel/harness/self_test.hpp"

#include <fmt/format.h>

#include <bit>

#include "autokernel/harness/rejection.hpp"
#include "autokernel/harness/target_shape.hpp"
#include "autokernel/harness/workload.hpp"
#include "autokernel/support/embedded.hpp"

namespace autokernel {
namespace {

/// A target's own files are in no folder, so none has this name.
constexpr const char* kSpoilerFile = "autokernel/spoiler.cuh";

template <typename... Args>
[[noreturn]] void blame_target(fmt::format_string<Args...> format, Args&&... args) {
  throw Rejection(Outcome::violation, format, std::forward<Args>(args)...);
}

/// Shapes describe the dense case, in which every other field has its default.
bool is_dense_size(const Target& target, const std::vector<std::int64_t>& size) {
  for (std::size_t i = 0; i < size.size(); ++i) {
    if (!is_in_a_shape(target, i) && size[i] != target.size_defaults[i]) return false;
  }
  return true;
}

void check_description(const Target& target, const Case& size) {
  const std::vector<std::int64_t> fields(size.fields.values,
                                         size.fields.values + target.size_fields.size());
  if (const auto limit = broken_size_limit(target, fields)) {
    blame_target("hidden_size() gives a size that is not allowed: {}. Mend it, or size_limits.",
                 *limit);
  }
  const ak::Description& description = size.described.description;
  double all_bytes = 0;
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    const TensorInfo& tensor = target.tensors[i];
    const ak::Extent& extent = description.tensors[i];
    if (extent.bytes <= 0 || extent.bytes % bytes_per_element(tensor) != 0) {
      blame_target("describe() must set description.tensors[{}].bytes to the bytes of {}.", i,
                   tensor.name);
    }
    const double bytes = static_cast<double>(extent.bytes) * static_cast<double>(extent.pieces);
    all_bytes += bytes;
    const std::optional<double> by_shape = shape_bytes(tensor, fields);
    if (by_shape && *by_shape != bytes && is_dense_size(target, fields)) {
      blame_target(
          "describe() gives {} {:.3g} times the bytes of its type and shape in target.json. Make "
          "them agree.",
          tensor.name, bytes / *by_shape);
    }
  }
  if (description.hard_rounds < 1) {
    blame_target(
        "describe() must set description.hard_rounds to 1 or more, or nothing is checked.");
  }
  if (!(description.bytes > 0 && description.bytes <= all_bytes && description.operations >= 0)) {
    blame_target(
        "describe() must set description.bytes and .operations to the least that a call needs: "
        "some bytes, and no more than the tensors hold. A kernel that beats them is rejected.");
  }
}

void check_descriptions(const TargetKernels& kernels, std::uint64_t seed,
                        const StageReport& report) {
  constexpr int kDraws = 16;
  const Target& target = kernels.target();
  const SizeSet& sizes = target.sizes(kernels.device().machine().is_cpu);
  for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
    for (const NamedSize& size : *list) {
      report("describing " + size.name);
      check_description(target, kernels.public_case(size));
    }
  }
  std::set<std::pair<std::size_t, std::string>> drawn;
  for (std::size_t kind = 0; kind < target.hidden_sizes.size(); ++kind) {
    report("drawing the hidden size " + target.hidden_sizes[kind].id);
    for (int draw = 0; draw < kDraws; ++draw) {
      const Case size =
          kernels.hidden_case(static_cast<int>(kind), derive_seed(seed, std::to_string(draw)));
      check_description(target, size);
      drawn.emplace(kind, bytes_of(size.fields).substr(0, 8 * target.size_fields.size()));
    }
  }
  if (drawn.size() == target.hidden_sizes.size()) {
    blame_target(
        "hidden_size() always gives the same sizes, which a model could learn. Draw at least one "
        "with random.between().");
  }
}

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
    report_("spoiling the outputs at " + size_.label);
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
            "report the "
            "error of {0} as a fraction of the right value.",
            name, when);
      }
      if (accepts(tensor, stale_, 1, thorough)) {
        blame_target(
            "tolerance too loose: a stale output `{}`, computed from another seed's inputs, "
            "passes{}. "
            "fill_inputs() must draw its values from trial.seed, and compare_outputs() must look "
            "at every one.",
            name, when);
      }
      if (accepts(tensor, right_, 1 + kSelfTestPerturbation, thorough)) {
        blame_target(
            "tolerance too loose: an output `{}` that is {:.0f}% too large everywhere passes{}. "
            "Lower the "
            "ordinary family's tolerance in target.json, or tighten the error that "
            "compare_outputs() reports.",
            name, 100 * kSelfTestPerturbation, when);
      }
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
      if (!target_.target().tensors[i].is_output) continue;
      outputs[i] =
          target_.device().allocate({round_up(size_.described.description.tensors[i].bytes, 256)});
      copy_scaled(i, workload_.kernel_address(i, 0), outputs[i]->address, 1);
    }
    return outputs;
  }

  /// Whether the outputs pass if `spoiled` comes from `source`, scaled, and the others are right.
  bool accepts(std::size_t spoiled, const Outputs& source, float factor, bool thorough) const {
    try {
      run_instead({.seed = seed_, .thorough = thorough}, [&] {
        for (const auto& [tensor, right] : right_) {
          const bool is_spoiled = tensor == spoiled;
          copy_scaled(tensor, (is_spoiled ? source.at(tensor) : right)->address,
                      workload_.kernel_address(tensor, 0), is_spoiled ? factor : 1);
        }
      });
      return true;
    } catch (const Rejection& rejection) {
      if (rejection.outcome() != Outcome::incorrect) throw;
      return false;
    }
  }

  void run_instead(const Trial& trial, std::function<void()> action) const {
    workload_.run({1, std::make_unique<Substitute>(std::move(action))}, trial);
  }

  void copy_scaled(std::size_t tensor, ak::Address from, ak::Address to, float factor) const {
    const bool is_wide = target_.target().tensors[tensor].type == "f32";
    target_.spread("autokernel_copy_scaled",
                   ak::SpanRequest{.begin = from,
                                   .bytes = size_.described.description.tensors[tensor].bytes,
                                   .value = std::bit_cast<std::uint32_t>(factor),
                                   .element = is_wide ? ak::Element::f32 : ak::Element::bf16,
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

}  // namespace

Target under_self_test(Target target) {
  target.files[kSpoilerFile] = embedded_file("harness/self_test/spoiler.cuh");
  target.files.at("target.cu") += fmt::format("\n#include <{}>\n", kSpoilerFile);
  return target;
}

void self_test_if_asked(const TargetKernels& target, const LoadedKernel& kernel, std::uint64_t seed,
                        const StageReport& report) {
  if (!target.target().files.contains(kSpoilerFile)) return;
  check_descriptions(target, seed, report);
  for (const NamedSize& size : target.target().sizes(target.device().machine().is_cpu).scored) {
    report("planning the starting kernel at " + size.name);
    const OutputSpoiler spoiler(target, kernel, size, derive_seed(seed, size.name), report);
    for (const bool thorough : {true, false}) spoiler.require_rejections(thorough);
  }
}

}  // namespace autokernel
