#include "autokernel/spec/target_shape.hpp"
#include "parts.hpp"

namespace autokernel {
namespace {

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
    if (extent.bytes <= 0 || extent.bytes % tensor.dtype.bytes != 0) {
      blame_target("describe() must set description.tensors[{}].bytes to the bytes of {}.", i,
                   tensor.name);
    }
    const double bytes = static_cast<double>(extent.bytes) * static_cast<double>(extent.pieces);
    all_bytes += tensor.role == Role::in_place ? 2 * bytes : bytes;
    const std::optional<double> by_shape = shape_bytes(tensor, fields);
    if (by_shape && *by_shape != bytes && is_dense_size(target, fields)) {
      blame_target(
          "describe() gives {} {:.3g} times the bytes of its type and shape in target.json. Make "
          "them agree.",
          tensor.name, bytes / *by_shape);
    }
    if (tensor.is_written() && !tensor.strides.empty() && is_dense_size(target, fields) &&
        static_cast<double>(extent.unused_bytes) < bytes - element_bytes(tensor, fields)) {
      blame_target("describe() must count the gaps between the strides of {} in its unused_bytes.",
                   tensor.name);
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

}  // namespace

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

}  // namespace autokernel
