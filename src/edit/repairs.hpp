#pragma once

#include <optional>
#include <vector>

#include "autokernel/edit/change.hpp"
#include "document.hpp"

// Other readings of a hunk that does not fit as written. Each is empty where it does not apply.
namespace autokernel::edit {

std::optional<Hunk> without_line_numbers(const Hunk& hunk);
std::optional<Hunk> without_html_entities(const Hunk& hunk);

/// Widens a SEARCH for part of a line to that line. Throws Refusal if it occurs twice.
std::optional<Hunk> widened_to_line(const Hunk& hunk, const Document& document);

/// Marks as added the context that adjoins added lines and is nowhere in the file.
std::optional<Hunk> with_missing_plus_signs(const Hunk& hunk, const Document& document);

/// The pieces between context lines such as "...".
std::vector<Hunk> split_at_ellipses(const Hunk& hunk);

/// The two pieces of a hunk that goes on at another place without a new "@@".
std::vector<Hunk> split_at_jump(const Hunk& hunk, const Document& document);

}  // namespace autokernel::edit
