#pragma once

// What the CPU device shares with kernel source that was compiled for the host.
namespace ak {

struct HostIndex {
  unsigned x, y, z;
};

struct HostRuntime {
  HostIndex thread;
  HostIndex block;
  HostIndex block_dim;
  HostIndex grid_dim;
  unsigned lane;
  void* dynamic_shared;
  // Waits for the block. Returns how many threads passed a vote that is not zero.
  int (*meet_block)(int vote);
  // Waits for the warp. Returns the values that its 32 lanes passed.
  const unsigned long long* (*meet_warp)(unsigned long long value);
  // Counts towards the `threads` that a named barrier expects, and may wait for the rest.
  void (*meet_barrier)(int id, int threads, bool waits);
  unsigned long long dynamic_shared_bytes;
  unsigned long long blocks_started;
  // Waits for the launch before a dependent one.
  void (*wait_for_launch)();
};

}  // namespace ak
