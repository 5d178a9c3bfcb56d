#pragma once

#include "autokernel/core/machine.hpp"
#include "autokernel/core/peers.hpp"
#include "autokernel/core/stage.hpp"
#include "autokernel/spec/target.hpp"
#include "autokernel/support/stop.hpp"

namespace autokernel {

/// As PyTorch names it.
std::string torch_device(DeviceId device);

/// Whether src/torch can time something in the target's place.
bool has_peers(const Target& target);

/// For a worker that has the card to itself. What fails or is too slow is among the failures.
PeerTimes measure_peers(const Target& target, DeviceId device, Seconds limit,
                        const StageReport& report);

}  // namespace autokernel
