// A user's PyTorch file as the target. tests/torch has the rule of accuracy and the kinds of file.
#include "autokernel/spec/python_source.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "product.hpp"
#include "warm_python.hpp"

namespace autokernel {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

const fs::path kRepository = AUTOKERNEL_SOURCE_DIR;

class PythonTarget : public Product {
 protected:
  void SetUp() override {
    if (!test_python_has("torch")) GTEST_SKIP() << "needs PyTorch; see scripts/test";
  }

  static SourceTree kernel_for(const std::string& example, const std::string& from = "",
                               const std::string& to = "") {
    SourceTree kernel = read_kernel_folder(kRepository / "tests/torch/kernels" / example);
    EXPECT_THAT(kernel["kernel.cu"], HasSubstr(from));
    if (!from.empty()) kernel["kernel.cu"] = replace_all(kernel["kernel.cu"], from, to);
    return kernel;
  }

  const std::string python_ = " --python " + test_python();
};

TEST_F(PythonTarget, TheReadmesExampleRehearsesFromNoKernel) {
  const WarmPython python("torch._dynamo");
  const std::string code = read_file(kRepository / "examples/route.py");
  write_file(path("my öps/route.py"), "\xEF\xBB\xBF" + replace_all(code, "\n", "\r\n"));
  // It takes every expert that ties for a place, which only some rows show.
  const SourceTree careless = kernel_for("route", "key == best ?", "key >> 16 == best >> 16 ?");
  write_file(path("replies/1.md"), reply({}, careless));
  write_file(path("replies/2.md"), reply({}, kernel_for("route")));
  const std::string run = "autokernel run --target 'my öps/route.py' --device cpu --no-peers ";
  EXPECT_THAT(
      output_of(run + "--allow-host-code --replies replies --repairs 0 --python " + python.path()),
      AllOf(HasSubstr("route passes its self-test"), HasSubstr("tokens from 1 to 16384")));
  EXPECT_THAT(statuses("results/route-rehearsal"),
              ElementsAre(Status::baseline, Status::incorrect, Status::kept));
  EXPECT_THAT(output_of("autokernel show 1 --target route"), HasSubstr("in out0 and out1"));
  EXPECT_THAT(output_of("autokernel prompt --target 'my öps/route.py'"), HasSubstr(code));

  // On another machine, naming the file is consent to a run that holds no other code.
  const std::string moved =
      "XDG_CACHE_HOME=$PWD/moved autokernel export --no-bench --out moved/fast --target "
      "'my öps/route.py' --python " +
      python.path();
  const fs::path other = path("other");
  fs::copy(path("results/route-rehearsal"), other, fs::copy_options::recursive);
  const auto plant = [](const fs::path& folder, const char* name, const char* text) {
    const std::string hash = read_run(folder).value().info.target_hash;
    write_file(folder / "target" / name, text);
    write_file(folder / "run.json",
               replace_all(read_file(folder / "run.json"), hash,
                           hash_target(read_target_folder(folder / "target", {}))));
  };
  plant(other, "numpy.py", "print('hello')\n");
  plant(path("results/route-rehearsal"), "note.md", "As an earlier version put it.\n");
  expect_refusal(moved + " --run other", "Python code that you have not chosen to run");
  EXPECT_THAT(output_of(moved), HasSubstr("Wrote fast_route"));

  expect_refusal(run + "--allow-host-code --tolerance rtol=0.1", "--tolerance contradicts");
  write_file(path("my öps/route.py"), replace_all(code, "topk(8)", "topk(4)"));
  expect_refusal(run + "--allow-host-code", "is not the one that the run");
  for (const std::string command : {"replay 2", "export --out fast --no-bench"}) {
    expect_refusal("XDG_CACHE_HOME=$PWD/elsewhere autokernel " + command + " --target route",
                   "Python code that you have not chosen to run");
  }
}

TEST_F(PythonTarget, UpdatesInPlaceBehindALauncherAndWithoutKeys) {
  write_file(path("op.py"), read_file(kRepository / "examples/add_rms_norm.py") +
                                "import os\nassert 'OPENAI_API_KEY' not in os.environ\n");
  write_kernel_folder(path("right"), kernel_for("add_rms_norm"));
  write_kernel_folder(path("fixed_eps"), kernel_for("add_rms_norm", "call.eps", "1e-6f"));
  const std::string report = output_of(
      "OPENAI_API_KEY=secret autokernel check right fixed_eps --target op.py:add_rms_norm "
      "--shape tokens=2 --device cpu --launcher env" +
          python_,
      1);
  EXPECT_THAT(report, AllOf(HasSubstr("right: passed"), HasSubstr("fixed_eps: incorrect"),
                            HasSubstr("times the allowed error in x")));
}

TEST_F(PythonTarget, JudgesManyOperationsAndKnownCheats) {
  output_of("PYTHONPATH='" AUTOKERNEL_SOURCE_DIR "/src/torch' " +
            test_python_unittest("torch", "test_verdicts test_targets"));
}

TEST_F(PythonTarget, SaysWhatIsMissing) {
  write_file(path("op.py"), "import torch\n");
  write_file(path("bare/torch.py"), "raise ImportError('no such module')\n");
  const std::string test = "autokernel targets test --device cpu ";
  expect_refusal("PYTHONPATH=$PWD/bare " + test + "op.py" + python_, "cannot import PyTorch");
  expect_refusal(test + "op.py --python ./none", "with --python PATH");
  expect_refusal(test + "op.py --python false", "false ended without an answer (exit code 1)");
  expect_refusal(test + "other.py", "other.py");
  expect_refusal(test + "op.py --tolerance 0.1", "such as rtol=0.02,atol=0.002");
  expect_refusal(test + "rmsnorm --tolerance rtol=0.1", "--tolerance goes with");
}

TEST(PythonSource, TakesAlongTheFilesThatItImports) {
  const TemporaryFolder folder;
  write_file(folder.path() / "19_ReLU.py", "import os.path, near as n\nfrom far import unused\n");
  for (const char* name : {"near.py", "path.py", "unused.py", "farther.py"}) {
    write_file(folder.path() / name, "import near\n");
  }
  write_file(folder.path() / "far.py", "def f():\n    import farther  # not unused\n");
  const PythonSource source = read_python_source((folder.path() / "19_ReLU.py:Model").string());
  EXPECT_EQ(source.name, "op-19-relu-model");
  EXPECT_EQ(source.entry, "Model");
  using testing::Key;
  EXPECT_THAT(source.files,
              ElementsAre(Key("far.py"), Key("farther.py"), Key("near.py"), Key("reference.py")));
}

TEST(PythonSource, FindsADefinitionsWorkloadsInItsSet) {
  const TemporaryFolder set;
  const fs::path definition = set.path() / "definitions/gather/take.json";
  write_file(definition, R"({"reference": "", "inputs": {"x": {"dtype": "float32"}, "at": {}}})");
  EXPECT_THAT([&] { read_python_source(definition); },
              testing::ThrowsMessage<Error>(HasSubstr("has no workloads")));
  write_file(set.path() / "workloads/gather/take.jsonl",
             R"({"workload": {"inputs": {"x": {"path": "blob/x"}, "at": {"path": "blob/at"}}}})");
  for (const char* name : {"blob/x", "blob/at"}) write_file(set.path() / name, "data");
  using testing::Key;
  EXPECT_THAT(read_python_source(definition).files,
              ElementsAre(Key("blob/at"), Key("definition.json"), Key("workloads.jsonl")));
}

}  // namespace
}  // namespace autokernel
