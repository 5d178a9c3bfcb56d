// The real command line, loop and launchers, with a fake judge on the far side.
#include <random>

#include "autokernel/lab/lineage.hpp"
#include "cli/product.hpp"
#include "search/fakes.hpp"
#include "src/cli/flag_values.hpp"
#include "src/cli/launcher_flag.hpp"

namespace autokernel {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::Not;

class Workers : public Product {
 protected:
  Workers() {
    write_kernel_folder(path("start"), kernel_with("constexpr int a_us = 50;  // knob: 60 40 70\n"
                                                   "constexpr int b_us = 50;  // knob: 30 80 90"));
  }

  static std::string run(const std::string& flags) {
    return "toy_autokernel run --run r --from start --provider sweep " + flags;
  }

  void expect_the_best_values() const {
    const auto stored = read_run(path("r")).value();
    EXPECT_DOUBLE_EQ(stored.best().score.value(), 100.0 / 70);
    EXPECT_EQ(read_kernel_folder(path("r/best")), rebuild_kernel(stored, stored.best().id));
    EXPECT_THAT(statuses("r"),
                Each(testing::AnyOf(Status::baseline, Status::kept, Status::not_faster)));
  }
};

TEST_F(Workers, AVerdictTakesOneLaunchWhichSeesNoKey) {
  write_file(path("my launcher"), R"(echo "$@" >> launches; env >> seen; exec "$@")");
  output_of(
      "export ANTHROPIC_API_KEY=sk-0123456789abcdef COPY='Bearer sk-0123456789abcdef' "
      "OTHER_API_KEY=sk-x SSH_AUTH_SOCK=/my/agent SLURM_JOB_ID=7\n" +
      run(R"(--experiments 1 --launcher "sh 'my launcher'")"));
  // The probe, the baseline, PyTorch's times and the experiment.
  EXPECT_EQ(split_lines(read_file(path("launches"))).size(), 4);
  EXPECT_THAT(read_file(path("seen")),
              testing::AllOf(HasSubstr("SSH_AUTH_SOCK=/my/agent"), HasSubstr("SLURM_JOB_ID=7"),
                             Not(HasSubstr("sk-0123")), Not(HasSubstr("sk-x"))));
}

TEST_F(Workers, TheBinaryIsSoughtUnderItsOtherNames) {
  write_file(path("far"), R"(PATH=/nowhere; exec "$@")");
  write_file(path("like_ssh"), R"(PATH=/nowhere; eval "$*")");
  output_of(R"sh(mkdir "é dir" && cp "$(command -v autokernel)" "é dir" && PATH="$PWD/é dir:$PATH"
      autokernel doctor --device cpu --launcher 'sh far' > direct
      autokernel doctor --device cpu --launcher 'sh like_ssh' > shell
      grep -q 'toolkit *ok' direct && grep -q 'toolkit *ok' shell)sh");
}

TEST_F(Workers, SeveralDevicesReachWhatOneWould) {
  EXPECT_THAT(output_of("TOY_JUDGE_SECONDS=0.05 " + run("--device 0,1,2,3")),
              HasSubstr("worker 4 (GPU 3)"));
  expect_the_best_values();
}

TEST_F(Workers, WhatADeadWorkerHeldIsJudgedElsewhere) {
  write_file(path("dying"), R"(mkdir probed 2> /dev/null && exec "$@"
      TOY_JUDGE_SECONDS=60 exec timeout --foreground -s KILL 0.3 "$@")");
  EXPECT_THAT(output_of(run("--launcher 'sh dying' --launcher env")),
              HasSubstr("worker 2 (GPU 0 behind `env`) takes over"));
  expect_the_best_values();
}

TEST_F(Workers, UnlikeCardsAreRefused) {
  expect_refusal(run("--launcher env --launcher 'TOY_CARD=Other env'"), "both Card A");
  EXPECT_FALSE(fs::exists(path("r")));
}

TEST_F(Workers, AnUnlikeCardFromAQueueJudgesNothing) {
  // The third launch times PyTorch.
  write_file(path("queue"), R"sh(echo >> launches
      case $(wc -l < launches) in 3 | 6) export TOY_CARD=Other; esac; exec "$@")sh");
  EXPECT_THAT(output_of(run("--launcher 'sh queue'")),
              testing::ContainsRegex("and Other.*and Other"));
  expect_the_best_values();
}

TEST_F(Workers, BadFlagsAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"run --device 0,0", "twice"},
      {"run --device 0,cpu", "mixes"},
      {"run --device 0,", "gap"},
      {"run --launcher ' '", "no command"},
      {"run --launcher 'env | cat'", "one command"},
      {"run --launcher 'env $(true)'", "one command"},
      {"run --launcher 'env \"a'", "left open"},
      {"run --launcher 'env $NOT_SET'", "not set"},
      {"run --launcher 'env K=$MY_API_KEY'", "holds an API key"},
      {"run --launcher no-such-launcher", "no-such-launcher"},
      {"run --launcher false", "false autokernel --version"},
      {"run --launcher env", "NVIDIA"},
      {"check naive --device 0,1", "several workers"}};
  for (const auto& [flags, message] : cases) {
    expect_refusal("MY_API_KEY=0123456789abcdef autokernel " + flags, message);
  }
}

TEST(WorkerFlags, QuotedWordsAndListsComeBackAsTheyWent) {
  std::mt19937 random(3);
  const std::array<std::string, 10> pieces = {"a", " ", "'", "\"", "$", "é", ";", "*", "\\", "~"};
  for (int round = 0; round < 300; ++round) {
    std::vector<std::string> words = {"ssh"};
    std::string text = "ssh";
    std::string list = "0";
    for (auto count = random() % 4; count > 0; --count) {
      std::string& word = words.emplace_back("w");
      for (auto length = random() % 6; length > 0; --length)
        word += pieces[random() % pieces.size()];
      text += " '" + replace_all(word, "'", R"('\'')") + "'";
      list += fmt::format(",{:>{}}", words.size() - 1, 1 + random() % 2);
    }
    ASSERT_EQ(parse_launcher(text, "autokernel").words, words) << text;
    ASSERT_EQ(parse_devices(list).back().index, words.size() - 1) << list;
  }
}

}  // namespace
}  // namespace autokernel
