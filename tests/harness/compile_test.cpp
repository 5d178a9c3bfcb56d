// What the compiler may read, and what is read from its output.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <random>

#include "autokernel/harness/build.hpp"
#include "autokernel/harness/compiler.hpp"
#include "autokernel/harness/confinement.hpp"
#include "autokernel/harness/rejection.hpp"
#include "autokernel/harness/shipped.hpp"
#include "autokernel/harness/toolkit_search.hpp"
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
    const std::string log = compile_for_gpu({"#include \"" + name + "\"\n"}, 80).log;
    _exit(log.find("the_secret_key") == std::string::npos ? kKept : kLeaked);
  }

  [[noreturn]] void export_including(const std::string& name) const {
    fs::create_directory(folder_.path() / "scratch");
    setenv("TMPDIR", (folder_.path() / "scratch").c_str(), 1);
    // As in a home whose bin/ has a wrapper.
    const fs::path wrapper = folder_.path() / "bin/nvcc";
    write_file(wrapper,
               fmt::format("#!/bin/sh\nexec '{}' \"$@\"\n", find_tool("nvcc").value().string()));
    fs::permissions(wrapper, fs::perms::owner_all);
    setenv("PATH", (wrapper.parent_path().string() + ':' + std::getenv("PATH")).c_str(), 1);
    const std::string log = compile_as_exported({"#include \"" + name + "\"\n"}, 80).log;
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
  EXPECT_EXIT((lose_landlock(), export_including(absolute_name())),
              testing::ExitedWithCode(kLeaked), "");
  EXPECT_EXIT(export_including(absolute_name()), testing::ExitedWithCode(kKept), "");
}

TEST_F(Secret, InTheWorkingFolderIsKeptWithoutLandlock) {
  EXPECT_EXIT((lose_landlock(), compile_including(".env")), testing::ExitedWithCode(kKept), "");
}

TEST(Globals, AreUnreachableOnlyIfNamedNowhereButInTheirDefinition) {
  EXPECT_THAT(find_unreachable_globals(".global .align 4 .b8 unused[4] = {1};\n"
                                       ".global .align 4 .u32 used = 1;\n"
                                       ".global .align 4 .b8 pointed_at[4] = {1};\n"
                                       ".global .align 8 .u64 pointer = generic(pointed_at);\n"
                                       ".global .align 4 .u32 use = 1;\n"
                                       ".visible .global .u32 exported = 1;\n"
                                       "ld.global.u32 %r1, [used+0];\n"),
              ElementsAre("pointer", "unused", "use"));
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
  const SourceTree kernel = find_kernel("gqa-attn", "best", {.capability = GetParam()});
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
  for (const std::string& target : builtin_target_names()) {
    for (const std::string& name : shipped_kernel_names(target)) {
      for (const auto& [file, text] : embedded_tree(fmt::format("kernels/{}/{}", target, name))) {
        EXPECT_THAT(text, testing::Not(testing::ContainsRegex("cp.async.c[ag][^;]*cache_hint")))
            << target << '/' << name << '/' << file;
      }
    }
  }
}

}  // namespace
}  // namespace autokernel
