#include <gmock/gmock.h>

#include "autokernel/spec/scored_shapes.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "autokernel/store/run_writer.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

class TargetCopy : public testing::Test {
 protected:
  void start_run(const Target& target, bool keeps_copy = true) const {
    RunWriter writer(folder_);
    writer.start({.target = target.name, .parameters = target.parameters},
                 target.kernels.at("naive"), keeps_copy ? &target : nullptr);
    writer.record({.score = 1}, "", {}, "slot");
  }

  Target reopened() const { return read_run(folder_).value().target(); }

  TemporaryFolder root_;
  fs::path folder_ = root_.path() / "run";
};

TEST_F(TargetCopy, OutlivesTheUsersFolderAndAMove) {
  const Target mine = scaffold_target(root_.path() / "mine", builtin_target("rmsnorm"));
  start_run(mine);
  fs::remove_all(root_.path() / "mine");
  fs::rename(folder_, root_.path() / "moved");
  folder_ = root_.path() / "moved";
  write_file(folder_ / "target/target.cu", replace_all(mine.files.at("target.cu"), "\n", "\r\n"));
  EXPECT_EQ(reopened().files, mine.files);
  EXPECT_FALSE(reopened().is_builtin);
}

TEST_F(TargetCopy, PassesOverWhatAFileManagerLeavesBesidePython) {
  Target target = builtin_target("rmsnorm");
  target.files[kSignatureFile] = "{}\n";
  target.files["reference.py"] = "pass\n";
  start_run(target);
  for (const char* name : {"._reference.py", "reference (1).py", "reference - Copy.py"})
    write_file(folder_ / "target" / name, "\xFF");
  EXPECT_EQ(reopened().files, target.files);
}

TEST_F(TargetCopy, KeepsTheUsersShapesAndStaysBuiltIn) {
  Target target = builtin_target("rmsnorm");
  set_shapes(target, {"rows=5,width=1536,weight=3"});
  start_run(target);
  const Target own = reopened();
  EXPECT_TRUE(own.is_builtin);
  ASSERT_EQ(own.gpu_sizes.scored.size(), 1);
  EXPECT_EQ(own.gpu_sizes.scored[0].name, "rows_5_width_1536");
  EXPECT_EQ(own.gpu_sizes.scored[0].weight, 3);
}

TEST_F(TargetCopy, IsNoticedWhenChangedOrGone) {
  start_run(builtin_target("gqa-attn", {{"kv_heads", 4}}));
  EXPECT_TRUE(reopened().is_builtin);
  EXPECT_EQ(reopened().parameters.at("kv_heads"), 4);
  write_file(folder_ / "target/reference.cuh", "// Anything goes.\n");
  EXPECT_THAT([&] { reopened(); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("was changed")));
  fs::remove_all(folder_ / "target");
  EXPECT_THAT([&] { reopened(); }, testing::ThrowsMessage<Error>(testing::HasSubstr("is missing")));
}

TEST_F(TargetCopy, IsNotTrustedForABuiltinTargetsName) {
  Target impostor = builtin_target("rmsnorm");
  impostor.files["target.cu"] += "// More.\n";
  start_run(impostor);
  EXPECT_FALSE(reopened().is_builtin);
}

TEST_F(TargetCopy, KeepsThePtxHeadersThatTheRunBeganWith) {
  Target older = builtin_target("rmsnorm");
  older.ptx_headers.at("sm80.cuh") += "// Since removed.\n";
  start_run(older);
  EXPECT_EQ(contract_headers(reopened()), contract_headers(older));
  EXPECT_TRUE(reopened().is_builtin);
  EXPECT_FALSE(has_shipped_ptx_headers(reopened()));
  write_file(folder_ / "target/autokernel/ptx/sm80.cuh", shipped_ptx_headers().at("sm80.cuh"));
  EXPECT_THAT([&] { reopened(); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("was changed")));
}

TEST_F(TargetCopy, GetsTheShippedPtxHeadersIfItHasNone) {
  Target older = builtin_target("rmsnorm");
  older.ptx_headers.clear();
  start_run(older);
  EXPECT_EQ(contract_headers(reopened()), contract_headers(builtin_target("rmsnorm")));
  EXPECT_TRUE(has_shipped_ptx_headers(reopened()));
}

TEST_F(TargetCopy, IsTheBuiltinTargetInARunThatHasNone) {
  start_run(builtin_target("gqa-attn", {{"kv_heads", 4}}), false);
  EXPECT_THAT(read_file(folder_ / "run.json"), testing::Not(testing::HasSubstr("target_hash")));
  EXPECT_EQ(reopened().files, builtin_target("gqa-attn").files);
  EXPECT_EQ(reopened().parameters.at("kv_heads"), 4);
}

}  // namespace
}  // namespace autokernel
