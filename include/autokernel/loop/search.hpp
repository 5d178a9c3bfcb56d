#pragma once

#include <string>

#include "autokernel/loop/lab.hpp"
#include "autokernel/loop/limits.hpp"
#include "autokernel/model/provider.hpp"

// Both searches need a lab that is ready, and judge queued candidates between their own. They
// count towards the night that is under way, which the caller ends. They throw Error where the
// provider, the harness or the disk cannot go on; the run can be resumed after that.
namespace autokernel {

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

/// How many of the replies that `unused` serves first the run has received from this provider
/// before. They are known by their content, so the folder may have been moved or added to.
int count_replies_used(const Run& run, Provider& unused, const std::string& provider_name);

}  // namespace autokernel
