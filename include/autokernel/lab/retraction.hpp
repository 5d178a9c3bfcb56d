#pragma once

#include "autokernel/judge/judge.hpp"
#include "autokernel/store/retraction.hpp"

// Taking back a kernel that had passed. These use the folder alone, so any thread may call them.
namespace autokernel {

/// Has the judge check every case that a kernel of this run has been retracted for.
void recall_failures(Judge& judge, const fs::path& run_folder);

/// Retracts the kernel if this verdict on it shows that it is wrong, and then has the judge recall
/// the case. `card` names the run's own: on another, a sound kernel may well not fit.
bool retract_if_wrong(const fs::path& run_folder, const std::string& card, Judge& judge,
                      const SourceTree& kernel, Verdict verdict);

/// Benches the rival alone, and retracts it if that shows it wrong. If `is_proof`, its wrong output
/// beside the challenger is enough, since a race may not show twice.
bool retract_failed_rival(const fs::path& run_folder, const std::string& card, Judge& judge,
                          const SourceTree& rival, const RivalFailure& failure, bool is_proof);

/// From the system's source of randomness, so that nothing stored can predict it.
std::uint64_t random_seed();

}  // namespace autokernel
