#pragma once

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                           \
  do {                                                               \
    if (!(condition)) {                                              \
      printf("%s:%d: FAILED: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                       \
    }                                                                \
  } while (0)

#define CUDA(call) REQUIRE((call) == cudaSuccess)

/* Ends the program as a skipped test unless the first GPU has this compute capability. */
static inline void skip_without_gpu(long capability) {
  struct cudaDeviceProp gpu;
  if (cudaGetDeviceProperties(&gpu, 0) == cudaSuccess && gpu.major * 10 + gpu.minor == capability) {
    return;
  }
  printf("skipped: there is no GPU of capability %ld\n", capability);
  exit(77);
}
