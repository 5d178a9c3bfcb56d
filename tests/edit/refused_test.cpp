#include <random>

#include "autokernel/support/stop.hpp"
#include "edit/sample_kernel.hpp"

namespace autokernel {
namespace {

const std::string kSumHunk = "@@\n-  float sum = 0;\n+  float sum = 1;\n";

std::string repeated(const std::string& text, std::size_t count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

TEST(Refusal, OfAReplyWithoutAnEdit) {
  for (const std::string reply : {"", "Hypothesis: none.", "Like so:\n```cuda\nint x;\n```\n",
                                  "```\n// kernel.cu\n  float sum = 1;\n```\n"}) {
    expect_refused(reply, "holds no edit");
    EXPECT_FALSE(apply_reply(reply, sample_kernel()).has_edit);
  }
}

TEST(Refusal, OfAnAmbiguousHunk) {
  for (const std::string header :
       {"@@\n", "@@ -11 +11 @@\n", "@@ -13 +13 @@\n", "@@ -99 +99 @@\n"}) {
    expect_refused(kernel_diff(header + "-  __syncthreads();\n"),
                   "kernel.cu, hunk 1: its old lines match 2 places (lines 8, 14)");
  }
  expect_refused(search_block("x = 1\n", "x = 2\n"), "meant for a.h or kernel.cu",
                 {{"a.h", "int x = 1;\n"}, {"kernel.cu", "x = 1;\n"}});
  expect_refused(search_block("float* out\n", "half* out\n"), "match 2 places");
  expect_refused(kernel_diff("@@ -7,0 +8 @@\n+  sum = 2;\n"), "nothing shows where they go");
  expect_refused(fenced_diff("-x;\n"), "meant for a.h or kernel.cu",
                 {{"a.h", "x;\n"}, {"kernel.cu", "x;\n"}});
}

TEST(Refusal, OfOneHunkRefusesAllAndShowsTheClosestLines) {
  const std::string reply =
      kernel_diff(kSumHunk + "@@\n   int key = blockIdx.y;\n-  out[key] = 1;\n");
  expect_refused(reply, "kernel.cu, hunk 2: ");
  expect_refused(reply, "the first to differ is `int key = blockIdx.y;`");
  expect_refused(reply, "\n  int key = blockIdx.x;\n");
  expect_refused(fenced_diff("-constexpr int kTile = 32;\n"), "tile.cuh, hunk 1");
}

TEST(Refusal, OfTwoProposalsOrOfAFileThatUndoesAnEdit) {
  const std::string tile = "tile.cuh\n```\n#pragma once\nconstexpr int kTile = 8;\n```\n";
  expect_refused("Hypothesis: a\n" + kernel_diff(kSumHunk) + "No.\nHypothesis: b\n" + tile,
                 "two hypotheses");
  for (const char* mark :
       {"<answer>\n", "</draft>\n", "## Final Response\n", "**Final diff:**\n", "Hypothesis: a\n",
        "Wait, that spills.\n", "That is slow. Actually, the tile is at fault:\n", "**Option B**\n",
        "Let me shrink the tile instead:\n"}) {
    expect_refused(kernel_diff(kSumHunk) + mark + tile, "may be a draft");
    // The answer repeats one of two drafts.
    expect_refused(kernel_diff(kSumHunk) + tile + mark + tile, "may be a draft");
  }
  expect_refused(search_block("kTile = 64\n", "kTile = 32\n") + tile, "which that would undo");
  expect_refused(tile + replace_all(tile, "8", "16"), "which that would undo");
  expect_refused("Only in mine: new.cuh\n--- kernel.cu\n+++ kernel.cu\n" + kSumHunk, "diff -ruN");
}

TEST(Reply, IsAppliedWholeOrNotAtAll) {
  // Each spells a change of OLD to NEW in FILE, well or badly.
  const std::vector<std::string> forms = {
      "--- a/FILE\n+++ b/FILE\n@@ -1 +1 @@\n-OLD\n+NEW\n",
      "--- a/FILE\n+++ b/FILE\n@@\n NEW\n",
      "@@\n-OLD\n+NEW\n",
      "-OLD\n+NEW\n",
      "- OLD\n+ NEW\n",
      "    --- a/FILE\n    +++ b/FILE\n    @@ -1 +1 @@\n    -OLD\n    +NEW\n",
      "> @@ -1 +1 @@\n> -OLD\n> +NEW\n",
      "*** Begin Patch\n*** Update File: FILE\n-OLD\n+NEW\n*** End Patch\n",
      "*** Begin Patch\n*** Edit File: FILE\nNEW\n*** End Patch\n",
      "FILE\n<<<<<<< SEARCH\nOLD\n=======\nNEW\n>>>>>>> REPLACE\n",
      "------- SEARCH\nOLD\n=======\nNEW\n+++++++ REPLACE\n",
      "<<<<<<< SEARCH\nOLD\n=======\nNEW\n",
      "<<< SEARCH\nOLD\n===\nNEW\n>>> REPLACE\n",
      "<<<<<<< search\nOLD\n=======\nNEW\n>>>>>>> replace\n",
      "<<<<<<< HEAD\nOLD\n=======\nNEW\n>>>>>>> updated\n",
      "OLD\n=======\nNEW\n>>>>>>> REPLACE\n",
      "7c7\n< OLD\n---\n> NEW\n",
      "<edit><search>OLD</search><replace>NEW</replace></edit>\n",
      "{\"old_string\": \"OLD\", \"new_string\": \"NEW\"}\n",
      "SEARCH:\nOLD\nREPLACE:\nNEW\n",
      "<search>\nOLD\n</search>\n<replace>\nNEW\n</replace>\n"};
  const std::vector<std::string> joints = {"", "\n", "\nThen this.\n", "```\n```\n",
                                           "```\nAnd:\n```cpp\n"};
  std::mt19937 random(7);
  const auto change = [&](const char* file, const char* from, const char* to) {
    const std::string& form = forms[random() % forms.size()];
    return replace_all(replace_all(replace_all(form, "FILE", file), "OLD", from), "NEW", to);
  };
  int applied = 0;
  for (int round = 0; round < 2000; ++round) {
    const std::string& joint = joints[random() % joints.size()];
    std::string reply = change("kernel.cu", "  float sum = 0;", "  float sum = 1;") + joint;
    reply += change("kernel.cu", "  out[key] = 1;", "  out[key] = 2;");
    if (joint.starts_with("```") || random() % 2 == 0) reply = "```\n" + reply + "```\n";
    const Proposal proposal = apply_reply(reply, sample_kernel());
    if (!proposal.kernel) continue;
    ++applied;
    const std::string& text = proposal.kernel->at("kernel.cu");
    ASSERT_THAT(text, testing::AllOf(testing::HasSubstr("sum = 1;"), testing::HasSubstr("] = 2;")))
        << reply;
  }
  EXPECT_GT(applied, 100);
}

TEST(Refusal, OfAnUnnamedNewFileBesideAnotherEdit) {
  expect_refused(search_block("kTile = 64\n", "kTile = 32\n") + "```\n" +
                     sample_with("sum = 0", "sum = 1").at("kernel.cu") + "```\n",
                 "new version of kernel.cu");
}

TEST(Refusal, OfAChangeThatIsOnlyDescribed) {
  expect_refused(
      kernel_diff(kSumHunk) + "Find:\n```\nkTile = 64\n```\nReplace with:\n```\nkTile = 8\n```\n",
      "`kTile = 64` is only described");
}

TEST(Refusal, SaysWhenTheNewTextIsAlreadyThere) {
  expect_refused(kernel_diff(kSumHunk), "already there, at line 7",
                 sample_with("sum = 0", "sum = 1"));
}

TEST(Refusal, PointsToTheRightFile) {
  expect_refused(kernel_diff("@@\n-constexpr int kTile = 64;\n"), "are in tile.cuh");
  expect_refused("--- x.h\n+++ x.h\n" + kSumHunk, "no file x.h; it has kernel.cu, tile.cuh");
  expect_refused("diff --git a/tile.cuh b/kernel.cu\nrename from tile.cuh\n", "which exists");
}

TEST(Refusal, OfAGuessAtWhatWasMeant) {
  expect_refused(kernel_diff("@@\n-  int key = blockIdx.x;\n-  out[key] = 1;\n"),
                 "not in the file");
  expect_refused(
      kernel_diff("@@\n   int key = blockIdx.x;\n+  f();\n   __sync();\n   out[key] = 1;\n"),
      "not in the file");
  expect_refused(search_block("kTile = 6\n", "kTile = 7\n"), "not in the file");
  expect_refused(search_block("a\n=======\nb\n", "c\n"), "needs exactly one");
}

TEST(Refusal, OfEveryPathOutsideTheKernel) {
  for (const std::string path :
       {"../kernel.cu", "/tmp/kernel.cu", "best/../kernel.cu", "~/kernel.cu", "..\\kernel.cu",
        "harness/judge.hpp", "CMakeLists.txt", ".x.cu"}) {
    const std::string named = path + '`';
    expect_refused("--- a/" + path + "\n+++ b/" + path + "\n" + kSumHunk, named);
    expect_refused("--- /dev/null\n+++ " + path + "\n@@\n+int x;\n", named);
    expect_refused("--- " + path + "\n+++ /dev/null\n@@\n-int x;\n", named);
    expect_refused("*** Update File: tile.cuh\n*** Move to: " + path + "\n", named);
    expect_refused(path + "\n```\nint x;\n```\n", named);
    expect_refused(path + "\n" + search_block("", "int x;\n"), named);
  }
}

TEST(Refusal, OfLinksAndBinaryContent) {
  expect_refused("diff --git a/x.h b/x.h\nnew file mode 120000\n", "links");
  expect_refused(kernel_diff(kSumHunk + '+' + '\0' + '\n'), "NUL");
  for (const std::string hidden : {"\x1b[8m", "\xE2\x80\xA8"}) {
    expect_refused(kernel_diff(kSumHunk + "+// a" + hidden + "b\n"), "control character");
  }
}

TEST(Refusal, OfPlaceholders) {
  for (const std::string line :
       {"// ... rest unchanged", "...", "// \u2026", "/* ... existing code ... */",
        "// (unchanged)", "// Rest of the kernel remains the same.", "void f() { /* ... */ }"}) {
    expect_refused(kernel_diff(kSumHunk + "+  " + line + "\n"), "stands in for code");
    expect_refused("tile.cuh\n```\n#pragma once\n" + line + "\n```", "stands in for code");
  }
}

TEST(Refusal, OfAnExcerptSentAsAWholeFile) {
  expect_refused("kernel.cu\n```\nfloat sum = 1;\n```", "looks like a part of that file");
  expect_refused("tile.cuh\n```\nconstexpr int kTile = 128;\n```", "looks like a part");
}

TEST(Refusal, OfACutOffReply) {
  expect_refused(kernel_diff(kSumHunk) + "```diff\n-  int key", "cut off");
  expect_refused("<think>\n" + kernel_diff(kSumHunk), "cut off");
  expect_refused("<<<<<<< SEARCH\n  float sum = 0;\n=======\n  float", "cut off");
  expect_refused("*** Begin Patch\n*** Update File: kernel.cu\n" + kSumHunk, "cut off");
}

TEST(Refusal, OfAnEditThatChangesNothing) {
  expect_refused(kernel_diff("@@\n   float sum = 0;\n"), "changes nothing");
  expect_refused(kernel_diff("@@\n-  float sum = 0;\n+  float sum = 0;\n"), "changes nothing");
  expect_refused("tile.cuh\n```\n" + sample_kernel().at("tile.cuh") + "```", "changes nothing");
}

TEST(Refusal, OfAKernelWithoutItsEntryFile) {
  expect_refused("*** Delete File: kernel.cu\n", "leaves no kernel.cu");
}

TEST(Limits, HoldForRepliesAndKernels) {
  expect_refused(std::string(kReplyLimitBytes + 1, 'x'), "past the limit of 2048 KiB");
  expect_refused(std::string(200'001, '\n'), "200000 lines");
  expect_refused("x.h\n```\n" + std::string(kKernelLimitBytes, 'x') + "\n```", "and 512 KiB");
  std::string files;
  for (std::size_t i = 0; i < kKernelLimitFiles; ++i) {
    files += "*** Add File: f" + std::to_string(i) + ".h\n+int x;\n";
  }
  expect_refused(files, "limit of 32 files");
}

TEST(Limits, KeepRepetitiveInputQuick) {
  const SourceTree kernel{{"kernel.cu", repeated("x\n", 100'000) + "y\n"}};
  const Stopwatch watch;
  expect_refused(kernel_diff("@@\n" + repeated("-x\n", 50'000) + "-z\n"), "not in the file",
                 kernel);
  expect_refused(kernel_diff(repeated("@@\n-y\n+y\n", 20'000)), "too many hunks", kernel);
  expect_refused(repeated("```\n", 100'000), "holds no edit");
  std::string shown = kernel_diff("@@\n-y\n+z\n");
  for (int i = 0; i < 20'000; ++i) shown += "```\n" + std::to_string(i) + "\n```\n";
  expect_refused(shown, "Send fewer", kernel);
  expect_refused(repeated("\xEF\xBB\xBF", 600'000), "holds no edit");
  EXPECT_LT(watch.elapsed().count(), 20);
}

}  // namespace
}  // namespace autokernel
