#pragma once

// The CPU device cannot run Hopper's own paths, and a card has run them only in bf16, with heads of
// 128 that fill a tile. Other heads get them once the harness has passed this knob.

constexpr bool kTrustsOtherHeads = false;  // knob: false true

constexpr bool kUsesHopperPaths =
    kTrustsOtherHeads || (!ak::kFp16 && ak::kHeadDim == 128 && 128 % ak::kGroup == 0);
