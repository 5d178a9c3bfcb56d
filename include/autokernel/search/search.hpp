#pragma once

#include <string>
#include <vector>

#include "autokernel/agent/prompt.hpp"
#include "autokernel/lab/lab.hpp"
#include "autokernel/model/provider.hpp"
#include "autokernel/search/limits.hpp"

// Both searches need a lab that is ready, and judge queued candidates between their own. They
// count towards the night that is under way, which the caller ends. They throw Error where the
// provider, the harness or the disk cannot go on; the run can be resumed after that.
namespace autokernel {

inline constexpr const char* kSweepProvider = "sweep";

struct Models {
  Provider& researcher;
  std::string provider_name;
  Provider* helper = nullptr;       ///< Writes the digest, if there is to be one.
  std::string settings_hash = "-";  ///< For NightCount::answered_by.
};

/// Runs experiments that a model proposes.
Ending search_with_model(Lab& lab, const Models& models, const Limits& limits);

/// Runs experiments that change one knob each.
Ending search_knobs(Lab& lab, const Limits& limits);

/// What an assignment has to allow for, beside the run's records.
struct Circumstances {
  std::vector<Experiment> under_way;  ///< The drafts of the run's other experiments.
  bool is_alone = true;               ///< Or others may start before this one ends.
  bool only_improves = false;  ///< For a reply that will be taken as a change to the best kernel.
};

/// What a model is to try next. It follows from the records, so it survives a restart.
Assignment next_assignment(const Run& run, const Circumstances& circumstances = {});

/// Whether a model has answered well under these settings in the night that is under way.
bool has_answered_tonight(const Run& run, const std::string& settings_hash);

/// How many of the replies that `unused` serves first the run has received from this provider
/// before. They are known by their content, so the folder may have been moved or added to.
int count_replies_used(const Run& run, Provider& unused, const std::string& provider_name);

}  // namespace autokernel
