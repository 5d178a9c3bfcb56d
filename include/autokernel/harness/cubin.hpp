#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace autokernel {

struct CubinKernel {
  std::string code_hash;  ///< Of its instructions and the constants and shared memory it has.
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

/// NVRTC gives every constexpr variable a place in global memory, used or not. These are the
/// globals that the PTX names only where it defines them, so no code has their address.
std::set<std::string> find_unreachable_globals(std::string_view ptx);

/// Throws Rejection if the code could keep state between calls, call out of itself or exhaust
/// the card's memory.
void inspect_cubin(const CubinContents& contents, const std::set<std::string>& unreachable_globals);

}  // namespace autokernel
