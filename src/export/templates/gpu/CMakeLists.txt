cmake_minimum_required(VERSION 3.22)
# A toolkit's installer leaves nvcc off the PATH.
list(APPEND CMAKE_SYSTEM_PROGRAM_PATH $ENV{CUDA_HOME}/bin /usr/local/cuda/bin)
project(my_op LANGUAGES CUDA)

add_library(my_op SHARED src/api.cu)
# The flags are spelled out, since only recent CMake knows C++20 for CUDA. nvcc compiles only host
# code here, and reads the target's header as the oldest supported GPU would. It would warn of an -O
# of its own beside the build type's.
set_target_properties(my_op PROPERTIES CUDA_ARCHITECTURES OFF CUDA_VISIBILITY_PRESET hidden)
target_compile_options(my_op PRIVATE -std=c++20 -Xcompiler=-O2 -arch=sm_80)
