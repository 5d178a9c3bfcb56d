#pragma once

#include <string>

#include "autokernel/core/machine.hpp"
#include "autokernel/core/profile.hpp"
#include "autokernel/core/verdict.hpp"

// Measurements in the words that the prompt and the tools share.
namespace autokernel {

/// How each launch fills the card.
std::string occupancy(const SizeTiming& timing, const Machine& machine);

/// A table, and how to read it.
std::string describe_profile(const Profile& profile);

}  // namespace autokernel
