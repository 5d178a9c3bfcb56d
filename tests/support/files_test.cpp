#include "autokernel/support/files.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <unistd.h>

#include <algorithm>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel {
namespace {

auto throws_error_with(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

class Files : public testing::Test {
 protected:
  fs::path at(const std::string& name) const { return folder_.path() / name; }
  auto reading_kernel() const {
    return [this] { read_kernel_folder(at("")); };
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(Files, AreReplacedWholeInNewFolders) {
  const std::string bytes("a\0\r\n", 4);
  write_file(at("x/y/file"), "longer old content");
  write_file(at("x/y/file"), bytes);
  EXPECT_EQ(read_file(at("x/y/file")), bytes);
  EXPECT_EQ(std::distance(fs::directory_iterator(at("x/y")), {}), 1);
}

TEST_F(Files, ThatAreNotUtf8AreRefusedAndNeverGarbled) {
  using namespace std::string_literals;
  for (const std::string& bytes :
       {"a\n// 5 \xB5s\n"s, "a\nb\0c\0"s, "a\n\xFF\xFEx\0"s, "a\n\xEF"s}) {
    write_file(at("file"), bytes);
    EXPECT_THAT([&] { read_text(at("file")); }, throws_error_with("line 2, is not Unicode"));
  }
  write_file(at("file"), "\xEF\xBB\xBF\u00B5s \uFFFD\r\n");
  EXPECT_EQ(read_text(at("file")), "\u00B5s \uFFFD\n");
  // As PowerShell's > and Notepad's "UTF-16 BE" write it.
  for (const std::string& bytes : {"\xFF\xFE\xB5\0s\0\r\0\n\0"s, "\xFE\xFF\0\xB5\0s\0\r\0\n"s}) {
    write_file(at("file"), bytes);
    EXPECT_EQ(read_text(at("file")), "\u00B5s\n");
  }
}

TEST_F(Files, AreNotWrittenThroughALink) {
  write_file(at("mine"), "mine");
  fs::create_symlink(at("mine"), at("file"));
  fs::create_symlink(at("mine"), at(fmt::format("file.{}.partial", gettid())));
  write_file(at("file"), "new");
  EXPECT_EQ(read_file(at("mine")) + read_file(at("file")), "minenew");
}

TEST_F(Files, ThatCannotBeReadAreNamed) {
  write_file(at("big"), std::string(1025, 'x'));
  EXPECT_EQ(read_file(at("big"), 1025).size(), 1025U);
  EXPECT_THAT([&] { read_file(at("big"), 1024); }, throws_error_with("limit of 1 KiB"));
  EXPECT_THAT([&] { read_file(at("absent")); }, throws_error_with("absent: No such file"));
  EXPECT_THAT([&] { read_file(at("")); }, throws_error_with("Is a directory"));
}

TEST_F(Files, ThatCannotBeWrittenLeaveNothingBehind) {
  write_file(at("folder/file"), "old");
  EXPECT_THAT([&] { write_file(at("folder/file/x"), ""); }, throws_error_with("cannot write"));
  EXPECT_THAT([&] { write_file(at("folder"), ""); }, throws_error_with("cannot write"));
  EXPECT_EQ(read_file(at("folder/file")), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(at("")), {}), 1);
}

TEST_F(Files, OfANewFolderAreAllWrittenOrNone) {
  EXPECT_THROW(write_new_folder(at("out"), {{"a/b", ""}, {"c", ""}, {"c/d", ""}}), Error);
  write_new_folder(at("out"), {{"c", "first"}});
  EXPECT_THAT([&] { write_new_folder(at("out"), {{"c", ""}}); }, throws_error_with("empty"));
  EXPECT_EQ(read_file(at("out/c")), "first");
}

TEST_F(Files, InATemporaryFolderGoWithIt) {
  fs::path path;
  {
    const TemporaryFolder folder;
    path = folder.path();
    write_file(path / "x/y", "");
  }
  EXPECT_FALSE(fs::exists(path));
}

TEST_F(Files, OfAKernelAreNormalizedSourceOnly) {
  write_file(at("kernel.cu"), "a\r\nb");
  write_file(at("README.md"), "");
  for (const char* stray : {".swap.cu", "kernel (1).cu", "kernel - Copy.cu"})
    write_file(at(stray), "");
  EXPECT_EQ(read_kernel_folder(at("")), (SourceTree{{"kernel.cu", "a\nb\n"}}));
}

TEST_F(Files, OfAKernelReplaceOnlyItsOldSource) {
  const SourceTree kernel{{"kernel.cu", "a\n"}};
  write_file(at("old.cuh"), "");
  write_file(at("README.md"), "");
  write_kernel_folder(at(""), kernel);
  EXPECT_EQ(read_kernel_folder(at("")), kernel);
  EXPECT_TRUE(fs::exists(at("README.md")));
}

TEST_F(Files, OfAKernelNeedAFolderAndAnEntry) {
  EXPECT_THAT([&] { read_kernel_folder(at("absent")); }, throws_error_with("cannot read"));
  EXPECT_THAT(reading_kernel(), throws_error_with("has no kernel.cu"));
}

TEST_F(Files, OfAKernelMayNotBeLinks) {
  write_file(at("kernel.cu"), "");
  fs::create_symlink(at("kernel.cu"), at("link.h"));
  EXPECT_THAT(reading_kernel(), throws_error_with("not a plain file"));
}

TEST_F(Files, OfAKernelMayBeGivenSinglyAndBringWhatTheyInclude) {
  const std::string entry = "#include \"a.cuh\"\n#include \"b.cuh\"\n";
  write_file(at("my new.CU"), entry);
  write_file(at("a.cuh"), "# include \"a.cuh\"\n");
  write_file(at("unused.cuh"), "");
  SourceTree expected{{"kernel.cu", entry}, {"a.cuh", "# include \"a.cuh\"\n"}};
  EXPECT_EQ(read_kernel_folder(at("my new.CU")), expected);
  expected["b.cuh"] = "old\n";
  EXPECT_EQ(read_kernel_file(at("my new.CU"), {{"kernel.cu", ""}, {"b.cuh", "old\n"}}), expected);
  EXPECT_THAT([&] { read_kernel_file(at("unused.cuh"), expected); },
              throws_error_with("no file of the kernel"));
}

TEST_F(Files, OfAKernelAreLimitedInSizeAndNumber) {
  const std::string half(kKernelLimitBytes / 2, 'x');
  write_kernel_folder(at(""), {{"kernel.cu", half}, {"x.h", half}});
  EXPECT_THAT(reading_kernel(), throws_error_with("past the limit"));
  SourceTree many{{"kernel.cu", ""}};
  while (many.size() <= kKernelLimitFiles) many[std::to_string(many.size()) + ".h"];
  write_kernel_folder(at(""), many);
  EXPECT_THAT(reading_kernel(), throws_error_with("past the limit"));
}

TEST(SourceTree, AllowsOnlyPlainSourceNames) {
  for (const char* name : {"kernel.cu", "a-b_2.v1.cuh", "x.h", "x.hpp"}) {
    EXPECT_TRUE(is_kernel_file_name(name)) << name;
  }
  for (const char* name :
       {"", ".cu", "../x.cu", "/x.cu", "a/x.cu", "-x.cu", "x.cpp", "\u00E9.cu"}) {
    EXPECT_FALSE(is_kernel_file_name(name)) << name;
  }
}

TEST(SourceTree, HashCoversNamesAndContents) {
  const std::string hash = hash_tree({{"a.h", "x"}, {"b.h", ""}});
  EXPECT_EQ(hash, hash_tree({{"b.h", ""}, {"a.h", "x"}}));
  EXPECT_NE(hash, hash_tree({{"a.h", ""}, {"b.h", "x"}}));
  EXPECT_NE(hash, hash_tree({{"a.h", "x"}, {"c.h", ""}}));
}

TEST(Embedded, FilesEqualTheirSources) {
  const SourceTree kernels = embedded_tree("kernels");
  ASSERT_FALSE(kernels.empty());
  for (const auto& [name, text] : kernels) {
    EXPECT_EQ(text, read_file(fs::path(AUTOKERNEL_SOURCE_DIR) / "kernels" / name)) << name;
    EXPECT_EQ(text, embedded_file("kernels/" + name)) << name;
  }
}

TEST(Embedded, ListsSubfoldersOnceAndInOrder) {
  const std::vector<std::string> names = embedded_subfolders("kernels/gqa-attn");
  EXPECT_THAT(names, testing::Contains("naive"));
  EXPECT_EQ(std::adjacent_find(names.begin(), names.end(), std::greater_equal<>()), names.end());
}

TEST(Embedded, HasNothingUnderOtherNames) {
  EXPECT_THROW(embedded_file("absent"), std::out_of_range);
  EXPECT_THAT(embedded_tree("kern"), testing::IsEmpty());
}

}  // namespace
}  // namespace autokernel
