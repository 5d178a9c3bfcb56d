// A binary built with the newest headers has to run on driver 535.
#include <gmock/gmock.h>

#include <cstring>
#include <regex>

#include "autokernel/support/files.hpp"

namespace autokernel {
namespace {

// cuda.h renames a function when its version changes, and a driver lacks the names that came later.
TEST(OldDriver, HasEveryVersionOfAFunctionThatWeLookUp) {
  const std::regex in_cuda_12_0(
      "cu(Ctx(Create|Destroy|PopCurrent|PushCurrent)|Device(TotalMem|GetUuid|PrimaryCtx.*)|"
      "EventDestroy|Graph(ExecUpdate|.*KernelNode.*)|ModuleGetGlobal|"
      "Mem(Alloc|AllocHost|Free|GetInfo|GetAddressRange|Host.*|cpy[DH]to[DH].*|cpy2D.*|set.*)|"
      "Stream(BeginCapture|Destroy|GetCaptureInfo|W.*Value.*))_v2");
  const std::string binary = read_file(AUTOKERNEL_BINARY_DIR "/autokernel", 1 << 30);
  const std::regex versioned("cu[A-Z]\\w+_v\\d");
  int seen = 0;
  for (auto at = binary.find("cu"); at != std::string::npos; at = binary.find("cu", at + 1)) {
    const char* name = binary.c_str() + at;
    if (name[2] < 'A' || name[2] > 'Z' || std::strlen(name) > 64 ||
        !std::regex_match(name, versioned))
      continue;
    EXPECT_TRUE(std::regex_match(name, in_cuda_12_0)) << name;
    ++seen;
  }
  EXPECT_GT(seen, 3);
}

}  // namespace
}  // namespace autokernel
