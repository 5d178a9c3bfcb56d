#pragma once

// The stages in shared memory through which the producer's TMA loads feed the consumers' MMAs.

#include <autokernel/ptx/wgmma.cuh>

// A swizzled row has 128 bytes. Inputs and output move in panels of that width.
// https://docs.nvidia.com/cuda/parallel-thread-execution/#tensor-swizzling-modes
constexpr int kPanelColumns = 64;
template <int kRows>
using Panel = __nv_bfloat16[kRows][kPanelColumns];

enum Map { kMapA, kMapB, kMapC };

__host__ __device__ inline ak::TensorMapConfig map_of(ak::Tensor tensor, long long rows,
                                                      long long columns, int box_rows,
                                                      int promotion_bytes) {
  return {.tensor = tensor,
          .element_bytes = 2,
          .rank = 2,
          .dims = {columns, rows},
          .stride_bytes = {2 * columns},
          .box = {kPanelColumns, box_rows},
          .swizzle_bytes = 128,
          .l2_promotion_bytes = promotion_bytes};
}

struct PipelineState {
  int stage = 0;
  int parity = 0;
};

// For a tile of kRows by kColumns. A stage holds one step along k, of kStepPanels panels.
template <int kRows, int kColumns, int kStepPanels, int kMostBytes>
struct Pipeline {
  struct Stage {
    Panel<kRows> a[kStepPanels];
    Panel<kColumns> b[kStepPanels];
  };
  static constexpr int kStages = kMostBytes / sizeof(Stage);

  // A stage is empty once this many warps have arrived.
  __device__ void init_barriers(int warps) {
    for (ptx::Mbarrier& barrier : stage_full) ptx::mbarrier_init(barrier, 1);
    for (ptx::Mbarrier& barrier : stage_empty) ptx::mbarrier_init(barrier, warps);
    ptx::fence_mbarrier_init();
  }

  // Returns where it was.
  __device__ static PipelineState advance(PipelineState& state) {
    const PipelineState before = state;
    if (++state.stage == kStages) state = {0, state.parity ^ 1};
    return before;
  }

  // Waits for the next stage, starts a warpgroup's MMAs on it, and returns the stage.
  __device__ int issue_mmas(PipelineState& state, int warpgroup, float (&accumulator)[kColumns / 2],
                            bool accumulate) {
    const auto [stage, parity] = advance(state);
    const auto& [a, b] = stages[stage];
    ptx::mbarrier_wait(stage_full[stage], parity);
    ptx::wgmma_fence();
#pragma unroll
    for (int column = 0; column < kStepPanels * kPanelColumns; column += 16) {
      const int panel = column / kPanelColumns;
      const int within = column % kPanelColumns * 2;
      ptx::wgmma_ss(
          accumulator,
          ptx::descriptor(ptx::shared_matrix(a[0][64 * warpgroup]), panel * sizeof a[0] + within),
          ptx::descriptor(ptx::shared_matrix(b), panel * sizeof b[0] + within),
          accumulate || column > 0);
    }
    ptx::wgmma_commit_group();
    return stage;
  }

  Stage stages[kStages];
  ptx::Mbarrier stage_full[kStages];
  ptx::Mbarrier stage_empty[kStages];
};
