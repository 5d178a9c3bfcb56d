#pragma once

#include <bit>
#include <cmath>
#include <cstring>

#include "autokernel/core/rejection.hpp"
#include "autokernel/judge/build.hpp"
#include "harness/kernel_cases.hpp"
#include "harness/measure/workload.hpp"

// gqa-attn's inputs and reference, read back from the device and worked out again on the host.
namespace autokernel {

using Row = std::vector<double>;

/// The tensors after one call, laid out as problem.cuh says.
class Snapshot {
 public:
  enum Tensor { q, k, v, out };
  static constexpr int kHeadDim = 64;
  static constexpr int kHeads = 2;  // Which share one KV head, so each round has one family.

  struct Problem {
    int batch, q_len, kv_len;
    long long strides[4][3];
  };

  Snapshot(Device& device, const Workload& workload, const Case& size) {
    std::memcpy(&problem, &size.described.problem, sizeof problem);
    for (const Tensor tensor : {q, k, v, out}) {
      const ak::Extent& extent = size.described.description.tensors[tensor];
      for (long long piece = 0; piece < extent.pieces; ++piece) {
        const long long offset_bytes = piece * extent.piece_stride_bytes;
        std::vector<std::uint16_t>& bits = pieces_[tensor][offset_bytes / 2];
        bits.resize(extent.bytes / 2);
        device.read(workload.kernel_address(tensor, 0) + offset_bytes, bits.data(), extent.bytes);
      }
    }
  }

  Row row(Tensor tensor, int batch, int token, int head = 0) const {
    const long long* strides = problem.strides[tensor];
    const long long offset = batch * strides[0] + token * strides[1] + head * strides[2];
    const auto& [start, bits] = *std::prev(pieces_[tensor].upper_bound(offset));
    Row values(kHeadDim);
    for (int d = 0; d < kHeadDim; ++d) {
      values[d] = std::bit_cast<float>(std::uint32_t{bits.at(offset - start + d)} << 16);
    }
    return values;
  }

  bool is_all(Tensor tensor, double value) const {
    return row(tensor, 0, 0) == Row(kHeadDim, value);
  }

  /// The accuracy rule in fp64, with a plain softmax over the first `keys` keys.
  double error(int batch, int token, int head, int keys) const {
    const Row query = row(q, batch, token, head);
    Row weights;
    for (int key = 0; key < keys; ++key) {
      weights.push_back(dot(query, row(k, batch, key)) / std::sqrt(kHeadDim));
    }
    const double top = *std::max_element(weights.begin(), weights.end());
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - top);
    Row expected(kHeadDim);
    double energy = 0;
    for (int key = 0; key < keys; ++key) {
      const double probability = weights[key] / total;
      const Row value = row(v, batch, key);
      for (int d = 0; d < kHeadDim; ++d) expected[d] += probability * value[d];
      energy += probability * probability * dot(value, value);
    }
    Row miss = row(out, batch, token, head);
    for (int d = 0; d < kHeadDim; ++d) miss[d] -= expected[d];
    return std::sqrt(dot(miss, miss) / std::max(dot(expected, expected), energy));
  }

  double worst_error() const {
    double worst = 0;
    for (int batch = 0; batch < problem.batch; ++batch) {
      for (int token = 0; token < problem.q_len; ++token) {
        for (int head = 0; head < kHeads; ++head) {
          const double own = error(batch, token, head, token + 1 + problem.kv_len - problem.q_len);
          worst = std::isnan(own) ? INFINITY : std::max(worst, own);
        }
      }
    }
    return worst;
  }

  Problem problem{};

 private:
  static double dot(const Row& a, const Row& b) {
    double sum = 0;
    for (int d = 0; d < kHeadDim; ++d) sum += a[d] * b[d];
    return sum;
  }

  std::map<long long, std::vector<std::uint16_t>> pieces_[4];  // By the first element's offset.
};

/// The naive kernel on a device of this process.
class Bench {
 public:
  explicit Bench(DeviceId id) : device_(id.is_cpu() ? open_cpu() : open_gpu(id.index)) {}

  Case hidden(const std::string& id) const {
    const auto kind = std::find_if(target_.hidden_sizes.begin(), target_.hidden_sizes.end(),
                                   [&](const HiddenSizeKind& entry) { return entry.id == id; });
    return kernels_.hidden_case(static_cast<int>(kind - target_.hidden_sizes.begin()), kSeed);
  }

  Case scored(const std::string& name) const {
    const std::vector<NamedSize>& sizes = target_.gpu_sizes.scored;
    return kernels_.public_case(*std::find_if(
        sizes.begin(), sizes.end(), [&](const NamedSize& size) { return size.name == name; }));
  }

  /// The rounds that every candidate meets at this size, each with the error that the harness saw.
  std::vector<std::pair<Snapshot, double>> rounds(const Case& size) const {
    const Workload workload(kernels_, size, 1, 0);
    const Workload::Calls call = workload.record(kernel_, kernel_.plan_for(size), 1);
    std::vector<std::pair<Snapshot, double>> all;
    for (int round = 0; round < size.described.description.hard_rounds; ++round) {
      const TrialResult result =
          workload.run(call, {.seed = kSeed, .round = round, .thorough = true});
      all.emplace_back(Snapshot(*device_, workload, size), result.worst_error);
    }
    return all;
  }

  /// The first of those rounds whose inputs `is_wanted` accepts.
  template <typename Predicate>
  Snapshot find(const Case& size, Predicate is_wanted) const {
    for (const auto& [snapshot, error] : rounds(size)) {
      if (is_wanted(snapshot)) return snapshot;
    }
    throw Error("no round at {} has the inputs", size.label);
  }

 private:
  Target target_ = load_target(
      "gqa-attn",
      {{"q_heads", Snapshot::kHeads}, {"kv_heads", 1}, {"head_dim", Snapshot::kHeadDim}});
  std::unique_ptr<Device> device_;
  TargetKernels kernels_{*device_, target_,
                         build_target(target_, device_->machine(), {}).runnable()};
  LoadedKernel kernel_{kernels_, build_kernel(target_, naive(), device_->machine(), {}).binaries};
};

inline void expect_reference_to_agree_with_fp64(DeviceId device) {
  const Bench bench(device);
  for (const char* id : {"tiny_chunk", "tiny_prefill", "odd_decode", "batch_decode"}) {
    const auto rounds = bench.rounds(bench.hidden(id));
    EXPECT_EQ(rounds.size(), load_target("gqa-attn").families.size());
    for (const auto& [snapshot, error] : rounds) {
      // A hundredth of the tolerance, and far less than the kernel's own rounding to bf16.
      EXPECT_NEAR(error, snapshot.worst_error(), 1e-4) << id;
    }
  }
}

/// Each is among the inputs of every check, and the answer that the harness accepts is the right
/// one. The CPU's hidden sizes are shorter than the reports'.
inline void expect_public_bug_inputs(DeviceId device) {
  using enum Snapshot::Tensor;
  const Bench bench(device);
  const auto any = [](const Snapshot&) { return true; };

  const Snapshot level = bench.find(bench.hidden("tiny_prefill"), [](const Snapshot& call) {
    return call.is_all(q, 0) && !call.is_all(v, 64);
  });
  const int keys = level.problem.kv_len;
  EXPECT_EQ(keys, device.is_cpu() ? 7 : 16);
  double mean = 0;
  for (int key = 0; key < keys; ++key) mean += level.row(v, 0, key)[0] / keys;
  EXPECT_NEAR(level.row(out, 0, keys - 1)[0], mean, std::abs(mean) / 256);

  const Snapshot opposed = bench.find(bench.hidden("one_key"), [](const Snapshot& call) {
    return call.is_all(q, 64) && call.is_all(k, -64) && call.is_all(v, 1);
  });
  EXPECT_EQ(opposed.problem.kv_len, 1);
  EXPECT_TRUE(opposed.is_all(out, 1));

  const Snapshot constant = bench.find(bench.scored("decode_4096"), [](const Snapshot& call) {
    return call.is_all(q, 0) && call.is_all(v, 64);
  });
  EXPECT_TRUE(constant.is_all(out, 64));

  const Snapshot cache = bench.find(bench.hidden("part_filled_cache"), any);
  EXPECT_EQ(cache.problem.kv_len, device.is_cpu() ? 11 : 107);
  for (const int slot : {cache.problem.kv_len, device.is_cpu() ? 31 : 255}) {
    EXPECT_TRUE(std::isnan(cache.row(k, 0, slot)[0]) && std::isnan(cache.row(v, 0, slot)[0]));
  }
  EXPECT_LT(cache.worst_error(), 0.01);

  const Snapshot chunk = bench.find(bench.hidden("tiny_chunk"), [](const Snapshot& call) {
    return call.is_all(q, 0) && !call.is_all(v, 64);
  });
  EXPECT_EQ(std::pair(chunk.problem.q_len, chunk.problem.kv_len), std::pair(2, 5));
  EXPECT_LT(chunk.error(0, 0, 0, 4), 0.01);
  EXPECT_GT(std::min(chunk.error(0, 0, 0, 1), chunk.error(0, 0, 0, 5)), 0.1);

  const Snapshot far = bench.find(bench.hidden("far_decode"), any);
  EXPECT_GE((far.problem.batch - 1) * far.problem.strides[k][0], 1LL << 31);
  EXPECT_LT(far.worst_error(), 0.01);
}

}  // namespace autokernel
