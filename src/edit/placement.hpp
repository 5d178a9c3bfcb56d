#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "autokernel/edit/change.hpp"
#include "document.hpp"

// Choosing among several places that a hunk fits.
namespace autokernel::edit {

/// The index of the only line that the hunk's anchor quotes.
std::optional<std::size_t> find_anchor(const Document& document, const Hunk& hunk);

/// The match that the hunk unmistakably means, given where the hunk before it ended.
std::optional<Match> choose_match(const Document& document, const Hunk& hunk,
                                  std::vector<Match> matches, std::size_t previous_end);

}  // namespace autokernel::edit
