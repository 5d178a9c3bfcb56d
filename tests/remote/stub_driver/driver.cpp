// As much of libcuda as a worker calls before it has a context. CUDA_VISIBLE_DEVICES gives the
// cards their address, so that each test has its own. Cards 2 and 3 are MIG slices of card 0.
#include <cstdio>
#include <cstdlib>
#include <cstring>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned /*flags*/) {
  return 0;
}

int cuDeviceGet(int* card, int index) {
  *card = index;
  return 0;
}

int cuDeviceGetPCIBusId(char* address, int bytes, int card) {
  std::snprintf(address, bytes, "%s.%d", std::getenv("CUDA_VISIBLE_DEVICES"), card < 2 ? card : 0);
  return 0;
}

int cuDeviceGetName(char* name, int bytes, int card) {
  std::snprintf(name, bytes, "NVIDIA H100 80GB HBM3%s", card < 2 ? "" : " MIG 1g.10gb");
  return 0;
}

int cuDeviceGetUuid_v2(char* id, int card) {
  std::memset(id, card, 16);
  return 0;
}

// As driver 535 does.
int cuDriverGetVersion(int* version) {
  *version = 12020;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
