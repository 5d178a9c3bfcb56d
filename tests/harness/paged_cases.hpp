#pragma once

#include "harness/target_cases.hpp"

// Kernels for paged-attn, for the CPU's suite and the GPU's.
namespace autokernel {

/// Each is right at every timed size, so it is the hidden cases that must refuse it.
inline void expect_paged_mistakes_to_be_refused(Judge& judge) {
  const std::pair<std::string, const char*> mistakes[] = {
      {"call.kv_lens[sequence]", "call.batch == 1 ? call.max_kv_len : call.kv_lens[sequence]"},
      {"key % call.page_size",
       "call.page_size % 16 == 0 ? key & (call.page_size - 1) : key % call.page_size"},
      {"int sequence = 0;",
       "if (call.tokens == call.batch && call.max_q_len == 1) return token;\n  int sequence = 0;"},
      {"position - call.window_left, 0", "position - call.window_left - 1, 0"},
      {"position + call.window_right", "position"},
      {"call.softcap > 0", "call.softcap > 50"},
      {"call.sinks[head]", "call.sinks[kv_head]"},
      {"weights > 0 ? sum[c] / weights : 0.0f", "sum[c] / weights"},
      {"call.v_layout", "call.k_layout"},
      {"call.k + call.k_layout.offset(sequence, page, slot, kv_head)",
       "call.k + int(call.k_layout.offset(sequence, page, slot, kv_head))"},
  };
  for (const auto& [right, wrong] : mistakes) {
    const Verdict verdict = judge.check(edited(naive_of("paged-attn"), right, wrong), kSeed);
    EXPECT_THAT(std::string(to_string(verdict.outcome)), testing::MatchesRegex("incorrect|crashed"))
        << wrong << ": " << verdict.reason;
  }
}

}  // namespace autokernel
