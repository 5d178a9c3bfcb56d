#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <ctime>
#include <deque>

#include "autokernel/backend/device.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/files.hpp"
#include "autokernel/support/shared_library.hpp"
#include "cpu_grid.hpp"
#include "static_shared.hpp"

namespace autokernel {
namespace {

class HostLibrary {
 public:
  HostLibrary(const std::string& binary, std::size_t depth) {
    const TemporaryFolder folder;
    write_file(folder.path() / "module.so", binary);
    library_ = SharedLibrary(folder.path() / "module.so");
    if (!library_.is_open()) {
      throw Error(
          "cannot load a kernel for the CPU: {}. Set TMPDIR to a folder whose files may be "
          "executed.",
          library_.failure());
    }
    *library_.need<ak::HostRuntime**>("autokernel_host") = &host_runtime(depth);
    static_shared_ = static_shared_memory(library_);
  }

  void run(const KernelLaunch& launch, const Overlap& overlap) const {
    void* address = library_.find(launch.name);
    if (address == nullptr) {
      throw Rejection(Outcome::violation, "The kernel {} was not compiled for the CPU.",
                      launch.name);
    }
    run_grid(address, launch.config, launch.argument, static_shared_, overlap);
  }

 private:
  SharedLibrary library_;
  std::span<char> static_shared_;
};

/// Launches that overlap each get a copy of the library, and so their own static shared memory.
class CpuModule : public Module {
 public:
  explicit CpuModule(std::string binary) : binary_(std::move(binary)) {
    copies_.emplace_back(binary_, 0);
  }

  void run(const KernelLaunch& launch, const Overlap& overlap) const {
    while (copies_.size() <= overlap.depth) copies_.emplace_back(binary_, copies_.size());
    copies_[overlap.depth].run(launch, overlap);
  }

 private:
  std::string binary_;
  mutable std::deque<HostLibrary> copies_;
};

/// Laid out like a GPU's buffer, with the host's pages.
class CpuBuffer : public Buffer {
 public:
  explicit CpuBuffer(const ak::Extent& extent) {
    constexpr long long kGuardBytes = 64 << 20;
    const long long piece_bytes = round_up(extent.bytes, sysconf(_SC_PAGESIZE));
    const long long view_bytes =
        (extent.pieces - 1) * extent.piece_stride_bytes + piece_bytes + kGuardBytes;
    reserved_bytes_ = kGuardBytes + 2 * view_bytes;
    reservation_ = mmap(nullptr, reserved_bytes_, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    const int memory = memfd_create("tensor", MFD_CLOEXEC);
    bool is_mapped =
        reservation_ != MAP_FAILED && ftruncate(memory, extent.pieces * piece_bytes) == 0;
    char* const first = static_cast<char*>(reservation_) + kGuardBytes;
    for (long long piece = 0; is_mapped && piece < extent.pieces; ++piece) {
      const auto map = [&](long long view, int access) {
        return mmap(first + view + piece * extent.piece_stride_bytes, piece_bytes, access,
                    MAP_SHARED | MAP_FIXED, memory, piece * piece_bytes) != MAP_FAILED;
      };
      is_mapped = map(0, PROT_READ | PROT_WRITE) && map(view_bytes, PROT_READ);
    }
    const int error = errno;
    close(memory);
    if (!is_mapped) {
      munmap(reservation_, reserved_bytes_);
      throw Error("cannot map a tensor for the CPU device: {}. Lift any limit on virtual memory.",
                  std::strerror(error));
    }
    slack_bytes = piece_bytes - extent.bytes;
    address = reinterpret_cast<ak::Address>(first) + slack_bytes;
    read_only_address = address + view_bytes;
  }
  ~CpuBuffer() override { munmap(reservation_, reserved_bytes_); }
  CpuBuffer(const CpuBuffer&) = delete;
  CpuBuffer& operator=(const CpuBuffer&) = delete;

 private:
  void* reservation_;
  std::size_t reserved_bytes_;
};

/// Each launch but the first is dependent. It starts first, and the one before it runs only once it
/// waits: the least favourable order that a card could choose.
void run_overlapped(std::span<const KernelLaunch> launches, std::size_t depth = 0) {
  Overlap overlap{depth};
  if (launches.size() > 1) {
    overlap.run_earlier = [=] { run_overlapped(launches.first(launches.size() - 1), depth + 1); };
  }
  static_cast<const CpuModule*>(launches.back().module)->run(launches.back(), overlap);
}

void run_launches(std::span<const KernelLaunch> launches) {
  // Each launch that has started holds a block's stacks.
  constexpr std::size_t kMostOverlapping = 12;
  while (!launches.empty()) {
    const std::size_t most = std::min(launches.size(), kMostOverlapping);
    std::size_t count = 1;
    while (count < most && launches[count].config.dependent) ++count;
    run_overlapped(launches.first(count));
    launches = launches.subspan(count);
  }
}

class CpuSequence : public Sequence {
 public:
  explicit CpuSequence(std::vector<KernelLaunch> launches) : launches_(std::move(launches)) {}

  std::optional<double> run() override {
    const double start_us = processor_time_us();
    run_launches(launches_);
    return processor_time_us() - start_us;
  }

 private:
  /// Unlike the wall clock, this stands still while other programs have the core.
  static double processor_time_us() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
  }

  std::vector<KernelLaunch> launches_;
};

class CpuDevice : public Device {
 public:
  DeviceId id() const override { return {DeviceId::kCpu}; }

  const Machine& machine() const override { return machine_; }

  std::unique_ptr<Module> load(const std::string& binary) override {
    return std::make_unique<CpuModule>(binary);
  }

  std::unique_ptr<Buffer> allocate(const ak::Extent& extent) override {
    return std::make_unique<CpuBuffer>(extent);
  }

  long long free_bytes() override { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

  void write(ak::Address begin, const void* source, std::size_t bytes) override {
    std::memcpy(reinterpret_cast<void*>(begin), source, bytes);
  }

  void copy(ak::Address to, ak::Address from, std::size_t bytes) override {
    write(to, reinterpret_cast<const void*>(from), bytes);
  }

  void set_bytes(ak::Address begin, unsigned char value, std::size_t bytes) override {
    std::memset(reinterpret_cast<void*>(begin), value, bytes);
  }

  void launch(const KernelLaunch& launch) override { run_overlapped({&launch, 1}); }

  void finish() override {}

  void read(ak::Address begin, void* destination, std::size_t bytes) override {
    std::memcpy(destination, reinterpret_cast<const void*>(begin), bytes);
  }

  ak::TensorMap encode(const ak::TensorMapConfig&, ak::Address) override {
    throw Rejection(Outcome::violation, "The CPU device has no tensor maps.");
  }

  std::unique_ptr<Sequence> record(const std::vector<KernelLaunch>& launches) override {
    return std::make_unique<CpuSequence>(launches);
  }

  int resident_blocks(const KernelLaunch&) override { return 0; }

  void set_profiling(bool) override {}

  CardConditions conditions() override { return {}; }

 private:
  // It poses as a small Ampere card, which is what plans and NVRTC are told.
  Machine machine_{.is_cpu = true,
                   .name = "cpu",
                   .capability = 80,
                   .multiprocessors = 4,
                   .shared_bytes_per_block = kCpuSharedBytes,
                   .shared_bytes_per_multiprocessor = kCpuSharedBytes + 1024,
                   .l2_bytes = 64 << 10};
};

}  // namespace

std::unique_ptr<Device> open_cpu() {
  return std::make_unique<CpuDevice>();
}

}  // namespace autokernel
