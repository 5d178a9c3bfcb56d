#pragma once

// What prefill and decode share.

#include "warp_rows.cuh"

// Turns q.k into a logit in base 2: log2(e) / sqrt(kHeadDim).
constexpr float kLogitScale = ak::kHeadDim == 128 ? 0.12751743082f : 0.18033688011f;
static_assert(ak::kHeadDim == 64 || ak::kHeadDim == 128);
