#include "static_shared.hpp"

#include <link.h>

namespace autokernel {

std::span<char> static_shared_memory(const SharedLibrary& library) {
  std::span<char> found(library.need<char*>("autokernel_static_shared"), 1);
  const auto widen_to_segment = [](dl_phdr_info* module, std::size_t, void* data) {
    auto& bytes = *static_cast<std::span<char>*>(data);
    char* const begin = static_cast<char*>(module->dlpi_tls_data);
    for (const auto& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
      if (segment.p_type != PT_TLS || begin == nullptr) continue;
      if (bytes.data() < begin || bytes.data() >= begin + segment.p_memsz) continue;
      bytes = {begin, segment.p_memsz};
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(widen_to_segment, &found);
  return found;
}

}  // namespace autokernel
