// A run whose copy of the PTX headers is not the shipped one, as after an upgrade.
#include "autokernel/spec/target_folder.hpp"
#include "cli/product.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;

class OtherPtxHeaders : public Product {
 protected:
  /// Starts the run, and then makes it one that began with `text` as its sm80.cuh.
  void start_run(const std::string& flags, const std::string& text) const {
    output_of("autokernel run --run r --target rmsnorm --device cpu --experiments 0 " + flags);
    const std::string hash = hash_target(read_target_folder(path("r/target")));
    write_file(path("r/target/autokernel/ptx/sm80.cuh"), text);
    write_file(path("r/run.json"), replace_all(read_file(path("r/run.json")), hash,
                                               hash_target(read_target_folder(path("r/target")))));
  }
};

TEST_F(OtherPtxHeaders, RunNativelyOnlyWithConsentAndAreExported) {
  start_run("--provider sweep", "// Anything.\n");
  expect_refusal("autokernel run --run r --provider sweep", "--allow-host-code");
  expect_refusal("autokernel replay 0 --run r --device cpu", "--allow-host-code");
  output_of("autokernel export --run r --out out --no-bench --capability 90");
  EXPECT_EQ(read_file(path("out/src/autokernel/ptx/sm80.cuh")), "// Anything.\n");
}

TEST_F(OtherPtxHeaders, AreWhatAWorkerBehindALauncherCompiles) {
  SourceTree kernel = embedded_tree("kernels/rmsnorm/naive");
  kernel["kernel.cu"] += "#include <autokernel/ptx/sm80.cuh>\n";
  write_kernel_folder(path("start"), kernel);
  start_run("--provider sweep --from start", "#error the copy of the run\n");
  EXPECT_THAT(output_of("autokernel replay 0 --run r --device cpu --allow-host-code "
                        "--launcher env",
                        1),
              HasSubstr("the copy of the run"));
}

}  // namespace
}  // namespace autokernel
