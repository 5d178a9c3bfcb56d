#include <nlohmann/json.hpp>

#include "remote.hpp"

namespace autokernel {
namespace {

class RemoteJudge : public Judge {
 public:
  RemoteJudge(Target target, const JudgeOptions& options)
      : target_(std::move(target)),
        link_(options),
        machine_(link_.ask(request_about(target_, "open"))) {}

  const Machine& machine() const override { return machine_; }

  Verdict check(const SourceTree& kernel, std::uint64_t seed) override {
    return judge("check", {{"kernel", kernel}, {"seed", seed}});
  }

  Verdict bench(const SourceTree& kernel, std::uint64_t seed, bool sustained) override {
    return judge("bench", {{"kernel", kernel}, {"seed", seed}, {"sustained", sustained}});
  }

  Verdict compare(const SourceTree& candidate, const SourceTree& parent, std::uint64_t seed,
                  const std::set<std::string>& judged_code) override {
    return judge(
        "compare",
        {{"kernel", candidate}, {"parent", parent}, {"seed", seed}, {"judged_code", judged_code}});
  }

  void always_check(const std::vector<std::string>& failing_cases) override {
    failing_cases_ = failing_cases;
  }

  Profile profile(const SourceTree& kernel, const std::vector<std::string>& sizes) override {
    return ask("profile", {{"kernel", kernel}, {"sizes", sizes}});
  }

 private:
  Verdict judge(const std::string& job, nlohmann::json details) {
    details["failing_cases"] = failing_cases_;
    const nlohmann::json answer = ask(job, details);
    Verdict verdict = answer;
    verdict.failing_case = answer.at("failing_case");
    verdict.skipped_nvcc_build = answer.at("skipped_nvcc_build");
    return verdict;
  }

  nlohmann::json ask(const std::string& job, const nlohmann::json& details) {
    nlohmann::json request = request_about(target_, job);
    request.update(details);
    // A scheduler may pick another node each time.
    request["machine"] = machine_;
    return link_.ask(std::move(request));
  }

  Target target_;
  Link link_;
  Machine machine_;
  std::vector<std::string> failing_cases_;
};

}  // namespace

nlohmann::json request_about(const Target& target, const std::string& job) {
  return {{"job", job},
          {"target_files", target.files},
          {"ptx_headers", target.ptx_headers},
          {"parameters", target.parameters}};
}

std::unique_ptr<Judge> make_remote_judge(const Target& target, const JudgeOptions& options) {
  return std::make_unique<RemoteJudge>(target, options);
}

}  // namespace autokernel
