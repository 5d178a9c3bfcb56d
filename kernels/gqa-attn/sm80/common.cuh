#pragma once

// What prefill and decode share.

#include <autokernel/ptx/sm80.cuh>

constexpr int kRowBytes = ak::kHeadDim * 2;

// Turns q.k into a logit in base 2: log2(e) / sqrt(kHeadDim).
constexpr float kLogitScale = ak::kHeadDim == 128 ? 0.12751743082f : 0.18033688011f;
static_assert(ak::kHeadDim == 64 || ak::kHeadDim == 128);

// The maximum of a row that has seen no key. Finite, so that differences are never NaN.
constexpr float kNoLogit = -3e38f;
