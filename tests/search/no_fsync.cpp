#include <unistd.h>

/// Waiting for the disk would be most of a test's time, and only a power cut can tell.
extern "C" int fsync(int) {
  return 0;
}
