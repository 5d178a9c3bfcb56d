#pragma once

#include <span>

#include "autokernel/support/shared_library.hpp"

namespace autokernel {

/// The bytes of every `__shared__` variable in a library from compile_for_host, as the calling
/// thread sees them.
std::span<char> static_shared_memory(const SharedLibrary& library);

}  // namespace autokernel
