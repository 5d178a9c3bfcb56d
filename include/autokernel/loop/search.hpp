#pragma once

#include <optional>
#include <string>

#include "autokernel/loop/lab.hpp"
#include "autokernel/model/provider.hpp"

namespace autokernel {

/// Limits on one call, not on the whole run. No request starts once one is reached.
struct Limits {
  double hours = 8;
  int experiments = 200;
  std::optional<double> budget_usd = 50;  ///< Unset where the cost is unknown.
  int repairs = 3;                        ///< Per experiment.
};

inline constexpr int kModelFailuresInARow = 4;

enum class Ending {
  hours,
  experiments,
  budget,
  out_of_replies,
  out_of_knob_values,
  model_failures,  ///< kModelFailuresInARow experiments were refused or model_error.
  interrupted,
};

/// Runs experiments that a model proposes. The lab must be ready. Throws Error where the provider
/// or the harness cannot go on; the folder can be resumed after that.
Ending search_with_model(Lab& lab, Provider& provider, const std::string& provider_name,
                         const Limits& limits);

/// Runs experiments that change one knob each.
Ending search_knobs(Lab& lab, const Limits& limits);

/// How many of the replies that `unused` serves first the run has received from this provider
/// before. They are known by their content, so the folder may have been moved or added to.
int count_replies_used(const Run& run, Provider& unused, const std::string& provider_name);

}  // namespace autokernel
