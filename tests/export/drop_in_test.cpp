// Exports of PyTorch code, used from PyTorch. drop_in/check_drop_in.py has the calls.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "autokernel/plan/model_plan.hpp"
#include "cli/product.hpp"
#include "warm_python.hpp"

namespace autokernel {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class DropIn : public Product {
 protected:
  void SetUp() override {
    if (!test_python_has("torch")) GTEST_SKIP() << "needs PyTorch; see scripts/test";
    fs::copy(AUTOKERNEL_SOURCE_DIR "/tests/export/drop_in", path("."), fs::copy_options::recursive);
    python_ = warm_.emplace("torch._dynamo").path();
  }

  void check_from_pytorch(const std::string& suites) const {
    output_of(
        fmt::format("cd 'a b' && cmake -B build && cmake --build build -j2 && cd .. && "
                    "PYTHONPATH='a b:{}/src/torch' {} -m unittest {}",
                    AUTOKERNEL_SOURCE_DIR, python_, suites));
  }

  std::optional<WarmPython> warm_;
  std::string python_;
};

TEST_F(DropIn, StandsInForAFunction) {
  EXPECT_THAT(output_of("autokernel export --target mix.py:mix --kernel mix --rehearsal --no-bench "
                        "--device cpu --out 'a b' --python " +
                        python_),
              HasSubstr("Wrote fast_mix"));
  check_from_pytorch("check_drop_in.Function check_peers");
}

TEST_F(DropIn, ANightIsComparedWithPyTorchAndGoesIntoItsModel) {
  const std::string code = read_file(path("gated.py"));
  write_file(path("night/gated.py"), code);
  fs::copy(path("plan.json"), path("night"));
  // Inductor would take half a minute. This one fails at the size that is not scored.
  write_file(path("part/gated.py"), code + R"(
def _compile_some(function, **options):
    def compiled(module, args, kwargs):
        assert len(args[0]) == 8, "no such luck"
        return [function(module, args, kwargs) for _ in range(9)]
    return compiled
if __name__ == "autokernel_reference":
    torch.compile = _compile_some
)");
  EXPECT_THAT(
      output_of("autokernel run --target part/gated.py:Gated --run night/gated --from gated "
                "--device cpu --launcher env --experiments 0 --tolerance rtol=0.0001 --python " +
                python_),
      AllOf(testing::ContainsRegex("PyTorch +[0-9.]+x the speed of eager"),
            testing::ContainsRegex("Not timed torch.compile at rows_7: .*no such luck"),
            HasSubstr("Tolerance rtol=0.0001, atol=0, of which")));
  EXPECT_EQ(read_run(path("night/gated")).value().peers.value().times.timings.size(), 3);
  EXPECT_THAT(read_file(path("night/gated/report.html")),
              AllOf(HasSubstr("Beside PyTorch"), HasSubstr("rtol=0.0001")));

  const auto card = nlohmann::json::parse(
      output_of("autokernel export --run night --rehearsal --allow-host-code --json --out 'a b'"));
  EXPECT_LT(card.at("proof").at("steps").at(0).at("patched_error"), 1e-6);
  EXPECT_LT(card.at("parts").at("gated").at("budget").at("used"), 1);
  EXPECT_TRUE(card.at("parts").at("untried").is_null());
  EXPECT_EQ(nlohmann::json::parse(read_file(path("a b/fast/fast_gated/speeds.json"))).size(), 2);
  check_from_pytorch("check_drop_in.Model");

  // The proof takes the night's Python even if no Python target has a kernel in the package.
  ModelPlan plan = read_plan(path("night"));
  plan.targets.back() = {.name = "norm", .target = "rmsnorm", .shapes = {{{{"rows", 2}}, 1, 0.1}}};
  write_plan(path("night"), plan);
  const auto run = read_run(path("night/gated")).value();
  write_retraction(
      run.folder,
      {run.best().source_hash, utc_now(), run.info.machine, {.outcome = Outcome::incorrect}});
  warm_.reset();
  const ProcessResult without_it =
      shell("autokernel export --run night --rehearsal --allow-host-code --out c");
  EXPECT_THAT(without_it.output, HasSubstr("no kernel, so the model's own code"));
  EXPECT_THAT(without_it.errors, HasSubstr("cannot start " + python_));
}

}  // namespace
}  // namespace autokernel
