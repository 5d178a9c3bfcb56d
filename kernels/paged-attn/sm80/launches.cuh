#pragma once

// The plan sees only bounds, so each kernel reads the real lengths and deals out its own work.
// Sequences with a few query rows go to `decode`, the others to `prefill`. Both may split a
// sequence's keys, and `combine` merges the parts.

#include "combine.cuh"
#include "decode.cuh"
#include "long_sequences.cuh"

__host__ __device__ inline void launch_any_batch(const ak::Problem& problem, const ak::Gpu& gpu,
                                                 ak::Plan& plan) {
  const int most_rows = problem.max_q_len * ak::kGroup;
  const bool has_prefill = most_rows > decode::kRows;
  // A lone sequence that may be long is not worth a launch for the case that it is not.
  const bool has_decode = !has_prefill || (problem.batch > 1 && ak::kGroup <= decode::kRows);

  Division division;
  if (has_decode) decode::divide(problem, gpu, division);
  if (has_prefill) long_sequences::divide(problem, gpu, division);
  plan.scratch_bytes = division.scratch_bytes();
  if (has_decode) decode::launch(gpu, division, plan);
  if (has_prefill) long_sequences::launch(problem, gpu, division, plan);
  combine::launch(division, plan);
}
