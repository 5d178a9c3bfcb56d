#include "autokernel/core/machine.hpp"

#include <charconv>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

std::string describe_kind(const Machine& machine) {
  return fmt::format("{} (sm_{}, {} multiprocessors, NVRTC {})", machine.name, machine.capability,
                     machine.multiprocessors, machine.nvrtc);
}

}  // namespace

DeviceId parse_device(const std::string& text) {
  if (text == "cpu") return {DeviceId::kCpu};
  int index = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, index).ptr != end || index < 0) {
    throw Error("--device {} is not a device. Give a GPU's number, such as 0, or cpu.",
                single_line(text));
  }
  return {index};
}

void require_alike(const Machine& first, const Machine& other) {
  if (describe_kind(first) == describe_kind(other)) return;
  throw Error(
      "one run cannot use both {} and {}, since what is faster on one may be slower on the other. "
      "Have --device and --launcher name one kind of GPU, with one NVRTC.",
      describe_kind(first), describe_kind(other));
}

}  // namespace autokernel
