#include "edit/sample_kernel.hpp"

namespace autokernel {
namespace {

const std::string kTileLines = "-constexpr int kTile = 64;\n+constexpr int kTile = 128;\n";
const std::string kTileDiff = "--- a/tile.cuh\n+++ b/tile.cuh\n@@ -3 +3 @@\n" + kTileLines;
const std::string kTileSearch =
    search_block("constexpr int kTile = 64;\n", "constexpr int kTile = 128;\n");
const SourceTree kWiderTile = sample_with("64", "128");
const SourceTree kSumFromOne = sample_with("sum = 0", "sum = 1");
const SourceTree kDecodeSyncsWarp = sample_with("threads();\n  out", "warp();\n  out");

TEST(Labels, AreReadHoweverTheyAreDecorated) {
  for (const std::string form : {"@: ", "**@:** ", "**@**: ", "## @\n", "### @:\n\n", "1. *@:* "}) {
    const Proposal proposal = apply_reply(
        "Sure.\n\n" + replace_all(form, "@", "Hypothesis") + "Wider\ntiles help.\n" +
            fenced_diff(kTileDiff) + replace_all(form, "@", "NOTE") + "Try 256.\n\nGood luck!",
        sample_kernel());
    EXPECT_EQ(proposal.hypothesis, "Wider tiles help.") << form;
    EXPECT_EQ(proposal.note, "Try 256.") << form;
    EXPECT_EQ(proposal.kernel, kWiderTile) << form;
  }
}

TEST(Labels, SurviveARefusal) {
  const Proposal proposal = apply_reply("Hypothesis: h\nNote: n\n```diff\n-a", sample_kernel());
  EXPECT_EQ(proposal.hypothesis + proposal.note, "hn");
  EXPECT_TRUE(proposal.has_edit);
}

TEST(Reply, DropsThinkingAndItsDrafts) {
  const std::string draft = kernel_diff("@@\n-  float sum = 0;\n+  float sum = 1;\n");
  const std::string answer = fenced_diff(kTileDiff);
  const std::vector<std::pair<std::string, std::string>> marks = {
      {"<think>", "</think>"},
      {"<Thinking>", "</Thinking>"},
      {"<reasoning>", "</reasoning>"},
      {"[THINK]", "[/THINK]"},
      {"<seed:think>", "</seed:think>"},
      {"\u25C1think\u25B7", "\u25C1/think\u25B7"},
      {"<|begin_of_thought|>", "<|end_of_thought|>"},
      {"<|START_THINKING|>", "<|END_THINKING|>"},
      {"<|channel>thought", "<channel|>"},
      {"<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"},
      {"analysisWe need speed.", "assistantfinal"},
      {"Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"},
      {"<|inner_prefix|>", "<|inner_suffix|>"},
      {"&lt;think&gt;", "&lt;/think&gt;"},
      {"Thinking...", "...done thinking."}};
  for (const auto& [opening, closing] : marks) {
    const std::string thinking = "\nHypothesis: a draft\n" + draft + "No." + closing;
    expect_applied(opening + thinking + answer, kWiderTile);
    expect_applied(thinking + answer, kWiderTile);
    EXPECT_EQ(apply_reply(opening + thinking + "Hypothesis: h", sample_kernel()).hypothesis, "h");
    expect_refused(opening + '\n' + draft, "cut off");
  }
  for (const std::string opening :
       {"<details type=\"reasoning\">\n", "<details><summary>Thinking</summary>\n"}) {
    expect_applied(opening + draft + "</details>\n" + answer, kWiderTile);
  }
  expect_applied("<details>\n" + answer + "</details>\n", kWiderTile);
  expect_applied("<|START_RESPONSE|>" + answer + "<|END_RESPONSE|>", kWiderTile);
  expect_applied(draft + "```\n</think>\n" + answer, kWiderTile);
  expect_applied("````thinking\n" + draft + "````\n" + answer, kWiderTile);
  expect_applied(std::string(trim(answer)) + "<|return|>", kWiderTile);
}

TEST(Reply, KeepsItsEditsOnBothSidesOfItsThinking) {
  expect_applied(fenced_diff(kTileDiff) + "<think>\n" + fenced_diff("-int x;\n") + "</think>\n" +
                     search_block("  float sum = 0;\n", "  float sum = 1;\n") +
                     "Note: I never write `</think>` or a[thought].",
                 sample_with("64", "128", kSumFromOne));
}

TEST(Reply, MayHaveCarriageReturnsAndAByteOrderMark) {
  expect_applied("\xEF\xBB\xBF" + replace_all(fenced_diff(kTileDiff), "\n", "\r\n"), kWiderTile);
}

TEST(Reply, MayUseAnyFenceOrNone) {
  expect_applied("````cpp\n" + kTileDiff + "````", kWiderTile);
  expect_applied("~~~\n" + kTileDiff + "~~~", kWiderTile);
  expect_applied("1. Do:\n   " + replace_all(fenced_diff(kTileDiff), "\n", "\n   "), kWiderTile);
  expect_applied("Hypothesis: h\n" + kTileDiff + "Note: n\n- a bullet\n", kWiderTile);
  expect_applied(kTileDiff + "\nThis has two effects:\n- one\n- two\n", kWiderTile);
}

TEST(Reply, MayMixFormatsAndRepeatItself) {
  SourceTree expected = sample_with("64", "128", kSumFromOne);
  expected["new.cuh"] = "int x;\n";
  expect_applied(fenced_diff(kTileDiff) + search_block("  float sum = 0;\n", "  float sum = 1;\n") +
                     "new.cuh\n```\nint x;\n```\nIn short:\n" + fenced_diff(kTileDiff),
                 expected);
}

TEST(Reply, MayChangeItsMindWhereThatLeavesOneProposal) {
  const std::string sum = search_block("  float sum = 0;\n", "  float sum = 1;\n");
  const SourceTree both = sample_with("64", "128", kSumFromOne);
  expect_applied("Wait, no.\n" + sum + "Wait for the load, with no barrier:\n" +
                     fenced_diff(kTileDiff) + "Actually, that is all.",
                 both);
  for (const char* words :
       {"The loop then takes the wider tile instead:\n", "This avoids having to redo the sum.\n",
        "For the draft tokens:\n", "And for draft_4_on_8192:\n"}) {
    expect_applied(sum + words + fenced_diff(kTileDiff), both);
  }
  expect_applied(sum + "Hypothesis: h\n" + sum + fenced_diff(kTileDiff), both);
}

TEST(Reply, MayIllustrateWithCode) {
  for (const std::string intro : {"In kernel.cu:", "`threadIdx.x`:", "The loop in `kernel.cu`"}) {
    expect_applied(intro + "\n```cuda\nfloat sum = 0;\n```\n" + fenced_diff(kTileDiff), kWiderTile);
  }
  expect_applied(fenced_diff(kTileDiff) + "So:\n```\n" + kWiderTile.at("tile.cuh") + "```\n",
                 kWiderTile);
}

TEST(Reply, MayShowItsOwnChangeBeforeAndAfter) {
  expect_applied(
      "Before:\n```\nkTile = 64\n```\nAfter:\n```\nkTile = 128\n```\n" + fenced_diff(kTileDiff),
      kWiderTile);
}

TEST(FileNames, MayBeDecoratedPrefixedOrMissing) {
  for (const std::string header :
       {"", "tile.cuh\n", "+++ b/tile.cuh\n", "--- tile.cuh\n+++ tile.cuh\n",
        "--- ./tile.cuh\t2026-01-01\n+++ `tile.cuh`\n", "--- tile.cuh.orig\n+++ tile.cuh\n",
        "--- a/results/x/best/tile.cuh\n+++ b/results/x/best/tile.cuh\n",
        "--- best/tile.cuh\n+++ mine/tile.cuh\n", "--- best/tile.cuh\n+++ ../my new.cuh\n@@\n",
        "--- /runs/x/best/tile.cuh\n+++ /dev/fd/63\n@@\n", "--- old.cuh\n+++ tile.cuh\n",
        ("diff --git a/best/tile.cuh b/new.cuh\nindex 1..2 100644\n--- a/best/tile.cuh\n+++ "
         "b/new.cuh\n")}) {
    expect_applied(fenced_diff(header + "@@ ... @@\n" + kTileLines), kWiderTile);
    expect_applied(fenced_diff(header + kTileLines), kWiderTile);
  }
}

TEST(UnifiedDiff, IgnoresWrongNumbersAndCounts) {
  expect_applied(kernel_diff("@@ -900,1 +2,77 @@\n-  float sum = 0;\n+  float sum = 1;\n\n\n"),
                 kSumFromOne);
}

TEST(UnifiedDiff, BreaksATieByAnExactNumberOrAnAnchor) {
  const std::string lines = "-  __syncthreads();\n+  __syncwarp();\n";
  expect_applied(kernel_diff("@@ -14 +14 @@\n" + lines), kDecodeSyncsWarp);
  expect_applied(kernel_diff("@@ ... @@ __global__ void decode(\n" + lines), kDecodeSyncsWarp);
}

TEST(UnifiedDiff, KeepsTheFilesOwnContext) {
  const std::string change = "-  float sum = 0;\n+  float sum = 1;\n";
  for (const std::string context :
       {"   int row = threadIdx.x;  \n\n", "  int row = threadIdx.x;\n\n",
        "   int row=threadIdx.x;\n",
        "__global__ void prefill(float* out, int n) {\n   int row = threadIdx.x;\n\n\n"}) {
    expect_applied(kernel_diff("@@\n" + context + change), kSumFromOne);
  }
  expect_applied(fenced_diff("-// Rows - per block.\n+// Rows.\n"),
                 sample_with(" \u2014 per block", ""));
}

TEST(UnifiedDiff, RemovesALeadingCommentWhenBlankLinesDiffer) {
  expect_applied(kernel_diff("@@\n-  // One row per thread.\n   int row = threadIdx.x;\n"
                             "   // Invented.\n   float sum = 0;\n"),
                 sample_with("  // One row per thread.\n", ""));
}

TEST(UnifiedDiff, RestoresIndentation) {
  expect_applied(kernel_diff("@@\n-float sum = 0;\n+float sum = 1;\n"), kSumFromOne);
  expect_applied(kernel_diff("@@\n-      float sum = 0;\n+      float sum = 1;\n"), kSumFromOne);
}

TEST(UnifiedDiff, MayJumpWithoutANewHeader) {
  const std::string start = "@@\n-  float sum = 0;\n+  float sum = 1;\n   __syncthreads();\n";
  const std::string end = "   int key = blockIdx.x;\n-  __syncthreads();\n+  __syncwarp();\n";
  const SourceTree expected = sample_with("sum = 0", "sum = 1", kDecodeSyncsWarp);
  for (const std::string gap : {"", " ...\n", "   // ... existing code ...\n"}) {
    expect_applied(kernel_diff(start + gap + end), expected);
  }
}

TEST(UnifiedDiff, MayLackAPlusSign) {
  expect_applied(
      kernel_diff("@@\n   float sum = 0;\n+  sum += 1;\n  sum += 2;\n   __syncthreads();\n"),
      sample_with("sum = 0;\n", "sum = 0;\n  sum += 1;\n sum += 2;\n"));
}

TEST(UnifiedDiff, MayCopyLineNumbers) {
  expect_applied(kernel_diff("@@\n-7 |   float sum = 0;\n+7 |   float sum = 1;\n"), kSumFromOne);
  expect_applied(search_block("7:   float sum = 0;\n", "  float sum = 1;\n"), kSumFromOne);
}

TEST(UnifiedDiff, UnescapesHtmlOnlyIfTheLiteralTextIsAbsent) {
  expect_applied(kernel_diff("@@\n-  if (row &lt; n &amp;&amp; n &gt; 0) out[row] = sum;\n"
                             "+  if (row &lt; n) out[row] = sum;\n"),
                 sample_with(" && n > 0", ""));
  expect_applied(kernel_diff("@@\n-f(&lt;\n+g(&lt;\n"), {{"kernel.cu", "g(&lt;\nf(<\n"}},
                 {{"kernel.cu", "f(&lt;\nf(<\n"}});
}

TEST(UnifiedDiff, TellsSourceFromMarkers) {
  expect_applied(kernel_diff("@@\n--- i;\n+++ i;\n@@\n ```\n-f<<<1, 1>>>();\n+g<<<1, 1>>>();\n"),
                 {{"kernel.cu", "++ i;\n```\ng<<<1, 1>>>();\n"}},
                 {{"kernel.cu", "-- i;\n```\nf<<<1, 1>>>();\n"}});
}

TEST(UnifiedDiff, MovesALineWithoutMatchingItsNewCopy) {
  expect_applied(kernel_diff("@@\n a;\n+c;\n@@\n-c;\n"), {{"kernel.cu", "a;\nc;\nb;\n"}},
                 {{"kernel.cu", "a;\nb;\nc;\n"}});
}

TEST(UnifiedDiff, AddsDeletesAndRenamesFiles) {
  const std::string entry = sample_kernel().at("kernel.cu");
  expect_applied(
      "--- a/tile.cuh\n+++ /dev/null\n--- /dev/null\n+++ b/x.h\n@@ -0,0 +1 @@\n+int x;\n"
      "\\ No newline at end of file\n",
      {{"kernel.cu", entry}, {"x.h", "int x;\n"}});
  expect_applied(
      "diff --git a/tile.cuh b/x.h\nsimilarity index 100%\nrename from tile.cuh\n"
      "rename to x.h\n",
      {{"kernel.cu", entry}, {"x.h", sample_kernel().at("tile.cuh")}});
}

TEST(SearchReplace, FindsItsFile) {
  expect_applied("tile.cuh\n```cpp\n" + kTileSearch + "```", kWiderTile);
  expect_applied("```\ntile.cuh\n" + kTileSearch + "```", kWiderTile);
  expect_applied(kTileSearch, kWiderTile);
}

TEST(SearchReplace, MayMiscountItsMarkers) {
  expect_applied(replace_all(kTileSearch, "<<<<<<< SEARCH", "<<<<< SEARCH>"), kWiderTile);
}

TEST(SearchReplace, MayMixClinesMarkersIn) {
  const std::string second =
      replace_all(search_block("  float sum = 0;\n", "  float sum = 1;\n"), "<", "-");
  const SourceTree both = sample_with("64", "128", kSumFromOne);
  expect_applied("```\n" + kTileSearch + '\n' + second + "```\n", both);
  expect_applied(kTileSearch + replace_all(second, ">", "+"), both);
}

TEST(SearchReplace, MayQuoteLoosely) {
  expect_applied(search_block("kTile = 64\n", "kTile = 128\n"), kWiderTile);
  expect_applied(search_block("\nconstexpr int kTile = 64;\n", "constexpr int kTile = 128;\n"),
                 kWiderTile);
  expect_applied(search_block("  float sum = 0;\n...\n  out[key] = 1;\n",
                              "  float sum = 1;\n...\n  out[key] = 2;\n"),
                 sample_with("] = 1", "] = 2", kSumFromOne));
}

TEST(SearchReplace, WithNothingToSearchCreatesOrAppends) {
  SourceTree expected = sample_with("64;\n", "64;\nint y;\n");
  expected["x.h"] = "int x;\n";
  expect_applied(
      "x.h\n" + search_block("", "int x;\n") + "tile.cuh\n" + search_block("", "int y;\n"),
      expected);
}

TEST(OpenAiPatch, UpdatesMovesAndAdds) {
  expect_applied(
      "apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: kernel.cu\n@@ int key = blockIdx.x;\n"
      "-  __syncthreads();\n+  __syncwarp();\n*** Update File: tile.cuh\n*** Move to: x.h\n" +
          kTileLines + "*** Add File: y.h\n+int y;\n*** End Patch\nEOF\n",
      {{"kernel.cu", kDecodeSyncsWarp.at("kernel.cu")},
       {"x.h", kWiderTile.at("tile.cuh")},
       {"y.h", "int y;\n"}});
}

TEST(OpenAiPatch, DeletesAndPinsAChunkToTheEnd) {
  expect_applied(
      "*** Begin Patch\n*** Delete File: tile.cuh\n*** Update File: kernel.cu\n }\n+int z;\n"
      "*** End of File\n*** End Patch",
      {{"kernel.cu", sample_kernel().at("kernel.cu") + "int z;\n"}});
}

TEST(WholeFile, IsNamedAboveOnOrInsideItsFence) {
  for (const std::string start :
       {"tile.cuh\n```cuda\n", "### File: `tile.cuh`\n\n```\n", "**tile.cuh** (complete):\n```\n",
        "```cpp:tile.cuh\n", "```\ntile.cuh\n"}) {
    expect_applied("Hypothesis: h\n" + start + kWiderTile.at("tile.cuh") + "```", kWiderTile);
  }
}

TEST(WholeFile, NeedsNoNameIfItIsPlainlyOneFile) {
  expect_applied("```cuda\n" + kSumFromOne.at("kernel.cu") + "```", kSumFromOne);
}

TEST(Placeholders, AreNotOrdinaryComments) {
  for (const std::string line :
       {"// Rows 0 ... 15 use the same bank.", "// The rest of the tile is unchanged.",
        "sum = sum;  // unchanged", "template <class... Rest> void f(Rest... rest);"}) {
    expect_applied(kernel_diff("@@\n   float sum = 0;\n+" + line + "\n"),
                   sample_with("sum = 0;\n", "sum = 0;\n" + line + "\n"));
  }
}

}  // namespace
}  // namespace autokernel
