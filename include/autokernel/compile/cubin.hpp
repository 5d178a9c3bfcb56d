#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/compile/ptx.hpp"

namespace autokernel {

struct CubinKernel {
  std::string code_hash;  ///< Of its instructions, attributes, constants and shared memory.
  std::vector<unsigned> parameter_bytes;
};

/// What the compiler really produced, which no trick in the source text can hide.
struct CubinContents {
  std::map<std::string, CubinKernel> kernels;
  std::vector<std::string> writable_globals;
  std::vector<std::string> undefined_symbols;
  std::string code_hash;     ///< Of all kernels.
  unsigned stack_bytes = 0;  ///< The most local memory that a thread of any kernel needs.
};

/// Throws Error if `cubin` is not a well-formed ELF file.
CubinContents read_cubin(std::string_view cubin);

/// Throws Rejection if the code could keep state between calls, call out of itself or exhaust
/// the card's memory.
void inspect_cubin(const CubinContents& contents, const ReadOnlyGlobals& read_only);

}  // namespace autokernel
