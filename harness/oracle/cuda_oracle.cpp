#include "cuda_oracle.hpp"

namespace autokernel {
namespace {

class CudaOracle : public Oracle {
 public:
  explicit CudaOracle(const TargetKernels& kernels)
      : kernels_(kernels), device_(kernels.device()) {}

  void describe(std::vector<Case>& cases) const override {
    std::vector<ak::SizeFields> sizes;
    sizes.reserve(cases.size());
    for (const Case& size : cases) sizes.push_back(size.fields);
    std::vector<ak::DescribeResult> results(cases.size());
    const long long size_bytes = std::ssize(sizes) * sizeof(ak::SizeFields);
    const long long result_bytes = std::ssize(results) * sizeof(ak::DescribeResult);
    const std::unique_ptr<Buffer> buffer = device_.allocate({size_bytes + result_bytes});
    const ak::DescribeRequest request{buffer->address, buffer->address + size_bytes,
                                      std::ssize(cases)};
    device_.write(request.sizes, sizes.data(), size_bytes);
    kernels_.spread("describe_sizes", request);
    device_.read(request.results, results.data(), result_bytes);
    for (std::size_t i = 0; i < cases.size(); ++i) cases[i].described = results[i];
  }

  ak::SizeFields hidden_size(int kind, std::uint64_t seed, bool small) const override {
    const std::uint64_t own_seed = derive_seed(seed, kernels_.target().hidden_sizes.at(kind).id);
    device_.set_bytes(drawn_->address, 0, sizeof(ak::SizeFields));
    kernels_.spread("draw_hidden_size",
                    ak::HiddenSizeRequest{own_seed, kind, small, drawn_->address});
    return read_value<ak::SizeFields>(device_, drawn_->address);
  }

  void fill_inputs(const ak::TrialRequest& trial, int copies) const override {
    kernels_.spread("fill_trial", trial, copies);
  }

  void compare_outputs(const ak::TrialRequest& trial, int copies) const override {
    kernels_.spread("compare_trial", trial, copies);
  }

 private:
  const TargetKernels& kernels_;
  Device& device_;
  std::unique_ptr<Buffer> drawn_ = device_.allocate({sizeof(ak::SizeFields)});
};

}  // namespace

std::unique_ptr<Oracle> make_cuda_oracle(const TargetKernels& kernels) {
  return std::make_unique<CudaOracle>(kernels);
}

}  // namespace autokernel
