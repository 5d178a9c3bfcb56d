// Real workers on a stub of the driver, which fails once the lock is theirs.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "autokernel/support/error.hpp"
#include "harness/judge/worker_client.hpp"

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

  /// In place of card 0's.
  void hold_lock_of_slice_2() {
    close(file_);
    const std::string path = stem_ + ".0-02020202020202020202020202020202.lock";
    file_ = open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0644);
  }

  /// Whether a worker has to wait while we hold card 0 with a lock of this kind.
  bool waits(int kind, const nlohmann::json& job) const {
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
        .on_stage = on_stage,
        .worker_command = {"env", "LD_LIBRARY_PATH=" + stubs, "CUDA_VISIBLE_DEVICES=" + address_,
                           binary, "worker"}};
    // No patience at all, which must not count against a worker that waits.
    EXPECT_THAT([&] { run_job(job, options, Seconds(0)); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("cuDeviceGetCount")));
    return has_waited;
  }

  static nlohmann::json measuring(int device, int runs) {
    return {{"job", "measure"}, {"device", device}, {"runs", runs}};
  }

 private:
  std::string address_ = fmt::format("test{}", getpid());
  std::string stem_ = "/tmp/autokernel-gpu-" + address_;
  int file_ = open((stem_ + ".0.lock").c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0644);
};

TEST_F(CardLock, ATimingHasTheCardAloneAndChecksShareIt) {
  EXPECT_TRUE(waits(LOCK_SH, measuring(0, 1)));
  EXPECT_TRUE(waits(LOCK_EX, measuring(0, 0)));
  EXPECT_FALSE(waits(LOCK_SH, measuring(0, 0)));
}

TEST_F(CardLock, HoldsUpNeitherAProbeNorAnotherCard) {
  EXPECT_FALSE(waits(LOCK_EX, {{"job", "machine"}, {"device", 0}}));
  EXPECT_FALSE(waits(LOCK_EX, measuring(1, 1)));
}

TEST_F(CardLock, IsOneForEachMigSlice) {
  hold_lock_of_slice_2();
  EXPECT_TRUE(waits(LOCK_EX, measuring(2, 1)));
  EXPECT_FALSE(waits(LOCK_EX, measuring(3, 1)));
}

}  // namespace
}  // namespace autokernel
