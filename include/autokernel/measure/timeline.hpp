#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "autokernel/core/stage.hpp"
#include "autokernel/core/study.hpp"
#include "autokernel/measure/loaded_kernel.hpp"

namespace autokernel {

/// A kernel's source, rewritten so that each warp records its start, its end and each AK_MARK.
struct MarkedKernel {
  SourceTree source;
  std::vector<std::string> marks;  ///< Their names.
};

/// Throws Rejection if there are too many marks.
MarkedKernel with_recorded_marks(const SourceTree& kernel);

struct TimelineJob {
  const LoadedKernel* kernel = nullptr;  ///< As it is judged.
  const Module* marked = nullptr;        ///< The build of its MarkedKernel.
  std::vector<std::string> marks;
  std::uint64_t seed = 0;
};

/// Throws Rejection, since these calls are checked like any other.
Timeline record_timeline(const TargetKernels& target, const TimelineJob& job, const NamedSize& size,
                         const StageReport& report);

}  // namespace autokernel
