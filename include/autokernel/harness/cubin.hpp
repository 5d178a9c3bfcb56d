#pragma once

#include <map>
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
  std::string code_hash;  ///< Of all kernels.
};

/// Throws Error if `cubin` is not a well-formed ELF file.
CubinContents read_cubin(std::string_view cubin);

/// Throws Rejection if the code could keep state between calls or call out of itself.
void inspect_cubin(const CubinContents& contents);

}  // namespace autokernel
