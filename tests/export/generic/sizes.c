/* Prints what a generic export makes of some sizes and addresses. Run it with no GPU visible. */
#include <stdio.h>

#include "packed.h"

static _Alignas(128) char memory[256];

static void call(int64_t rows, int64_t columns, const void* x) {
  const packed_size size = {.rows = rows, .columns = columns};
  const packed_tensors tensors = {.weights = memory, .x = x, .y = memory};
  const packed_status status = packed_forward(&size, &tensors, NULL, 0, NULL);
  printf("%d %s\n", status, packed_last_error());
}

int main(void) {
  packed_size size = packed_default_size();
  size.rows = 3;
  packed_bytes bytes;
  if (packed_tensor_bytes(&size, &bytes) != PACKED_OK) return 1;
  printf("%zu %zu %zu\n", bytes.weights, bytes.x, bytes.y);

  call(0, 256, memory);
  call(1, 300, memory);
  call(1 << 24, 256, memory);
  call(1, 256, NULL);
  call(1, 256, memory + 16);
  call(1, 256, memory);
  return packed_tensor_bytes(NULL, &bytes) != PACKED_INVALID_ARGUMENT;
}
