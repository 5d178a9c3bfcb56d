cmake_minimum_required(VERSION 3.22)
project(my_op LANGUAGES CXX)

# A rehearsal: the C++ compiler reads the CUDA source through the stand-ins in src/host.
add_library(my_op SHARED src/api.cu)
set_source_files_properties(src/api.cu PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-xc++;-include;autokernel/cuda_on_host.hpp")
target_include_directories(my_op PRIVATE src/host)
target_compile_options(my_op PRIVATE -std=c++20 -w -fvisibility=hidden)

# The kernels of a model's package share one build of the scheduler.
set(scheduler my_op_scheduler)
if(OUTER_PACKAGE_FOLDER)
  string(MAKE_C_IDENTIFIER ${OUTER_PACKAGE_FOLDER}scheduler scheduler)
endif()
if(NOT TARGET ${scheduler})
  add_library(${scheduler} OBJECT src/cpu_grid.cc)
  target_include_directories(${scheduler} PRIVATE src src/host)
  target_compile_options(${scheduler} PRIVATE -std=c++20 -O2 -w -fPIC -fvisibility=hidden)
endif()
# Each file that includes the stand-ins defines their variables, which none of them uses.
target_link_options(my_op PRIVATE LINKER:--allow-multiple-definition)
target_link_libraries(my_op PRIVATE ${scheduler} ${CMAKE_DL_LIBS})
