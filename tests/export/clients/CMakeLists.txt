# A user's project, configured by build_clients.sh in the folder that holds the two exports.
cmake_minimum_required(VERSION 3.22)
project(clients LANGUAGES C CUDA)
find_package(CUDAToolkit REQUIRED)

foreach(folder export probe)
  add_subdirectory(${CMAKE_BINARY_DIR}/${folder} ${CMAKE_BINARY_DIR}/${folder}/build)
endforeach()

function(add_client name library)
  add_executable(${name} ${name}.c)
  target_compile_options(${name} PRIVATE -O2 -Wall -Wextra -Werror)
  target_link_libraries(${name} PRIVATE ${library} CUDA::cudart_static m)
endfunction()

add_client(refusals gqa_attn)
add_client(attend gqa_attn)
add_client(counters probe)
