#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "autokernel/edit/edit.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {

inline SourceTree sample_kernel() {
  return {{"kernel.cu", R"(#include "tile.cuh"

__global__ void prefill(float* out, int n) {
  // One row per thread.
  int row = threadIdx.x;

  float sum = 0;
  __syncthreads();
  if (row < n && n > 0) out[row] = sum;
}

__global__ void decode(float* out) {
  int key = blockIdx.x;
  __syncthreads();
  out[key] = 1;
}
)"},
          {"tile.cuh", "#pragma once\n// Rows \u2014 per block.\nconstexpr int kTile = 64;\n"}};
}

inline SourceTree sample_with(std::string_view from, std::string_view to,
                              SourceTree kernel = sample_kernel()) {
  for (auto& [name, text] : kernel) text = replace_all(text, from, to);
  return kernel;
}

inline std::string fenced_diff(const std::string& diff) {
  return "```diff\n" + diff + "```\n";
}

inline std::string kernel_diff(const std::string& hunks) {
  return fenced_diff("--- a/kernel.cu\n+++ b/kernel.cu\n" + hunks);
}

inline std::string search_block(const std::string& search, const std::string& replace) {
  return "<<<<<<< SEARCH\n" + search + "=======\n" + replace + ">>>>>>> REPLACE\n";
}

inline void expect_applied(const std::string& reply, const SourceTree& expected,
                           const SourceTree& kernel = sample_kernel()) {
  SCOPED_TRACE(shorten(reply, 2000));
  const Proposal proposal = apply_reply(reply, kernel);
  ASSERT_EQ(proposal.error, "");
  EXPECT_TRUE(proposal.has_edit);
  EXPECT_EQ(proposal.kernel.value(), expected);
}

inline void expect_refused(const std::string& reply, const std::string& reason,
                           const SourceTree& kernel = sample_kernel()) {
  SCOPED_TRACE(shorten(reply, 2000));
  const Proposal proposal = apply_reply(reply, kernel);
  EXPECT_FALSE(proposal.kernel.has_value());
  EXPECT_THAT(proposal.error, testing::HasSubstr(reason));
}

}  // namespace autokernel
