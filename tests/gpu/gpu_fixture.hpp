#pragma once

#include <gtest/gtest.h>

#include "autokernel/judge/judge.hpp"

namespace autokernel {

inline constexpr DeviceId kGpu{0};

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    static const bool is_present = has_gpu();
    if (!is_present) GTEST_SKIP() << "There is no NVIDIA GPU.";
  }
};

template <typename Parameter>
class GpuWith : public Gpu, public testing::WithParamInterface<Parameter> {};

}  // namespace autokernel
