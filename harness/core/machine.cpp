#include "autokernel/core/machine.hpp"

#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

std::string describe_kind(const Machine& machine) {
  return fmt::format("{} (sm_{}, {} multiprocessors, NVRTC {})", machine.name, machine.capability,
                     machine.multiprocessors, machine.nvrtc);
}

}  // namespace

void require_alike(const Machine& first, const Machine& other) {
  if (describe_kind(first) == describe_kind(other)) return;
  throw Error(
      "one run cannot use both {} and {}, since what is faster on one may be slower on the other. "
      "Have --device and --launcher name one kind of card, with one NVRTC.",
      describe_kind(first), describe_kind(other));
}

}  // namespace autokernel
