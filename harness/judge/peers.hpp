#pragma once

#include <functional>

#include "autokernel/core/machine.hpp"
#include "autokernel/core/peers.hpp"
#include "autokernel/core/stage.hpp"
#include "autokernel/spec/target.hpp"
#include "autokernel/support/stop.hpp"

namespace autokernel {

/// Whether src/torch can time something in the target's place.
bool has_peers(const Target& target);

/// `wait_for_card` gets the card for this worker alone, which leaves it again while PyTorch
/// compiles. What fails or is too slow is among the failures.
PeerTimes measure_peers(const Target& target, DeviceId device, Seconds limit,
                        const std::function<void()>& wait_for_card, const StageReport& report);

}  // namespace autokernel
