// Real workers on a stub of the driver, which fails once the lock is theirs.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>
#include <unistd.h>

#include "autokernel/support/error.hpp"
#include "harness/judge/protocol.hpp"

namespace autokernel {
namespace {

class CardLock : public testing::Test {
 protected:
  ~CardLock() override {
    close(file_);
    for (const fs::directory_entry& entry : fs::directory_iterator("/tmp")) {
      if (entry.path().string().starts_with(stem_ + '.')) fs::remove(entry);
    }
  }

  std::string lock_of_card_0() const { return stem_ + ".0.lock"; }

  /// In place of card 0's.
  void hold_lock_of_slice_2() {
    close(file_);
    const std::string path = stem_ + ".0-02020202020202020202020202020202.lock";
    file_ = open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0644);
  }

  /// Whether a worker has to wait while we hold card 0 with a lock of this kind.
  template <typename Job>
  bool waits(int kind, int device, const Job& job) const {
    EXPECT_EQ(flock(file_, kind), 0);
    bool has_waited = false;
    const auto on_stage = [&](const std::string& stage) {
      if (!stage.starts_with("waiting")) return;
      has_waited = true;
      flock(file_, LOCK_UN);
    };
    const std::string stubs = AUTOKERNEL_STUB_DRIVER_DIR;
    const std::string binary = AUTOKERNEL_BINARY_DIR "/autokernel";
    const JudgeOptions options{
        .device = {device},
        .on_stage = on_stage,
        .worker_command = {"env", "LD_LIBRARY_PATH=" + stubs, "CUDA_VISIBLE_DEVICES=" + address_,
                           binary, "worker"},
        .call_timeout = Seconds(0)};
    // No patience at all, which must not count against a worker that waits.
    EXPECT_THAT([&] { ask(job, options); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("cuDeviceGetCount")));
    return has_waited;
  }

  static job::Measure measuring(int runs) {
    return {.runs = runs, .target = {load_target("rmsnorm")}};
  }

 private:
  std::string address_ = fmt::format("test{}", getpid());
  std::string stem_ = "/tmp/autokernel-gpu-" + address_;
  int file_ = open(lock_of_card_0().c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0644);
};

TEST_F(CardLock, ATimingHasTheCardAloneAndChecksShareIt) {
  EXPECT_TRUE(waits(LOCK_SH, 0, measuring(1)));
  EXPECT_TRUE(waits(LOCK_EX, 0, measuring(0)));
  EXPECT_FALSE(waits(LOCK_SH, 0, measuring(0)));
}

TEST_F(CardLock, PythonStartsWithoutItAndChecksBeforeATimingShareIt) {
  const TemporaryFolder folder;
  const fs::path python = folder.path() / "python";
  // It answers only if it has started while we still hold the card.
  write_file(python, fmt::format("#!/bin/sh\nflock -n {} true || echo '{{}}' >&3\nread -r _ <&3\n",
                                 lock_of_card_0()));
  fs::permissions(python, fs::perms::owner_all);
  job::Measure job = measuring(1);
  job.target.spec.python = python;
  job.target.spec.files[kSignatureFile] = "{}";
  EXPECT_FALSE(waits(LOCK_SH, 0, job));
  EXPECT_TRUE(waits(LOCK_EX, 0, job));
}

TEST_F(CardLock, HoldsUpNeitherAProbeNorAnotherCard) {
  EXPECT_FALSE(waits(LOCK_EX, 0, job::Probe{}));
  EXPECT_FALSE(waits(LOCK_EX, 1, measuring(1)));
}

TEST_F(CardLock, IsOneForEachMigSlice) {
  hold_lock_of_slice_2();
  EXPECT_TRUE(waits(LOCK_EX, 2, measuring(1)));
  EXPECT_FALSE(waits(LOCK_EX, 3, measuring(1)));
}

}  // namespace
}  // namespace autokernel
