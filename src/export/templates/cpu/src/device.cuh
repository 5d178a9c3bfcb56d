#pragma once

// What the launcher needs of a GPU, played by autokernel's CPU device. Here kCubin holds the shared
// library that the device ran. A call has ended when it returns, and streams mean nothing.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <autokernel/kernel.cuh>
#include <autokernel/plan_rules.hpp>
#include <mutex>
#include <string>

#include "cpu_grid.hpp"
#include "failure.cuh"
#include "manifest.cuh"

namespace ak::host {

// No plan for this device may ask for one.
inline TensorMap encode(const TensorMapConfig&, const void*) {
  refuse("The CPU device has no tensor maps.");
}

class Device {
 public:
  using Function = void*;

  static int current_index() { return 0; }
  static void enter() {}

  explicit Device(int) {
    // It stays open, since the loader would take another library at the same path for this one.
    const int file = memfd_create("my_op", MFD_CLOEXEC);
    if (write(file, kCubin, sizeof kCubin) == sizeof kCubin) {
      // It must bind to its own variables, though a program that links this library has them too.
      const std::string path = "/proc/self/fd/" + std::to_string(file);
      library_ = dlopen(path.c_str(), RTLD_NOW | RTLD_DEEPBIND);
    }
    *static_cast<HostRuntime**>(find("autokernel_host")) = &autokernel::host_runtime();
  }

  const Gpu& gpu() const { return kRehearsalGpu; }
  Function prepare(const Launch& launch) const { return find(name_of(launch)); }
  unsigned* lend_counters(void*) { return counters_; }
  void abandon_counters(const unsigned*) { std::fill_n(counters_, kCounters, 0); }

  void launch(Function function, const LaunchConfig& config, Call& call, TensorMaps&, void*) {
    const std::lock_guard one_grid_at_a_time(mutex_);
    autokernel::run_grid(function, config, {reinterpret_cast<const char*>(&call), sizeof call}, {});
  }

 private:
  void* find(const std::string& name) const {
    if (void* found = library_ ? dlsym(library_, name.c_str()) : nullptr) return found;
    throw Failure(MY_OP_CUDA_ERROR,
                  "The rehearsal's kernel does not load here. Export it again on this machine.");
  }

  void* library_ = nullptr;
  std::mutex mutex_;
  alignas(256) unsigned counters_[kCounters] = {};
};

}  // namespace ak::host
