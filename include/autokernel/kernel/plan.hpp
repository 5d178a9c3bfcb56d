#pragma once

// How a kernel asks to be launched. Device code and the harness share these layouts, so this file
// includes nothing.

#ifdef __CUDACC__
#define AK_ANYWHERE __host__ __device__
#else
#define AK_ANYWHERE
#endif

namespace ak {

constexpr int kMaxLaunches = 32;
constexpr int kMaxTensorMaps = 8;
constexpr int kMaxArgs = 8;
constexpr int kCounters = 4096;
constexpr long long kMaxScratchBytes = 1LL << 30;

struct Gpu {
  int capability;  // 90 for compute capability 9.0
  int multiprocessors;
  int shared_bytes_per_block;
  int shared_bytes_per_multiprocessor;
  long long l2_bytes;
};

struct Dim {
  AK_ANYWHERE constexpr Dim(long long x = 1, long long y = 1, long long z = 1) : x(x), y(y), z(z) {}
  long long x, y, z;
};

struct LaunchConfig {
  Dim grid;
  Dim block;
  long long shared_bytes = 0;  // Dynamic shared memory.
  int cluster = 1;             // Blocks per cluster, along x. Needs capability 90.
  // Programmatic dependent launch: may start before the previous launch has ended, which for the
  // first launch is the previous call's last. Until a thread has been through
  // ptx::griddepcontrol_wait() it may read weights only, and write nothing. Ignored before Hopper.
  bool dependent = false;
  int args[kMaxArgs] = {};  // Reach the kernel as Call::args.
};

// Names a tensor for a TMA map. The target's header declares the values.
enum class Tensor : int;
constexpr Tensor kScratchTensor = static_cast<Tensor>(-1);

// The arguments of cuTensorMapEncodeTiled. Dimension 0 is the contiguous one. Reads outside `dims`
// give zeros and writes there are dropped.
struct TensorMapConfig {
  Tensor tensor = {};
  long long offset_bytes = 0;
  int element_bytes = 0;  // 1, 2 or 4
  int rank = 0;           // 1 to 5
  long long dims[5] = {};
  long long stride_bytes[4] = {};  // Of dimensions 1 and up; multiples of 16.
  int box[5] = {};
  int swizzle_bytes = 0;       // 0, 32, 64 or 128
  int l2_promotion_bytes = 0;  // 0, 64, 128 or 256
};

// Packed into integers, since a string would put global data into the cubin.
struct KernelName {
  constexpr KernelName() = default;
  template <int kLength>
  AK_ANYWHERE constexpr KernelName(const char (&text)[kLength]) {
    static_assert(kLength <= sizeof words, "a kernel's name has at most 63 characters");
    for (int i = 0; i < kLength; ++i) words[i / 8] |= (text[i] & 0xFFULL) << (i % 8 * 8);
  }
  // nvcc hands a name to the host compiler in this form.
  AK_ANYWHERE constexpr KernelName(const unsigned long long (&packed)[8]) {
    for (int i = 0; i < 8; ++i) words[i] = packed[i];
  }
  unsigned long long words[8] = {};
};

struct Launch {
  KernelName name;
  LaunchConfig config;
};

struct Plan {
  // Launches run in this order on one stream.
  template <KernelName kName>
  AK_ANYWHERE constexpr void launch(const LaunchConfig& config) {
    if (launch_count < kMaxLaunches) launches[launch_count] = {kName, config};
    ++launch_count;
  }

  // The first call makes TensorMaps::map[0], and so on.
  AK_ANYWHERE constexpr void add_tensor_map(const TensorMapConfig& config) {
    if (tensor_map_count < kMaxTensorMaps) tensor_maps[tensor_map_count] = config;
    ++tensor_map_count;
  }

  long long scratch_bytes = 0;
  int launch_count = 0;
  int tensor_map_count = 0;
  Launch launches[kMaxLaunches];
  TensorMapConfig tensor_maps[kMaxTensorMaps];
};

struct Workspace {
  void* scratch;       // Plan::scratch_bytes of garbage at each call, aligned to 256 bytes.
  unsigned* counters;  // kCounters zeros at each call. The call must leave them zero.
  int args[kMaxArgs];
};

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

// A kernel that uses TMA takes these as a second parameter.
struct TensorMaps {
  TensorMap map[kMaxTensorMaps];
};

}  // namespace ak
