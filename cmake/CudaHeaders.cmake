# Defines the target cuda_headers. The driver and NVRTC are opened at run time, so the build needs
# only their headers, and remembers where it saw them as the first place to look.
find_package(CUDAToolkit QUIET)

# scripts/setup makes .toolkit only when the toolkit of an earlier build does not suit.
file(GLOB fetched_toolkit CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/.toolkit/include/nvrtc.h)
if(fetched_toolkit OR NOT EXISTS "${AUTOKERNEL_CUDA_INCLUDE_DIR}/nvrtc.h")
  unset(AUTOKERNEL_CUDA_INCLUDE_DIR CACHE)
endif()
# NVIDIA's wheels, which scripts/setup unpacks into .toolkit, have no nvcc for find_package to see.
find_path(AUTOKERNEL_CUDA_INCLUDE_DIR nvrtc.h
  HINTS ${PROJECT_SOURCE_DIR}/.toolkit ENV CUDA_HOME ENV CUDA_PATH ${CUDAToolkit_INCLUDE_DIRS}
        /usr/local/cuda /opt/cuda
  PATH_SUFFIXES include)
if(NOT AUTOKERNEL_CUDA_INCLUDE_DIR OR NOT EXISTS ${AUTOKERNEL_CUDA_INCLUDE_DIR}/cuda.h)
  message(FATAL_ERROR "cuda.h and nvrtc.h were not found. Run scripts/setup, or install the CUDA "
                      "Toolkit (12 or 13) and set CUDA_HOME to its folder.")
endif()
cmake_path(GET AUTOKERNEL_CUDA_INCLUDE_DIR PARENT_PATH cuda_root)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${AUTOKERNEL_CUDA_INCLUDE_DIR})
target_compile_definitions(cuda_headers INTERFACE AUTOKERNEL_BUILD_CUDA_ROOT="${cuda_root}")
