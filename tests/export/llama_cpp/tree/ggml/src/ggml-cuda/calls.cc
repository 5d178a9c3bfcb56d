// Makes calls of many kinds, and prints for each whether the hook left it, or got it right or wrong.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

#include "autokernel/hook/form.hpp"
#include "common.cuh"

constexpr int kRows = 20;
constexpr int kColumns = 512;

struct Block {
  uint16_t unit = 0x1400;  // 1 / 1024
  int8_t quants[32];
};

struct Call {
  explicit Call(int vectors) {
    std::mt19937 random;
    for (auto* blocks : {memory.weights, memory.gate}) {
      for (int i = 0; i < kRows * kColumns; ++i) blocks[i / 32].quants[i % 32] = random() % 255 - 127;
    }
    // ggml rounds x to whole units, and the unit to fp16. These units lie 3/8 of a step to either
    // side of an odd fp16 number, so that keeping any other number of bits changes the result.
    constexpr float kStep = 0x1p-17f;
    constexpr float kUnit = 1025 * kStep;
    for (int i = 0; i < 8 * kColumns; ++i) {
      const int units = i % 32 == 0 ? 127 : int(random() % 255) - 127;
      memory.x[i] = units * (kUnit + (i / 32 % 2 == 0 ? 3 : -3) * kStep / 8);
      rounded_x[i] = units * kUnit;
    }
    for (float* values : {memory.bias, memory.gate_bias, memory.y}) {
      std::generate_n(values, 8 * kRows, [&] { return random() % 100 / 50.0f; });
    }
    for (ggml_tensor* tensor : {&x, &y, &bias, &gate_bias}) {
      tensor->ne[1] = vectors;
      tensor->bytes = sizeof(float) * tensor->ne[0] * vectors;
    }
  }

  void add_gate(ggml_glu_op kind) {
    fusion.gate = &gate;
    fusion.glu_op = kind;
  }

  void add_biases() {
    fusion.x_bias = &bias;
    fusion.gate_bias = &gate_bias;
  }

  void make_trial(bool is_hooked, int vectors) {
    trial = {{GGML_TYPE_Q8_0, kRows, kColumns, vectors}, is_hooked};
    weights.name = autokernel::kTrialName;
    weights.extra = &trial;
  }

  double exact(int at) const {
    const auto product = [&](const Block* blocks, const ggml_tensor* added) {
      double sum = added ? static_cast<float*>(added->data)[at] : 0;
      for (int i = 0; i < kColumns; ++i) {
        sum += blocks[(at % kRows * kColumns + i) / 32].quants[i % 32] / 1024.0 *
               rounded_x[at / kRows * kColumns + i];
      }
      return sum;
    };
    const double up = product(memory.weights, fusion.x_bias);
    const double g = product(memory.gate, fusion.gate_bias);
    if (!fusion.gate) return up;
    if (fusion.glu_op == GGML_GLU_OP_SWIGLU) return up * g / (1 + std::exp(-g));
    return up * g / 2 * (1 + std::tanh(0.79788456 * (g + 0.044715 * g * g * g)));
  }

  const char* outcome() {
    std::vector<double> expected;
    for (int at = 0; at < kRows * std::min<int>(y.ne[1], 8); ++at) expected.push_back(exact(at));
    ggml_backend_cuda_context context;
    if (y.ne[1] > 3) {
      ggml_cuda_mul_mat_q_few(context, &weights, &x, experts, &y);
    } else {
      ggml_cuda_mul_mat_vec_q(context, &weights, &x, experts, &y, y.ne[1] == 1 ? &fusion : nullptr);
    }
    if (context.has_left_a_call) return "left";
    const auto is_near = [](double a, double b) { return std::fabs(a - b) < 2e-5; };
    const bool is_right =
        std::equal(expected.begin(), expected.end(), static_cast<float*>(y.data), is_near);
    return is_right ? "right" : "wrong";
  }

  struct {
    alignas(128) Block weights[kRows * kColumns / 32];
    alignas(128) Block gate[kRows * kColumns / 32];
    alignas(128) float x[8 * kColumns];
    alignas(128) float bias[8 * kRows];
    alignas(128) float gate_bias[8 * kRows];
    alignas(128) float y[8 * kRows];
  } memory;
  float rounded_x[8 * kColumns];
  Buffer buffer;
  ggml_tensor weights{GGML_TYPE_Q8_0, {kColumns, kRows, 1, 1}, memory.weights, 0, &buffer};
  ggml_tensor gate{GGML_TYPE_Q8_0, {kColumns, kRows, 1, 1}, memory.gate, 0, &buffer};
  ggml_tensor x{GGML_TYPE_F32, {kColumns, 1, 1, 1}, memory.x};
  ggml_tensor bias{GGML_TYPE_F32, {kRows, 1, 1, 1}, memory.bias};
  ggml_tensor gate_bias{GGML_TYPE_F32, {kRows, 1, 1, 1}, memory.gate_bias};
  ggml_tensor y{GGML_TYPE_F32, {kRows, 1, 1, 1}, memory.y};
  const ggml_tensor* experts = nullptr;
  ggml_cuda_mm_fusion_args_host fusion{};
  autokernel::Trial trial;
};

#define CALL(name, vectors, ...)               \
  {                                            \
    Call c(vectors);                           \
    __VA_ARGS__;                               \
    std::printf("%s %s\n", name, c.outcome()); \
  }

int main() {
  CALL("plain", 1)
  CALL("by_3", 3)
  CALL("by_8", 8)
  CALL("bias", 1, c.fusion.x_bias = &c.bias)
  CALL("silu", 1, c.add_gate(GGML_GLU_OP_SWIGLU))
  CALL("gelu_with_biases", 1, c.add_gate(GGML_GLU_OP_GEGLU), c.add_biases())
  CALL("silu_over_x", 1, c.add_gate(GGML_GLU_OP_SWIGLU), c.y.data = c.memory.x + 32)
  CALL("bias_in_place", 1, c.fusion.x_bias = &c.y)

  CALL("never_by_9", 9)
  CALL("never_experts", 1, c.experts = &c.x)
  CALL("never_other_type", 1, c.weights.type = GGML_TYPE_Q2_K)
  CALL("never_short_rows", 1, c.weights.ne[0] = c.x.ne[0] = 288)
  CALL("never_stacked_weights", 1, c.weights.ne[2] = 2)
  CALL("never_stacked_x", 1, c.x.ne[3] = 2)
  CALL("never_gaps_in_weights", 1, c.weights.has_gaps = true)
  CALL("never_gaps_in_x", 3, c.x.has_gaps = true)
  CALL("never_gaps_in_y", 3, c.y.has_gaps = true)
  CALL("never_unaligned", 1, c.x.data = c.memory.x + 4)
  CALL("never_a_cache", 1, c.weights.view_src = &c.gate)
  CALL("never_computed_weights", 1, c.weights.op = GGML_OP_CPY)
  CALL("never_copied_in", 1, c.buffer.usage = GGML_BACKEND_BUFFER_USAGE_COMPUTE)
  CALL("never_on_the_host", 1, c.buffer.is_host = true)
  CALL("never_split_rows", 1, c.weights.extra = &c)
  CALL("never_other_gate", 1, c.add_gate(GGML_GLU_OP_REGLU))
  CALL("never_gate_of_other_type", 1, c.add_gate(GGML_GLU_OP_SWIGLU), c.gate.type = GGML_TYPE_Q2_K)
  CALL("never_lone_gate_bias", 1, c.add_gate(GGML_GLU_OP_SWIGLU), c.fusion.gate_bias = &c.bias)
  CALL("never_broadcast_bias", 1, c.fusion.x_bias = &c.bias, c.bias.ne[0] = 1)
  CALL("never_newer_operand", 1, c.fusion.newer_operand = &c.bias)
  CALL("never_newer_limit", 1, c.fusion.newer_limit = 0)
  CALL("never_stock_side_of_a_trial", 1, c.make_trial(false, 1))
  CALL("never_part_of_a_trial", 1, c.make_trial(true, 2))

  CALL("trial", 2, c.make_trial(true, 2))
}
