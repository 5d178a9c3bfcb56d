// As much of libcuda as a worker calls before it has a context. CUDA_VISIBLE_DEVICES gives the
// cards their address, so that each test has its own.
#include <cstdio>
#include <cstdlib>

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
  std::snprintf(address, bytes, "%s.%d", std::getenv("CUDA_VISIBLE_DEVICES"), card);
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
