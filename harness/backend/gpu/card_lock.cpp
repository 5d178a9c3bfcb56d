#include "autokernel/backend/card_lock.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "autokernel/backend/cuda_driver.hpp"
#include "autokernel/support/stop.hpp"

namespace autokernel {
namespace {

int held_card = -1;

/// Other users must be able to open it, and Linux refuses O_CREAT on another's file in /tmp.
int open_lock_file(const std::string& path) {
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  constexpr mode_t kReadableByAll = 0644;
  const int created = open(path.c_str(), kFlags | O_CREAT | O_EXCL, kReadableByAll);
  if (created < 0) return open(path.c_str(), kFlags);
  fchmod(created, kReadableByAll);
  return created;
}

void wait_for_flock(int file, int kind, const std::function<void()>& on_wait) {
  constexpr Seconds kRetryInterval{0.01};
  constexpr int kTriesPerReport = 500;
  for (int tries = 0; flock(file, kind | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++tries) {
    if (tries % kTriesPerReport == 0) on_wait();
    sleep_unless_stopped(kRetryInterval);
  }
}

}  // namespace

std::optional<fs::path> card_lock_path(int index) {
  CUdevice card = 0;
  std::array<char, 32> address{};
  std::array<char, 256> name{};
  CUuuid id{};
  if (AK_TRY_CUDA(cuInit, 0) != CUDA_SUCCESS ||
      AK_TRY_CUDA(cuDeviceGet, &card, index) != CUDA_SUCCESS ||
      AK_TRY_CUDA(cuDeviceGetPCIBusId, address.data(), static_cast<int>(address.size()), card) !=
          CUDA_SUCCESS ||
      AK_TRY_CUDA(cuDeviceGetName, name.data(), static_cast<int>(name.size()), card) !=
          CUDA_SUCCESS ||
      AK_TRY_CUDA(cuDeviceGetUuid_v2, &id, card) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  // Slices share their card's address, but not its multiprocessors, cache or memory.
  std::string slice;
  if (std::string_view(name.data()).find(" MIG ") != std::string_view::npos) {
    slice = "-";
    for (const char byte : id.bytes)
      slice += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  // Not TMPDIR, which differs between users and between a scheduler's jobs.
  return fmt::format("/tmp/autokernel-gpu-{}{}.lock", address.data(), slice);
}

void lock_card(const fs::path& path, bool exclusive, const std::function<void()>& on_wait) {
  unlock_card();
  // Whoever is next holds this, or a stream of overlapping checks could keep a timing out for good.
  const int turn = open_lock_file(path.string() + ".next");
  wait_for_flock(turn, LOCK_EX, on_wait);
  held_card = open_lock_file(path);
  wait_for_flock(held_card, exclusive ? LOCK_EX : LOCK_SH, on_wait);
  close(turn);
}

void unlock_card() {
  if (held_card >= 0) close(std::exchange(held_card, -1));
}

}  // namespace autokernel
