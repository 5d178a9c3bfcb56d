// q4k-matvec's weights, decoded again by the gguf Python package.
#include <cmath>
#include <cstring>

#include "autokernel/judge/build.hpp"
#include "autokernel/support/process.hpp"
#include "harness/measure/workload.hpp"
#include "harness/target_cases.hpp"
#include "test_python.hpp"

namespace autokernel {
namespace {

constexpr int kQ4kRows = 24;
constexpr int kQ4kColumns = 768;
constexpr long long kQ4kWeights = 1LL * kQ4kRows * kQ4kColumns;

constexpr const char* kDecodeKernel = R"(
struct Request { const ak::Block* blocks; float* weights; long long count; };
extern "C" __global__ void decode(const Request request) {
  for (int i = 0; i < request.count; ++i) {
    request.weights[i] = request.blocks[i / 256].weight(i % 256);
  }
}
)";

constexpr const char* kDecodeScript = R"(
import sys, gguf, numpy
blocks = numpy.frombuffer(sys.stdin.buffer.read(), numpy.uint8)
sys.stdout.buffer.write(gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q4_K).tobytes())
)";

ProcessResult run_python(const std::string& script, std::string input) {
  return run_process({.command = {test_python(), "-c", script}, .input = std::move(input)});
}

std::vector<float> read_floats(Device& device, ak::Address address, std::size_t count) {
  std::vector<float> values(count);
  device.read(address, values.data(), count * sizeof(float));
  return values;
}

TEST(Q4k, DecodesEveryFamilyAsGgufDoes) {
  if (!test_python_has("gguf")) GTEST_SKIP() << "There is no gguf package. Run scripts/test.";
  const Target target = load_target("q4k-matvec");
  const std::unique_ptr<Device> device = open_cpu();
  const TargetKernels kernels(*device, target,
                              build_target(target, device->machine(), {}).runnable());
  SourceTree source = naive_of(target.name);
  source["kernel.cu"] += kDecodeKernel;
  const LoadedKernel kernel(kernels, build_kernel(target, source, device->machine(), {}).binaries);
  const Case size = kernels.public_case({"probe", {kQ4kRows, kQ4kColumns}});
  const Workload workload(kernels, size, 1, 0);
  const Workload::Calls call = workload.record(kernel, kernel.plan_for(size), 1);
  const std::unique_ptr<Buffer> decoded = device->allocate({kQ4kWeights * sizeof(float)});

  for (int round = 0; round < size.described.description.hard_rounds; ++round) {
    SCOPED_TRACE(target.families.at(round).name);
    workload.run(call, {.seed = kSeed + round, .round = round, .thorough = true});
    std::string blocks(size.described.description.tensors[0].bytes, '\0');
    device->read(workload.kernel_address(0, 0), blocks.data(), blocks.size());
    const ProcessResult gguf = run_python(kDecodeScript, blocks);
    ASSERT_EQ(gguf.output.size(), kQ4kWeights * sizeof(float)) << gguf.errors;
    std::vector<float> expected(kQ4kWeights);
    std::memcpy(expected.data(), gguf.output.data(), gguf.output.size());

    device->launch({.module = kernel.module(),
                    .name = "decode",
                    .argument = bytes_of(workload.kernel_address(0, 0)) +
                                bytes_of(decoded->address) + bytes_of(kQ4kWeights)});
    EXPECT_EQ(read_floats(*device, decoded->address, kQ4kWeights), expected);

    // The y that the harness has just accepted is the product of gguf's matrix.
    const std::vector<float> x = read_floats(*device, workload.kernel_address(1, 0), kQ4kColumns);
    const std::vector<float> y = read_floats(*device, workload.kernel_address(2, 0), kQ4kRows);
    for (int row = 0; row < kQ4kRows; ++row) {
      double sum = 0;
      double magnitude = 0;
      for (int column = 0; column < kQ4kColumns; ++column) {
        const double product = double{expected[row * kQ4kColumns + column]} * x[column];
        sum += product;
        magnitude += std::abs(product);
      }
      EXPECT_NEAR(y[row], sum, 1e-6 * magnitude);
    }
  }
}

}  // namespace
}  // namespace autokernel
