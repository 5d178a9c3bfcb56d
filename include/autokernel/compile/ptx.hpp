#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace autokernel {

/// The names, strings and single signs, without comments. `joiners` count as letters of a name.
std::vector<std::string_view> split_ptx(std::string_view ptx, std::string_view joiners = "");

struct ReadOnlyGlobals {
  std::set<std::string> names;
  std::string tables;  ///< The definitions of those that the code reads.
};

/// The compiler gives global memory to constexpr variables, used or not, and to the tables of sinf
/// and its kin. These are the globals whose address the PTX uses for nothing but loading from them.
/// Their names count for nothing, since a kernel could borrow one.
ReadOnlyGlobals find_read_only_globals(std::string_view ptx);

}  // namespace autokernel
