// The mistakes that a first --launcher invites.
#include "src/cli/launcher_flag.hpp"

#include "product.hpp"

namespace autokernel {
namespace {

using LauncherFlag = Product;

TEST_F(LauncherFlag, EachFaultOfAScriptComesWithAFixThatWorks) {
  write_file(path("my job.sh"), "#!/bin/sh\r\nexec \"$@\"\r\n");
  const std::string doctor = "autokernel doctor --device cpu --launcher ";
  expect_refusal(doctor + "\"'my job.sh'\"", "write './my job.sh'");
  const std::string with_script = doctor + "\"'./my job.sh'\"";
  for (const std::string fix : {"chmod +x './my job.sh'", R"(sed -i 's/\r$//' './my job.sh')"}) {
    expect_refusal(with_script, "Run: " + fix);
    output_of(fix);
  }
  output_of(with_script);
}

TEST(Srun, IsAskedForOneTaskWhereverItStands) {
  using testing::ElementsAre;
  EXPECT_THAT(parse_launcher("srun -c 4", "autokernel").words,
              ElementsAre("srun", "--ntasks=1", "-c", "4"));
  EXPECT_THAT(parse_launcher("ssh login /opt/bin/srun", "autokernel").words,
              ElementsAre("ssh", "login", "/opt/bin/srun", "--ntasks=1"));
  EXPECT_THAT(parse_launcher("ssh box", "autokernel").words, ElementsAre("ssh", "box"));
}

TEST_F(LauncherFlag, DoctorFailsWhereAKernelDoesNotCompileAndRun) {
  EXPECT_THAT(output_of("autokernel doctor --device cpu --launcher env"),
              testing::ContainsRegex("rehearsal +ok .*ran rmsnorm: [0-9.]+ us"));
  write_file(path("bin/c++"), "#!/bin/sh\necho 'c++ 12'; test $1 = --version\n");
  EXPECT_THAT(output_of("chmod +x bin/c++; PATH=$PWD/bin:$PATH autokernel doctor --device cpu", 2),
              testing::ContainsRegex("rehearsal +missing"));
}

TEST_F(LauncherFlag, AFileHereDoesNotHideAProgramOnPath) {
  output_of("touch env && autokernel doctor --device cpu --launcher env");
}

TEST_F(LauncherFlag, DoctorDoesNotBlameTheToolkitForALauncher) {
  EXPECT_THAT(output_of("autokernel doctor --launcher false", 2),
              testing::AllOf(testing::ContainsRegex("worker +missing"),
                             testing::Not(testing::HasSubstr("toolkit"))));
}

TEST_F(LauncherFlag, MissingQuotesArePointedOut) {
  const std::string advice = ". A --launcher or --command of several words needs quotes";
  expect_refusal("autokernel run --launcher env A=1 B=2", "did not expect: A=1 B=2" + advice);
  expect_refusal("autokernel run --command cat --number", "did not expect: --number" + advice);
  expect_refusal("autokernel status --launcher env", "did not expect: --launcher env. See");
}

}  // namespace
}  // namespace autokernel
