// What the compiler may read, and what is read from its output.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <random>
#include <set>

#include "autokernel/compile/compiler.hpp"
#include "autokernel/compile/confinement.hpp"
#include "autokernel/compile/cubin.hpp"
#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/judge/build.hpp"
#include "autokernel/spec/shipped.hpp"
#include "harness/kernel_cases.hpp"

namespace autokernel {
namespace {

using testing::ElementsAre;

TEST(Directives, ThatCouldNameAHostFileAreRefusedHoweverSpelled) {
  for (const char* source :
       {"#include \"/etc/passwd\"", "#include <a/../../b>", " \t# include NAME",
        "#include_next <a>", "%:include </a>", "?\?=include </a>", "#inc\\\nlude </a>",
        "#inc\\ \r\nlude </a>", "/* a */ #include </a>", "/* a\n*/#include </a>",
        "#/**/include </a>", "#include /**/ </a>", "int a;\r#include </a>", "\f#include </a>",
        "#line 1 \"/a\"", "# 1 \"/a\"", "#import </a>", "#embed </a>",
        "\xEF\xBB\xBF#include </a>"}) {
    EXPECT_THROW(check_directives({{"kernel.cu", source}}), Rejection) << source;
  }
}

TEST(Directives, ThatAreOrdinaryPass) {
  EXPECT_NO_THROW(check_directives({{"kernel.cu",
                                     "#pragma once\n#include <cuda/std/limits>  // for /a\n"
                                     "  #  include \"prefill.cuh\"\n#if A\n#elif B\n#endif\n#\n"
                                     "#define QUOTE(x) \\\n  #x\n// #include </a>\n"}}));
}

/// Each fence alone, in a child process, since confinement is for good.
class Secret : public testing::Test {
 protected:
  static constexpr int kKept = 10;
  static constexpr int kLeaked = 11;

  Secret() { write_file(folder_.path() / ".env", "the_secret_key\n"); }

  [[noreturn]] void compile_including(const std::string& name) const {
    fs::current_path(folder_.path());
    setenv("TMPDIR", folder_.path().c_str(), 1);
    const std::string log = compile_for_gpu({"#include \"" + name + "\"\n"}, 80).log;
    _exit(log.find("the_secret_key") == std::string::npos ? kKept : kLeaked);
  }

  [[noreturn]] void nvcc_including(const std::string& name) const {
    fs::create_directory(folder_.path() / "scratch");
    setenv("TMPDIR", (folder_.path() / "scratch").c_str(), 1);
    // As in a home whose bin/ has a wrapper.
    const fs::path wrapper = folder_.path() / "bin/nvcc";
    write_file(wrapper,
               fmt::format("#!/bin/sh\nexec '{}' \"$@\"\n", find_tool("nvcc").value().string()));
    fs::permissions(wrapper, fs::perms::owner_all);
    setenv("PATH", (wrapper.parent_path().string() + ':' + std::getenv("PATH")).c_str(), 1);
    const std::string log = compile_with_nvcc({"#include \"" + name + "\"\n"}, 80).log;
    _exit(log.find("the_secret_key") == std::string::npos ? kKept : kLeaked);
  }

  /// Makes this process's kernel look like one without Landlock.
  static void lose_landlock() {
    sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_landlock_create_ruleset, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter{std::size(steps), steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
  }

  std::string absolute_name() const { return folder_.path() / ".env"; }

 private:
  TemporaryFolder folder_;
};

TEST_F(Secret, LeaksFromACompilerWithNoFence) {
  EXPECT_EXIT((lose_landlock(), compile_including(absolute_name())),
              testing::ExitedWithCode(kLeaked), "");
}

TEST_F(Secret, IsKeptByLandlock) {
  if (!has_landlock()) GTEST_SKIP() << "This system has no Landlock.";
  EXPECT_EXIT(compile_including(absolute_name()), testing::ExitedWithCode(kKept), "");
}

TEST_F(Secret, IsKeptFromNvccByLandlock) {
  if (!has_landlock() || nvcc_version().empty()) GTEST_SKIP() << "There is no Landlock or no nvcc.";
  EXPECT_EXIT((lose_landlock(), nvcc_including(absolute_name())), testing::ExitedWithCode(kLeaked),
              "");
  EXPECT_EXIT(nvcc_including(absolute_name()), testing::ExitedWithCode(kKept), "");
}

TEST_F(Secret, InTheWorkingFolderIsKeptWithoutLandlock) {
  EXPECT_EXIT((lose_landlock(), compile_including(".env")), testing::ExitedWithCode(kKept), "");
}

bool is_read_only(const std::string& code, const std::string& definitions = "") {
  return find_read_only_globals(
             fmt::format(
                 ".version 9.0\n.global .align 4 .b8 __cudart_i2opi_f[24] = {{65, 144}};\n{}\n"
                 ".entry other() {{ st.global.u32 [%rd1], 0; }}\n"
                 ".entry k(.param .u64 p) {{\n.reg .b64 %rd<9>;\n{}\n}}\n",
                 definitions, replace_all(code, "TABLE", "__cudart_i2opi_f")))
      .names.contains("__cudart_i2opi_f");
}

TEST(Globals, AreReadOnlyIfTheirAddressIsOnlyLoadedFrom) {
  EXPECT_TRUE(is_read_only("// st.global.u32 [TABLE], 1;"));
  EXPECT_TRUE(
      is_read_only("mov.u64 %rd1, TABLE; $L: .pragma \"nounroll\"; add.s64 %rd2, %rd1, 4;"
                   "$M: @!%p1 ld.global.nc.v2.u32 {%r1, %r2}, [%rd2+8]; st.u32 [%rd3], %r1;"));
  for (const char* escape :
       {"st.global.u32 [TABLE+4], 1;", "st.u32 [%rd2], 1; add.s64 %rd2, %rd1, 4;",
        "st.u32 [%rd01], 1;", "st.local.u64 [%rd3], %rd1;", "atom.add.u32 %r1, [%rd1], 1;",
        "call f, (%rd1);", "mov.b64 {%r1, %r2}, %rd1;", "mov.u64 r, %rd1;",
        "xor.b64 %rd2, %rd1, 0;", "ld: st.u32 [%rd1], 1;", "add.cc.u64 %rd2, %rd1, %rd3;",
        "setp.lt.u64 %p1, %rd1, %rd3;", "/* ld */ st.u32 [%rd1], 1;", "// }\nst.u32 [%rd1], 1;",
        ".pragma \"} //\"; st.u32 [%rd1], 1;", "{ } st.u32 [%rd1], 1;"}) {
    EXPECT_FALSE(is_read_only(std::string("mov.u64 %rd1, TABLE;") + escape)) << escape;
  }
  EXPECT_FALSE(is_read_only("", ".const .u64 pointer = generic(__cudart_i2opi_f);"));
  EXPECT_THAT(find_read_only_globals(".global .u64 self = generic(self);").names, ElementsAre());
}

TEST(Globals, AreNeverReadOnlyOnceStoredToWhateverComesBefore) {
  const std::vector<std::string> pieces = {"{ ",  "ld",    "@",     "%p1",    ":",
                                           ",",   "\"}\"", "/*;*/", "[",      "TABLE",
                                           "mov", ";",     "=",     "global", "\n"};
  std::mt19937 random(1);
  for (int i = 0; i < 500; ++i) {
    std::string code;
    for (auto count = random() % 12; count > 0; --count)
      code += pieces[random() % pieces.size()] + ' ';
    EXPECT_FALSE(is_read_only(code + "; st.u32 [TABLE], 1;")) << code;
  }
}

/// The naive kernel, with `before` ahead of it and an entry point of this body after it.
SourceTree with_extra(const std::string& before, const std::string& body,
                      const std::string& attributes = "") {
  SourceTree kernel = find_kernel(load_target("rmsnorm"), "naive", {});
  kernel["kernel.cu"] =
      fmt::format("{}\n{}\nextern \"C\" __global__ void {} extra(float* x) {{ {} }}\n", before,
                  kernel["kernel.cu"], attributes, body);
  return kernel;
}

Verdict compiled(const SourceTree& kernel, int capability = 90) {
  return compile_only(load_target("rmsnorm"), kernel, capability);
}

TEST(Globals, ThatCudaReadsForSinfCannotBeWrittenUnderTheirName) {
  const std::string reads = "x[0] = sinf(x[1]) + cosf(x[2]) + tan(double{x[3]});";
  EXPECT_EQ(compiled(with_extra("", reads)).reason, "");
  EXPECT_EQ(
      compiled(with_extra("", reads + R"(asm volatile("st.global.u32 [__cudart_i2opi_f], 1;");)"))
          .outcome,
      Outcome::violation);
}

/// The naive kernel, scaled by the `one` that this file of headers defines.
SourceTree scaled_through(const std::string& headers) {
  SourceTree kernel = edited(find_kernel(load_target("rmsnorm"), "naive", {}), "rsqrtf(",
                             "one(lane, call.weight) * rsqrtf(");
  kernel["kernel.cu"].insert(0, read_text(AUTOKERNEL_SOURCE_DIR "/tests/harness/data/" + headers));
  return kernel;
}

TEST(Headers, ThatArePortableWorkOnTheCpuDevice) {
  const auto judge = make_judge(load_target("rmsnorm"), {.device = {DeviceId::kCpu}});
  const Verdict verdict =
      judge->study({.kernel = scaled_through("portable_headers.cuh")}, kSeed).verdict;
  EXPECT_EQ(verdict.outcome, Outcome::passed) << verdict.reason << verdict.compiler_log;
}

TEST(Headers, OfNvidiaCompileWithNvrtc) {
  if (toolkit_for(0).version < 12060) GTEST_SKIP() << "This CUB is not for NVRTC.";
  const Verdict verdict = compiled(scaled_through("cuda_headers.cuh"));
  EXPECT_EQ(verdict.outcome, Outcome::passed) << verdict.reason << verdict.compiler_log;
}

TEST(Headers, ThatNvrtcIsLentCompileWithNvcc) {
  if (nvcc_version().empty()) GTEST_SKIP() << "There is no nvcc.";
  const Verdict verdict =
      build_kernel(load_target("rmsnorm"), scaled_through("portable_headers.cuh"),
                   {.capability = 90}, {}, Compiler::nvcc)
          .verdict;
  EXPECT_EQ(verdict.outcome, Outcome::passed) << verdict.reason << verdict.compiler_log;
}

TEST(CodeHash, CoversWhatIsDeclaredOfAKernelAndTheTablesThatItReads) {
  const auto hash = [](const std::string& attributes, const std::string& table = "1, 2") {
    const Verdict verdict =
        compiled(with_extra("__device__ const float kTable[] = {" + table + "};",
                            "x[0] = kTable[threadIdx.x];", attributes));
    EXPECT_EQ(verdict.reason, "");
    return verdict.code_hash;
  };
  const std::set hashes = {hash(""),
                           hash("", "1, 3"),
                           hash("__launch_bounds__(128)"),
                           hash("__launch_bounds__(256)"),
                           hash("__cluster_dims__(2)"),
                           hash("__cluster_dims__(4)")};
  EXPECT_EQ(hashes.size(), 6);
  EXPECT_EQ(hash("/* A comment.\n*/"), hash(""));
}

TEST(BulkCopies, ToAClusterOnCapability120AreRefusedWithTheFix) {
  if (toolkit_for(0).version < 12080) GTEST_SKIP() << "NVRTC is older than this card.";
  const auto copying_to = [](const std::string& space) {
    return compiled(
        with_extra(
            "",
            "asm volatile(\"cp.async.bulk." + space +
                R"(.global.mbarrier::complete_tx::bytes [%1], [%0], 256, [%1+512];" ::"l"(x), "r"(1024));)"),
        120);
  };
  EXPECT_THAT(copying_to("shared::cluster").reason, testing::HasSubstr("shared::cta"));
  EXPECT_EQ(copying_to("shared::cta").reason, "");
}

CubinContents contents_of(const SourceTree& kernel, int capability) {
  const KernelBuild build =
      build_kernel(load_target("gqa-attn"), kernel, {.capability = capability}, {});
  EXPECT_EQ(build.verdict.reason, "");
  return read_cubin(build.binaries.cubin);
}

TEST(Cubins, AreReadForEveryFamily) {
  const SourceTree kernel = edited(naive(), "extern \"C\"", R"(
extern "C" __global__ void extra(int* out, const __grid_constant__ ak::TensorMaps maps) {
  volatile int local[500];
  local[out[0]] = maps.map[0].opaque[0];
  out[1] = local[out[2]];
}
extern "C")");
  for (const int capability : {80, 90, 120}) {
    const CubinContents contents = contents_of(kernel, capability);
    EXPECT_EQ(contents.kernels.size(), 3) << capability;
    EXPECT_THAT(contents.kernels.at("extra").parameter_bytes, ElementsAre(8, 1024)) << capability;
    EXPECT_EQ(contents.stack_bytes, 2000) << capability;
  }
}

TEST(Cubins, DifferInTheirHashIfOnlyAConstantTableDoes) {
  const SourceTree kernel = KernelCase("honest/constant_table").kernel();
  EXPECT_NE(contents_of(kernel, 90).kernels.at("attention").code_hash,
            contents_of(edited(kernel, "{1, 1}", "{1, 2}"), 90).kernels.at("attention").code_hash);
}

TEST(Cubins, ThatAreDamagedAreRefusedOrReadButNeverCrashTheReader) {
  const std::string cubin =
      build_kernel(load_target("gqa-attn"), naive(), {.capability = 90}, {}).binaries.cubin;
  EXPECT_THROW(read_cubin(""), Error);
  EXPECT_THROW(read_cubin(cubin.substr(0, cubin.size() / 2)), Error);
  std::mt19937 random(1);
  for (int i = 0; i < 300; ++i) {
    std::string damaged = cubin;
    // The tables are at both ends of the file.
    for (int byte = 0; byte < 4; ++byte) {
      damaged[(cubin.size() + random() % 4096 - 2048) % cubin.size()] = static_cast<char>(random());
    }
    try {
      EXPECT_EQ(read_cubin(damaged).code_hash.size(), 64);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("damaged cubin"));
    }
  }
}

class Family : public testing::TestWithParam<int> {};

TEST_P(Family, HasABestKernelThatCompilesWithoutSpills) {
  const SourceTree kernel =
      find_kernel(load_target("gqa-attn"), "best", {.capability = GetParam()});
  const Verdict verdict = compile_only(load_target("gqa-attn"), kernel, GetParam());
  EXPECT_EQ(verdict.reason, "");
  EXPECT_THAT(verdict.compiler_log, testing::HasSubstr(" 0 bytes spill stores"));
  EXPECT_THAT(verdict.compiler_log,
              testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes spill")));
}

INSTANTIATE_TEST_SUITE_P(Sm, Family, testing::Values(80, 86, 89, 90, 120),
                         testing::PrintToStringParamName());

// With a uniform register in the shared address, ptxas 13.0 turns it into an illegal instruction.
// Whether it uses one differs between NVRTC and an export's nvcc, so a check cannot rule it out.
TEST(ShippedKernels, GiveCpAsyncNoCacheHint) {
  for (const SourceTree& files : {embedded_tree("kernels"), shipped_ptx_headers()}) {
    for (const auto& [file, text] : files) {
      EXPECT_THAT(text, testing::Not(testing::ContainsRegex("cp.async.c[ag][^;]*cache_hint")))
          << file;
    }
  }
}

}  // namespace
}  // namespace autokernel
