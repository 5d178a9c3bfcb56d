cmake_minimum_required(VERSION 3.22)
project(my_op LANGUAGES CXX)

# A rehearsal: the C++ compiler reads the CUDA source through the stand-ins in src/host.
add_library(my_op SHARED src/api.cu src/cpu_grid.cc)
set_source_files_properties(src/api.cu PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-xc++;-include;autokernel/cuda_on_host.hpp")
set_source_files_properties(src/cpu_grid.cc PROPERTIES COMPILE_OPTIONS -O2)
target_include_directories(my_op PRIVATE src/host)
target_compile_options(my_op PRIVATE -std=c++20 -w -fvisibility=hidden)
# Each file that includes the stand-ins defines their variables, which none of them uses.
target_link_options(my_op PRIVATE LINKER:--allow-multiple-definition)
target_link_libraries(my_op PRIVATE ${CMAKE_DL_LIBS})
