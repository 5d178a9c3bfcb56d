#include <gmock/gmock.h>

#include <random>

#include "autokernel/search/knobs.hpp"
#include "autokernel/support/text.hpp"
#include "autokernel/support/text_template.hpp"

namespace autokernel {
namespace {

using testing::ElementsAre;

std::string random_text(std::mt19937& random, const std::vector<std::string>& pieces) {
  std::string text;
  for (auto count = random() % 12; count > 0; --count) text += pieces[random() % pieces.size()];
  return text;
}

TEST(Template, KeepsASectionOnlyForAValue) {
  const std::string text = "a\n{{#x}}\nx is {{x}}{{#y}}, y too{{/y}}\n{{/x}}\nb\n";
  EXPECT_EQ(fill_template(text, {{"x", "1"}, {"y", ""}}), "a\nx is 1\nb\n");
  EXPECT_EQ(fill_template(text, {{"x", ""}, {"y", "2"}}), "a\nb\n");
}

TEST(Template, RefusesAMistake) {
  for (const char* text : {"{{y}}", "{{x", "{{#x}} never closed"}) {
    EXPECT_THROW(fill_template(text, {{"x", ""}}), std::logic_error) << text;
  }
}

TEST(Template, NoValueIsExpandedOrEscapesItsFence) {
  std::mt19937 random(2);
  for (int round = 0; round < 2000; ++round) {
    const std::string value =
        'v' + random_text(random, {"{{", "}}", "x", "#", "/", "{{x}}", "`", "```", "\n"});
    ASSERT_EQ(fill_template("<{{x}}|{{x}}>", {{"x", value}}), '<' + value + '|' + value + '>');
    const std::vector<std::string> lines = split_lines(fenced(value));
    ASSERT_EQ(lines.front(), lines.back());
    ASSERT_EQ(value.find(lines.front()), std::string::npos);
  }
}

TEST(Knobs, ReadsTheFormsThatPeopleWrite) {
  const auto knobs = find_knobs({{"kernel.cu",
                                  "constexpr int kA = 64;  // knob: 32 64 128\n"
                                  "  static constexpr unsigned long kB=1u;//knob:1u,0x10, -2\n"
                                  "constexpr bool kC = kA > 1;  ///< knob: true false (try 2)\n"
                                  "// constexpr int kOff = 1;  // knob: 1 2\n"
                                  "constexpr int kPlain = 1;  // not a knob: 1 2\n"
                                  "constexpr int kEmpty = 1;  // knob: some day\n"
                                  "int variable = 1;  // knob: 1 2\n"}});
  ASSERT_EQ(knobs.size(), 3);
  EXPECT_THAT(knobs[0].choices, ElementsAre("32", "64", "128"));
  EXPECT_EQ(knobs[1].name, "kB");
  EXPECT_THAT(knobs[1].choices, ElementsAre("1u", "0x10", "-2"));
  EXPECT_EQ(knobs[2].value, "kA > 1");
  EXPECT_THAT(knobs[2].choices, ElementsAre("true", "false"));
}

TEST(Knobs, AChangeTouchesOneValueAndCanBeReadBack) {
  std::mt19937 random(3);
  int changes = 0;
  for (int round = 0; round < 5000; ++round) {
    const SourceTree kernel = {
        {"kernel.cu", random_text(random, {"constexpr int k = 1; // knob: 1 2\n", "constexpr", " k",
                                           "=", " 4", ";", "//", "// knob:", " 8", "\n", ","})}};
    const std::vector<SourceTree> next = next_knob_changes({kernel, kernel});
    if (next.empty()) continue;
    ++changes;
    const std::vector<Knob> before = find_knobs(kernel);
    const std::vector<Knob> after = find_knobs(next.front());
    ASSERT_EQ(after.size(), before.size());
    int differences = 0;
    for (std::size_t i = 0; i < after.size(); ++i) differences += after[i].value != before[i].value;
    ASSERT_EQ(differences, 1);
  }
  EXPECT_GT(changes, 500);
}

}  // namespace
}  // namespace autokernel
