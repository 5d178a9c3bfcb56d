#include "autokernel/support/text.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"

namespace autokernel {
namespace {

TEST(Text, NormalizesLineEndsAndMarks) {
  EXPECT_EQ(normalize_text("\xEF\xBB\xBFx\r\ny\rz\n"), "x\ny\nz\n");
}

TEST(Text, ReplacesEachByteThatIsNotUtf8) {
  EXPECT_EQ(valid_utf8("x\u00E9\u20AC\U0001F600"), "x\u00E9\u20AC\U0001F600");
  for (const std::string bytes :
       {"\x80", "\xC0\x80", "\xE2\x82", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_EQ(valid_utf8(bytes), replace_all(std::string(bytes.size(), '?'), "?", "\uFFFD"));
  }
}

TEST(Text, KeepsControlCharactersFromTheTerminal) {
  EXPECT_EQ(printable("a\tb\n\x1B[2J\r\u2028"), "a\tb\n\uFFFD[2J\uFFFD\uFFFD");
  EXPECT_EQ(single_line(" a \t\r\n b\a "), "a b\uFFFD");
  EXPECT_EQ(single_line(" \n"), "");
}

TEST(Text, ShortensBetweenCharacters) {
  EXPECT_EQ(shorten("abcde", 5), "abcde");
  EXPECT_EQ(shorten("abcdef", 5), "ab...");
  EXPECT_EQ(shorten("a\u20ACbcd", 6), "a...");
  EXPECT_EQ(shorten("abcdef", 2), "..");
  EXPECT_EQ(shorten("a", 0), "");
}

TEST(Text, TrimsSplitsAndReplaces) {
  EXPECT_EQ(trim("\n a b\t"), "a b");
  EXPECT_THAT(split_lines("a\n\nb\n"), testing::ElementsAre("a", "", "b"));
  EXPECT_THAT(split_lines("a"), testing::ElementsAre("a"));
  EXPECT_THAT(split_lines(""), testing::IsEmpty());
  EXPECT_EQ(replace_all("aba", "a", "aa"), "aabaa");
  EXPECT_EQ(replace_all("ab", "", "x"), "ab");
}

TEST(Hash, MatchesThePublishedSha256Example) {
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Hash, Base64RoundTripsEveryLength) {
  EXPECT_EQ(encode_base64("foob"), "Zm9vYg==");
  for (std::string bytes; bytes.size() < 100; bytes += static_cast<char>(bytes.size() * 64)) {
    EXPECT_EQ(decode_base64(encode_base64(bytes)), bytes);
  }
}

TEST(Hash, RefusesWhatIsNotBase64) {
  for (const char* text : {"Zm9", "Zm9*", "====", "Zg==Zg==", "Zg==\n"}) {
    EXPECT_THROW(decode_base64(text), Error) << text;
  }
}

}  // namespace
}  // namespace autokernel
