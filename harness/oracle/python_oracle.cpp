// The other side of src/torch/autokernel_torch/oracle.py.
#include "python_oracle.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>
#include <utility>

#include "autokernel/core/rejection.hpp"
#include "exchange_memory.hpp"

namespace autokernel {
namespace {

/// A timed sample is up to a gigabyte of inputs, too much to bring from Python each time. So the
/// device draws them from this many values of each tensor, and Python judges one call in secret.
constexpr long long kPoolElements = 1 << 16;
constexpr long long kPoolBytes = 4 * kPoolElements;
constexpr int kMostCopiesInFull = 2;

/// Where one copy of the tensors lies in the memory that Python shares.
struct Exchange {
  std::vector<long long> bytes;
  std::map<std::string, long long> inputs;
  std::map<std::string, long long> results;
  long long end = 0;
};

class PythonOracle : public Oracle {
 public:
  PythonOracle(const TargetKernels& kernels, std::unique_ptr<Oracle> generated,
               std::unique_ptr<PythonProcess> python)
      : kernels_(kernels),
        target_(kernels.target()),
        device_(kernels.device()),
        generated_(std::move(generated)),
        python_(std::move(python)) {
    python_->ask({{"device", torch_device(device_.id())}});
  }

  /// Python ends before the memory that it maps.
  ~PythonOracle() override { python_.reset(); }

  void describe(std::vector<Case>& cases) const override { generated_->describe(cases); }

  ak::SizeFields hidden_size(int kind, std::uint64_t seed, bool small) const override {
    return generated_->hidden_size(kind, seed, small);
  }

  void fill_inputs(const ak::TrialRequest& trial, int copies) const override {
    const Exchange exchange = exchange_for(trial.size);
    const bool is_timed = trial.round == ak::kPlainRound && trial.thorough == 0;
    const std::vector<int> judged = judged_copies(trial, copies);
    is_declined_ = false;
    if (is_timed || std::ssize(judged) < copies) fill_from_pools(trial, copies, exchange);
    if (is_timed) return;
    for (const int copy : judged) {
      if (copy == judged.front() || trial.seed_step != 0) draw(trial, copy, exchange, 0);
      for (std::size_t i = 0; i < target_.tensors.size(); ++i) {
        if (target_.tensors[i].is_read()) upload(trial, i, copy, exchange);
      }
    }
  }

  void compare_outputs(const ak::TrialRequest& trial, int copies) const override {
    compare(trial, judged_copies(trial, copies));
  }

  void compare_every_copy(const ak::TrialRequest& trial, int copies) const override {
    std::vector<int> all(copies);
    std::iota(all.begin(), all.end(), 0);
    compare(trial, all);
  }

  double test_itself(const Case& size, std::uint64_t seed) const override {
    const nlohmann::json answer = ask(request("self_test", size.fields, seed, {}));
    if (!answer.contains("failure")) return answer.at("worst");
    throw Rejection(Outcome::violation, "{}", answer["failure"].get<std::string>());
  }

  void note_coverage(Verdict& verdict) const override {
    const nlohmann::json answer = ask(request("coverage", {}, 0, {}));
    verdict.unchecked = answer.at("unchecked");
    verdict.has_gaps = answer.at("has_gaps");
    for (const nlohmann::json& size : answer.at("checked_sizes")) {
      std::vector<std::int64_t> fields;
      fields.reserve(size.size());
      for (const std::string& name : target_.size_fields) fields.push_back(size.at(name));
      verdict.checked_sizes.insert(fields);
    }
  }

  double least_bytes(const Case& size, std::uint64_t seed) const override {
    return ask(request("least_bytes", size.fields, seed, {})).value("bytes", 0.0);
  }

 private:
  nlohmann::json ask(const nlohmann::json& request) const {
    device_.finish();
    return python_->ask(request);
  }

  void compare(const ak::TrialRequest& trial, const std::vector<int>& copies) const {
    const Exchange exchange = exchange_for(trial.size);
    auto findings = read_value<ak::Findings>(device_, trial.findings);
    for (const int copy : copies) {
      const nlohmann::json answer = is_declined_ ? nlohmann::json() : judge(trial, copy, exchange);
      // No kernel is wrong on inputs that the user's own code refuses.
      findings.rows_checked += answer.contains("rows") ? answer["rows"].get<unsigned>() : 1;
      if (answer.contains("rows")) add_findings(answer, family_of(trial), findings);
    }
    device_.write(trial.findings, &findings, sizeof findings);
  }

  static int family_of(const ak::TrialRequest& trial) { return std::max(trial.round, 0); }

  static std::vector<int> judged_copies(const ak::TrialRequest& trial, int copies) {
    if (copies > kMostCopiesInFull) {
      return {static_cast<int>(derive_seed(trial.seed, "judged copy") % copies)};
    }
    return copies == 1 ? std::vector{0} : std::vector{0, 1};
  }

  Exchange exchange_for(const ak::SizeFields& size) const {
    if (!latest_ || bytes_of(latest_->fields) != bytes_of(size)) {
      std::vector<Case> cases = {{.fields = size}};
      describe(cases);
      latest_ = cases.front();
    }
    Exchange exchange;
    long long& end = exchange.end;
    for (const TensorInfo& tensor : target_.tensors) {
      const long long bytes = latest_->described.description.tensors[exchange.bytes.size()].bytes;
      exchange.bytes.push_back(bytes);
      const auto place = [&] { return std::exchange(end, end + round_up(bytes, 256)); };
      if (tensor.is_read()) exchange.inputs[tensor.name] = place();
      if (tensor.is_written()) exchange.results[tensor.name] = place();
    }
    memory_.reserve(end);
    return exchange;
  }

  bool is_scored(const ak::SizeFields& size) const {
    return std::ranges::any_of(target_.sizes(device_.machine().is_cpu).scored, [&](auto& scored) {
      return std::equal(scored.fields.begin(), scored.fields.end(), size.values);
    });
  }

  nlohmann::json request(const char* call, const ak::SizeFields& size, std::uint64_t seed,
                         const Exchange& exchange) const {
    nlohmann::json fields;
    for (std::size_t i = 0; i < target_.size_fields.size(); ++i) {
      fields[target_.size_fields[i]] = size.values[i];
    }
    return {{"call", call},
            {"size", fields},
            {"seed", seed >> 2},  // PyTorch takes 63 bits, and some is added.
            {"may_decline", !is_scored(size)},
            {"inputs", exchange.inputs},
            {"results", exchange.results}};
  }

  /// Has Python write a set of inputs. Returns those of which it wrote only a pool.
  std::set<std::string> draw(const ak::TrialRequest& trial, int copy, const Exchange& exchange,
                             long long pool_elements) const {
    const std::uint64_t seed = derive_seed(trial.seed, std::to_string(copy));
    nlohmann::json asked = request("fill", trial.size, seed, exchange);
    asked["family"] = family_of(trial);
    asked["pool"] = pool_elements;
    const nlohmann::json answer = ask(asked);
    if (answer.contains("sampled")) return answer["sampled"];
    is_declined_ = true;
    memory_.clear(exchange.end);
    return {};
  }

  void upload(const ak::TrialRequest& trial, std::size_t tensor, int copy,
              const Exchange& exchange) const {
    memory_.copy_to(trial.tensors[tensor] + copy * trial.copy_stride_bytes[tensor],
                    exchange.inputs.at(target_.tensors[tensor].name), exchange.bytes[tensor]);
  }

  void fill_from_pools(const ak::TrialRequest& trial, int copies, const Exchange& exchange) const {
    const std::set<std::string> sampled = draw(trial, -1, exchange, kPoolElements);
    for (std::size_t i = 0; i < target_.tensors.size(); ++i) {
      const TensorInfo& tensor = target_.tensors[i];
      if (!tensor.is_read()) continue;
      const ak::SpanRequest span{.begin = trial.tensors[i],
                                 .bytes = exchange.bytes[i],
                                 .copy_stride_bytes = trial.copy_stride_bytes[i],
                                 .value = derive_seed(trial.seed, tensor.name)};
      if (!sampled.contains(tensor.name)) {
        upload(trial, i, 0, exchange);
        for (int copy = 1; copy < copies; ++copy) {
          device_.copy(span.begin + copy * span.copy_stride_bytes, span.begin, span.bytes);
        }
        continue;
      }
      const int width = tensor.dtype.bytes;
      const long long elements = std::min(kPoolElements, span.bytes / width);
      memory_.copy_to(pool_->address, exchange.inputs.at(tensor.name), elements * width);
      kernels_.spread("autokernel_redraw", ak::RedrawRequest{span, pool_->address, elements, width},
                      copies);
    }
  }

  /// Python sees the inputs as the kernel did, with the harness's own changes to them.
  nlohmann::json judge(const ak::TrialRequest& trial, int copy, const Exchange& exchange) const {
    for (std::size_t i = 0; i < target_.tensors.size(); ++i) {
      const TensorInfo& tensor = target_.tensors[i];
      const auto download = [&](ak::Address first_copy, long long place) {
        memory_.copy_from(first_copy + copy * trial.copy_stride_bytes[i], place, exchange.bytes[i]);
      };
      if (tensor.is_read()) download(trial.before[i], exchange.inputs.at(tensor.name));
      if (tensor.is_written()) download(trial.tensors[i], exchange.results.at(tensor.name));
    }
    nlohmann::json asked =
        request("compare", trial.size, derive_seed(trial.seed, "noise"), exchange);
    // The harness may have made these inputs extreme, or a matrix singular.
    if (trial.round == ak::kPlainRound && trial.thorough != 0) asked["may_decline"] = true;
    asked["scalars"] = nlohmann::json::object();
    for (std::size_t i = 0; i < target_.scalars.size(); ++i) {
      asked["scalars"][target_.scalars[i].name] = trial.scalars[i];
    }
    return ask(asked);
  }

  void add_findings(const nlohmann::json& answer, int family, ak::Findings& findings) const {
    const auto raise = [](int& most, int value) { most = std::max(most, value); };
    const float worst = answer.at("worst").is_null() ? INFINITY : answer["worst"].get<float>();
    raise(findings.worst_error_bits[family], std::bit_cast<int>(worst));
    findings.disturbed += answer.at("wrote_gaps").get<bool>() ? 1 : 0;
    if (answer.at("wrong_rows") == 0) return;
    findings.rows_wrong += answer["wrong_rows"].get<unsigned>();
    const auto thousandths = [&](const char* key) {
      return static_cast<int>(1000 * answer.at(key).get<double>());
    };
    raise(findings.first_wrong_from_end, 1000 - thousandths("first_wrong"));
    raise(findings.last_wrong, thousandths("last_wrong"));
    const std::set<std::string> wrong = answer.at("wrong_tensors");
    for (std::size_t i = 0; i < target_.tensors.size(); ++i) {
      if (wrong.contains(target_.tensors[i].name)) findings.wrong_tensors |= 1ULL << i;
    }
  }

  const TargetKernels& kernels_;
  const Target& target_;
  Device& device_;
  std::unique_ptr<Oracle> generated_;
  std::unique_ptr<Buffer> pool_ = device_.allocate({kPoolBytes});
  std::unique_ptr<PythonProcess> python_;
  mutable ExchangeMemory memory_{device_, *python_};
  mutable std::optional<Case> latest_;
  mutable bool is_declined_ = false;  ///< The user's code would not make the latest inputs.
};

}  // namespace

std::unique_ptr<PythonProcess> start_reference(const Target& target) {
  if (!target.is_python()) return nullptr;
  auto python =
      std::make_unique<PythonProcess>(target.python, "autokernel_torch.oracle", target.files);
  python->ask(nlohmann::json::object());
  return python;
}

std::unique_ptr<Oracle> make_python_oracle(const TargetKernels& kernels,
                                           std::unique_ptr<Oracle> generated,
                                           std::unique_ptr<PythonProcess> python) {
  if (!python) python = start_reference(kernels.target());
  return std::make_unique<PythonOracle>(kernels, std::move(generated), std::move(python));
}

}  // namespace autokernel
