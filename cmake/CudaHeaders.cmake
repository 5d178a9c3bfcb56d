# Defines the target cuda_headers. The driver and NVRTC are opened at run time, so the build needs
# only their headers, and remembers where it saw them as the first place to look.

# scripts/setup makes .toolkit only when the toolkit of an earlier build does not suit.
file(GLOB fetched_toolkit CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/.toolkit/include/nvrtc.h)
if(fetched_toolkit OR NOT EXISTS "${AUTOKERNEL_CUDA_INCLUDE_DIR}/nvrtc.h")
  execute_process(COMMAND bash -c "source scripts/toolkit.sh; find_toolkit"
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(AUTOKERNEL_CUDA_INCLUDE_DIR "${found}/include" CACHE PATH "Holds cuda.h and nvrtc.h" FORCE)
endif()
if(NOT EXISTS "${AUTOKERNEL_CUDA_INCLUDE_DIR}/nvrtc.h")
  message(FATAL_ERROR "cuda.h and nvrtc.h were not found. Run scripts/setup, or install the CUDA "
                      "Toolkit (12 or 13) and set CUDA_HOME to its folder.")
endif()
cmake_path(GET AUTOKERNEL_CUDA_INCLUDE_DIR PARENT_PATH cuda_root)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${AUTOKERNEL_CUDA_INCLUDE_DIR})
target_compile_definitions(cuda_headers INTERFACE AUTOKERNEL_BUILD_CUDA_ROOT="${cuda_root}")
