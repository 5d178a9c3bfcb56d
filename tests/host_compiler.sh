#!/bin/sh
# The tests' `c++`. The CPU device compiles hundreds of kernels, each of which would spend half its
# time on the same header, so a precompiled one is put where the compiler looks for it.
for word; do
  case $word in
    /*/autokernel/cuda_on_host.hpp) ln -s '@CMAKE_CURRENT_BINARY_DIR@/cuda_on_host.gch' "$word.gch" ;;
  esac
done
exec '@HOST_COMPILER@' "$@"
