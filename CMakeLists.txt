cmake_minimum_required(VERSION 3.25)
project(autokernel VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Improves a CUDA kernel by asking a model for diffs and judging each one")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  # The host side waits on compilers, GPUs and models, so a quick build is worth more than -O3.
  add_compile_options(-O1)
endif()

# Library headers take far longer to compile than our own code, so a folder's files are compiled
# together. File-local names must therefore be unique within a folder.
option(CMAKE_UNITY_BUILD "Compile a folder's files together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

option(AUTOKERNEL_TESTS "Build the tests" ON)
option(AUTOKERNEL_WERROR "Treat warnings in the sources as errors" OFF)
option(AUTOKERNEL_PORTABLE "Compile fmt in, as each distribution has another version of it" OFF)

find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(Threads REQUIRED)
include(cmake/CudaHeaders.cmake)
include(cmake/Embed.cmake)

# One library per folder; the arguments after the folder are what it may depend on.
function(add_module name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(autokernel_${name} STATIC ${sources})
  target_include_directories(autokernel_${name} PUBLIC include)
  target_compile_options(autokernel_${name} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${AUTOKERNEL_WERROR}>:-Werror>)
  target_link_libraries(autokernel_${name} PUBLIC ${ARGN})
endfunction()

add_module(support src/support
  $<IF:$<BOOL:${AUTOKERNEL_PORTABLE}>,fmt::fmt-header-only,fmt::fmt>
  nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
add_module(edit src/edit autokernel_support)
add_module(model src/model autokernel_support CURL::libcurl)
add_module(harness harness autokernel_support cuda_headers ${CMAKE_DL_LIBS})
add_module(store src/store autokernel_harness)
add_module(export src/export autokernel_harness)
add_module(loop src/loop autokernel_edit autokernel_model autokernel_store)
add_module(report src/report autokernel_store)
add_module(cli src/cli autokernel_export autokernel_loop autokernel_report CLI11::CLI11)

embed_folders(autokernel_support kernels prompts harness include/autokernel/device
  include/autokernel/harness src/export/templates src/report/style src/model/data src/support
  include/autokernel/support)
target_compile_definitions(autokernel_support PUBLIC AUTOKERNEL_VERSION="${PROJECT_VERSION}")

add_executable(autokernel src/main.cpp)
target_link_libraries(autokernel PRIVATE autokernel_cli)
include(cmake/Package.cmake)

if(AUTOKERNEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
