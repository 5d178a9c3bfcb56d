#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "autokernel/edit/change.hpp"
#include "document.hpp"

// Tells the author of a hunk why it has no place.
namespace autokernel::edit {

struct Resemblance {
  std::ptrdiff_t start = 0;  ///< The index that the first wanted line would have.
  std::size_t shared_bytes = 0;
};

Resemblance closest_place(const Document& document, LineSpan wanted);

std::string describe_mismatch(const Document& document, const Hunk& hunk);
std::string describe_ambiguity(const Document& document, const std::vector<Match>& matches);

}  // namespace autokernel::edit
