#include "autokernel/measure/self_test.hpp"

#include "autokernel/support/embedded.hpp"
#include "parts.hpp"

namespace autokernel {
namespace {

/// A target's own files are in no folder, so none has this name.
constexpr const char* kSpoilerFile = "autokernel/spoiler.cuh";

}  // namespace

Target under_self_test(Target target) {
  target.files[kSpoilerFile] = embedded_file("harness/measure/self_test/spoiler.cuh");
  target.files.at("target.cu") += fmt::format("\n#include <{}>\n", kSpoilerFile);
  return target;
}

bool is_under_self_test(const Target& target) {
  return target.files.contains(kSpoilerFile);
}

void self_test_if_asked(const TargetKernels& target, const LoadedKernel& kernel, std::uint64_t seed,
                        const StageReport& report) {
  if (!is_under_self_test(target.target())) return;
  check_descriptions(target, seed, report);
  check_comparison(target, kernel, seed, report);
}

}  // namespace autokernel
