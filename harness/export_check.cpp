#include "autokernel/harness/export_check.hpp"

#include "autokernel/harness/rejection.hpp"

namespace autokernel {
namespace {

[[noreturn]] void reject_export(Outcome outcome, const std::string& reason, Verdict& verdict) {
  verdict.runs.clear();  // A wrong kernel has no speed.
  throw Rejection(outcome, "Only as nvcc compiles it for an export: {}", reason);
}

}  // namespace

KernelBuild ExportCheck::build(const SourceTree& kernel) const {
  return build_as_exported(target_, kernel, machine_, options_);
}

void ExportCheck::run(const SourceTree& kernel, const SourceTree* parent, const Checker& check,
                      Verdict& verdict) const {
  const Toolkit toolkit = probe_toolkit(options_);
  if (const std::string why = toolkit.why_no_nvcc(); !why.empty()) {
    verdict.export_check = kExportUnchecked + why;
    return;
  }
  const KernelBuild built = build(kernel);
  if (const Verdict& compiled = built.verdict; compiled.outcome != Outcome::passed) {
    // The fault may be the machine's, or an old one. Neither must cost a night its every gain.
    if (parent == nullptr || build(*parent).verdict.outcome != Outcome::passed) {
      verdict.export_check =
          fmt::format("{}nvcc cannot compile it: {}", kExportUnchecked, compiled.reason);
      return;
    }
    verdict.compiler_log = compiled.compiler_log;
    verdict.code_hash.clear();  // A repair may well leave NVRTC's code as it is.
    // A `compile_error` is one that NVRTC repeats.
    reject_export(compiled.outcome == Outcome::timeout ? Outcome::timeout : Outcome::violation,
                  compiled.reason, verdict);
  }
  try {
    check(built.binaries);
  } catch (const Rejection& rejection) {
    reject_export(rejection.outcome(), rejection.what(), verdict);
  }
  verdict.export_check = fmt::format("passed, as nvcc {} compiles it", toolkit.nvcc_version);
}

}  // namespace autokernel
