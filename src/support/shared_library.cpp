#include "autokernel/support/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include "autokernel/support/error.hpp"

namespace autokernel {

SharedLibrary::SharedLibrary(const std::string& path)
    // Drivers run threads and exit handlers of their own, so their code must stay mapped.
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
  if (!handle_) failure_ = dlerror();
}

std::string SharedLibrary::path() const {
  const link_map* map = nullptr;
  return handle_ && dlinfo(handle_.get(), RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0
             ? map->l_name
             : "";
}

void* SharedLibrary::find(const std::string& name) const {
  return handle_ ? dlsym(handle_.get(), name.c_str()) : nullptr;
}

void* SharedLibrary::need_address(const char* name) const {
  void* address = find(name);
  if (address == nullptr) throw Error("{} has no {}. Install a newer version of it.", path(), name);
  return address;
}

void SharedLibrary::Closer::operator()(void* handle) const {
  dlclose(handle);
}

}  // namespace autokernel
