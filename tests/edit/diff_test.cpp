#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "autokernel/support/error.hpp"
#include "autokernel/support/process.hpp"
#include "edit/sample_kernel.hpp"

namespace autokernel {
namespace {

std::string run_shell(const fs::path& folder, const std::string& script,
                      const std::string& input = "") {
  ProcessRequest request{
      .command = {"sh", "-c", "cd \"$0\" && " + script, folder.string()},
      .environment = environment_where([](std::string_view name) { return name == "PATH"; }),
      .input = input};
  const ProcessResult result = run_process(request);
  EXPECT_TRUE(result.succeeded()) << script << '\n' << result.errors << input;
  return result.output;
}

/// Kernels whose lines are drawn from `variety` different ones.
class RandomKernels {
 public:
  RandomKernels(unsigned seed, unsigned variety) : random_(seed), variety_(variety) {}

  std::string line() { return fmt::format("x{};\n", random_() % variety_); }

  std::string text(std::size_t lines) {
    std::string result;
    while (lines-- > 0) result += line();
    return result;
  }

  SourceTree kernel() { return {{"kernel.cu", text(60)}, {"old.h", text(3)}}; }

  SourceTree mutated(const SourceTree& kernel) {
    SourceTree result{{random_() % 2 == 0 ? "new.h" : "other.h", text(2)}};
    for (const std::string& old_line : split_lines(kernel.at("kernel.cu"))) {
      if (random_() % 12 == 0) result["kernel.cu"] += text(1 + random_() % 3);
      if (random_() % 12 != 0) result["kernel.cu"] += old_line + '\n';
    }
    return result;
  }

 private:
  std::mt19937 random_;
  unsigned variety_;
};

TEST(MakeDiff, IsCompact) {
  EXPECT_EQ(make_diff(sample_kernel(), sample_kernel()), "");
  EXPECT_EQ(make_diff(sample_kernel(), sample_with("] = 1", "] = 2")),
            "--- a/kernel.cu\n+++ b/kernel.cu\n@@ -12,5 +12,5 @@\n"
            " __global__ void decode(float* out) {\n   int key = blockIdx.x;\n   __syncthreads();\n"
            "-  out[key] = 1;\n+  out[key] = 2;\n }\n");
}

TEST(MakeDiff, IsAcceptedByGitInAFolderOfARepository) {
  const TemporaryFolder repository;
  run_shell(repository.path(), "git init -q .");
  const fs::path folder = repository.path() / "results/best";
  for (unsigned seed = 0; seed < 10; ++seed) {
    RandomKernels random(seed, 5);
    const SourceTree before = random.kernel();
    const SourceTree after = random.mutated(before);
    write_kernel_folder(folder, before);
    run_shell(folder, "git apply", make_diff(before, after));
    EXPECT_EQ(read_kernel_folder(folder), after);
  }
}

TEST(MakeDiff, SpellsEmptyFilesAndMissingLineFeeds) {
  const SourceTree before{{"a.h", ""}, {"c.h", "x\n"}, {"d.h", ""}, {"kernel.cu", "x\ny"}};
  const SourceTree after{{"b.h", ""}, {"c.h", ""}, {"d.h", "x"}, {"kernel.cu", "x\ny\n"}};
  EXPECT_EQ(apply_exact_diff(before, make_diff(before, after)), after);
  const TemporaryFolder folder;
  write_kernel_folder(folder.path(), before);
  EXPECT_EQ(run_shell(folder.path(), "git apply && ls && cat *", make_diff(before, after)),
            "b.h\nc.h\nd.h\nkernel.cu\nxx\ny\n");
}

TEST(MakeDiff, IsQuickAtTheSizeLimit) {
  const Stopwatch watch;
  for (const unsigned variety : {2U, 100'000U}) {
    RandomKernels random(1, variety);
    const std::size_t lines = kKernelLimitBytes / (variety == 2 ? 4 : 8);
    const SourceTree before{{"kernel.cu", random.text(lines)}};
    const SourceTree unrelated{{"kernel.cu", random.text(lines)}};
    EXPECT_TRUE(apply_exact_diff(before, make_diff(before, unrelated)) == unrelated);
    const SourceTree close{{"kernel.cu", "first;\n" + before.at("kernel.cu") + "last;\n"}};
    EXPECT_LT(make_diff(before, close).size(), 200U);
  }
  EXPECT_LT(watch.elapsed().count(), 20);
}

TEST(ExactDiff, ToleratesNothing) {
  const std::string diff = make_diff(sample_kernel(), sample_with("64", "128"));
  for (const std::string& damaged :
       {replace_all(diff, "-1,3", "-2,3"), replace_all(diff, "+1,3", "+1,4"),
        replace_all(diff, "once", "once "), replace_all(diff, "tile.cuh", "../tile.cuh"),
        replace_all(diff, "tile.cuh", "x.h"), replace_all(diff, "a/tile.cuh", "/dev/null"),
        replace_all(diff, "b/tile.cuh", "/dev/null"), diff.substr(0, diff.size() - 1),
        diff + "+x\n", diff + diff}) {
    EXPECT_THROW(apply_exact_diff(sample_kernel(), damaged), Error) << damaged;
  }
}

TEST(BareDiff, MayComeFromGitOrDiff) {
  SourceTree after = sample_with("sum = 0", "sum = 1");
  after["new.h"] = "int x;\n";
  after.erase("tile.cuh");
  const TemporaryFolder root;
  const std::string commit =
      "git add best && git -c user.name=a -c user.email=a@example.com commit -q";
  write_kernel_folder(root.path() / "best", sample_kernel());
  run_shell(root.path(), "cp -r best old && git init -q . && " + commit + " -m Start");
  write_kernel_folder(root.path() / "best", after);
  run_shell(root.path(), commit + " -m 'Count from one' -m '- a reason'");
  expect_applied(run_shell(root.path(), "git diff HEAD~"), after);
  expect_applied(run_shell(root.path(), "diff -ruN old best; true"), after);
  const std::string mail = run_shell(root.path(), "git format-patch -1 --stdout");
  expect_applied(mail, after);
  EXPECT_EQ(apply_reply(mail, sample_kernel()).hypothesis, "Count from one");

  after = sample_with("sum = 1", "sum = 2", after);
  write_kernel_folder(root.path() / "best", after);
  run_shell(root.path(), commit + " -m 'Count from two' -m '- a reason'");
  expect_applied(run_shell(root.path(), "git format-patch -2 --stdout"), after);
}

TEST(Property, BothReadersInvertMakeDiff) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    RandomKernels random(seed, 2 + seed % 9);
    const SourceTree before = random.kernel();
    const SourceTree after = random.mutated(before);
    const std::string diff = make_diff(before, after);
    ASSERT_EQ(apply_exact_diff(before, diff), after) << diff;
    expect_applied(seed % 2 == 0 ? diff : fenced_diff(diff), after, before);
  }
}

TEST(Property, LineNumbersDoNotMatterWhereTheTextIsUnique) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    RandomKernels random(seed, 1'000'000);
    const SourceTree before = random.kernel();
    const SourceTree after = random.mutated(before);
    std::mt19937 numbers(seed);
    std::string diff;
    for (const std::string& line : split_lines(make_diff(before, after))) {
      diff += line.starts_with("@@") ? fmt::format("@@ -{0},7 +{0},2 @@", numbers() % 80) : line;
      diff += '\n';
    }
    expect_applied(fenced_diff(diff), after, before);
  }
}

TEST(Property, DamagedRepliesGiveAValidKernelOrAReason) {
  const std::vector<std::string> pieces = split_lines(
      fenced_diff(make_diff(sample_kernel(), sample_with("out", "o"))) +
      search_block("...\n", "\n") +
      "*** Begin Patch\n*** Add File: x.h\n*** Move to: y.h\n*** End of File\n@@\nx.h\nNote:\n");
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string reply;
    for (std::size_t i = 0, at = 0; i < 25; ++i, ++at) {
      if (random() % 6 == 0) at = random();
      reply += pieces[at % pieces.size()] + '\n';
    }
    for (int i = 0; i < round % 4 * round % 50; ++i) {
      reply[random() % reply.size()] = static_cast<char>(random());
    }
    const Proposal proposal = apply_reply(reply, sample_kernel());
    ASSERT_EQ(proposal.kernel.has_value(), proposal.error.empty()) << reply;
    ASSERT_EQ(proposal.error, printable(proposal.error)) << reply;
    for (const auto& [name, text] : proposal.kernel.value_or(SourceTree())) {
      ASSERT_TRUE(is_kernel_file_name(name) && text.ends_with('\n')) << reply;
    }
  }
}

}  // namespace
}  // namespace autokernel
