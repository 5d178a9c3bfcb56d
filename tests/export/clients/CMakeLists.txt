# A user's project, configured by build_clients.sh in the folder that holds the two exports.
cmake_minimum_required(VERSION 3.22)
project(clients LANGUAGES C)
find_package(CUDAToolkit REQUIRED)
set(warnings -O2 -Wall -Wextra -Werror)

function(add_client name library)
  add_executable(${name} ${name}.c)
  target_compile_options(${name} PRIVATE ${warnings})
  target_link_libraries(${name} PRIVATE ${library} CUDA::cudart_static m)
endfunction()

add_library(gqa_attn SHARED IMPORTED)
set_target_properties(gqa_attn PROPERTIES
  IMPORTED_LOCATION ${CMAKE_BINARY_DIR}/export/build/libgqa_attn.so
  INTERFACE_INCLUDE_DIRECTORIES ${CMAKE_BINARY_DIR}/export/include)
add_client(refusals gqa_attn)
add_client(attend gqa_attn)

if(HAS_GPU)
  add_subdirectory(${CMAKE_BINARY_DIR}/probe ${CMAKE_BINARY_DIR}/probe/build)
  add_client(counters probe)
else()
  # The library takes seconds to build, and nothing could run it.
  add_library(counters OBJECT counters.c)
  target_compile_options(counters PRIVATE ${warnings})
  target_include_directories(counters PRIVATE ${CMAKE_BINARY_DIR}/probe/include)
  target_link_libraries(counters PRIVATE CUDA::toolkit)
endif()
