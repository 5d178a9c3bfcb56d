#pragma once

#include <optional>
#include <string>

#include "autokernel/compile/cubin.hpp"
#include "autokernel/core/peers.hpp"
#include "autokernel/judge/judge.hpp"
#include "autokernel/kernel/plan_machine.hpp"

// A kernel with all that it needs to be used without autokernel.
namespace autokernel {

/// Raised only when an older reader would misread card.json.
inline constexpr int kCardFormat = 1;

/// The harness's bench of the kernel, made for this export.
struct CardMeasurement {
  Machine machine;
  Verdict verdict;
  std::string utc;
};

struct Bundle {
  Target target;
  SourceTree kernel;
  std::string name;    ///< Of the library, its C functions and the Python package.
  std::string origin;  ///< Where the kernel came from, in words.
  int capability = 0;
  /// The CPU device, if the library is to run the kernel as that does, and needs no GPU.
  std::optional<Machine> rehearsal;
  std::string cubin;  ///< In a rehearsal, the shared library that the CPU device runs.
  CubinContents contents;
  std::string code_hash;  ///< As in a verdict.
  ak::PlanProgram plan;
  std::string cuda_version;  ///< Of the NVRTC that made the cubin.
  std::optional<CardMeasurement> measurement;
  std::string why_not_measured;
  std::string cpu_check;  ///< Without a measurement: "passed", or why there was no such check.
  std::optional<double> worst_error;  ///< As in a verdict: of this export's check, or of the run's.
  std::string unchecked;              ///< As in a verdict, of this export's check or the run's.
  bool has_gaps = false;              ///< Likewise.
  Sizes checked_sizes;                ///< By this export's check.
  std::optional<Standing> standing;   ///< On a card of the kind that the export is for.
};

/// The name of a target's export unless another is chosen: "gqa_attn" for gqa-attn, and
/// "fast_my_op" for my_op.py, since that file would be imported in place of a "my_op".
std::string default_bundle_name(const Target& target);

/// Throws Error if C, CMake or Python could not use the name.
void require_exportable(const std::string& name);

/// Throws Error unless `folder` is missing or empty and can be written.
void require_room_for_bundle(const fs::path& folder);

/// Compiles and inspects the kernel, and fills in what comes of that if the verdict is `passed`.
Verdict compile_bundle(Bundle& bundle, const JudgeOptions& options = {});

/// card.md for people and card.json for programs.
SourceTree card_files(const Bundle& bundle);

/// Every file of the export, by its path there.
SourceTree bundle_files(const Bundle& bundle);

}  // namespace autokernel
