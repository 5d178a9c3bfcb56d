#pragma once

#include <cstddef>
#include <optional>

#include "autokernel/edit/change.hpp"
#include "document.hpp"

namespace autokernel::edit {

/// Returns the index of the line after the hunk, or nothing if its old side is not in the file.
/// Throws Refusal if its place is ambiguous.
std::optional<std::size_t> apply_hunk(Document& document, const Hunk& hunk,
                                      std::size_t previous_end);

}  // namespace autokernel::edit
