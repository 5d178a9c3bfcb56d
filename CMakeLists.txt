cmake_minimum_required(VERSION 3.25)
project(autokernel VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Improves a CUDA kernel by asking an LLM for changes and judging each one")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  # The host side waits on compilers, GPUs and models, so a quick build is worth more than -O3.
  add_compile_options(-Og)
endif()

# Up to 512 MB, g++ does not stop to collect its garbage, which saves a twentieth of its time.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>)

# Library headers take far longer to compile than our own code, so a folder's files are compiled
# together. File-local names must therefore be unique within a folder.
option(CMAKE_UNITY_BUILD "Compile a folder's files together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

option(AUTOKERNEL_TESTS "Build the tests" ON)
option(AUTOKERNEL_WERROR "Treat warnings in the sources as errors" OFF)
option(AUTOKERNEL_BUILD_ONCE "Shorten the first build and lint, and lengthen rebuilds, as .ci/run does" OFF)
option(AUTOKERNEL_PORTABLE "Compile fmt in, as each distribution has another version of it" OFF)

find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/encodings.h REQUIRED)
find_package(Threads REQUIRED)
include(cmake/CudaHeaders.cmake)
include(cmake/Embed.cmake)

set(common_libraries $<IF:$<BOOL:${AUTOKERNEL_PORTABLE}>,fmt::fmt-header-only,fmt::fmt>
  nlohmann_json::nlohmann_json Threads::Threads)

# The header names parts of these versions' insides.
if(AUTOKERNEL_BUILD_ONCE AND "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}" MATCHES "^GNU 12"
   AND nlohmann_json_VERSION VERSION_EQUAL 3.11.2)
  set(shared_templates ${PROJECT_SOURCE_DIR}/cmake/shared_templates.hpp)
endif()

# A target that others REUSE_FROM: the libraries' headers and those in ARGN, parsed once.
function(precompile_headers name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # There is nothing to lint.
  target_link_libraries(${name} PRIVATE ${common_libraries})
  target_precompile_headers(${name} PRIVATE <algorithm> <chrono> <condition_variable> <deque>
    <filesystem> <fstream> <functional> <future> <random> <ranges> <regex> <set> <span> <variant>
    <fmt/format.h> <fmt/ranges.h> <nlohmann/json.hpp> ${shared_templates} ${ARGN})
endfunction()
precompile_headers(library_headers)

if(shared_templates)
  file(CONFIGURE OUTPUT shared_templates.cpp CONTENT
    "#undef AK_EXTERN\n#define AK_EXTERN\n#include \"${shared_templates}\"\n")
  add_library(shared_templates STATIC ${PROJECT_BINARY_DIR}/shared_templates.cpp)
  set_target_properties(shared_templates PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(shared_templates PRIVATE ${common_libraries})
  target_precompile_headers(shared_templates REUSE_FROM library_headers)
endif()

# Lets `target` and its users include include/autokernel/NAME, and no other part of include/.
function(publish_headers target scope name)
  set(root ${PROJECT_BINARY_DIR}/modules/${name}/include)
  file(MAKE_DIRECTORY ${root}/autokernel)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/autokernel/${name} ${root}/autokernel/${name} SYMBOLIC)
  target_include_directories(${target} ${scope} ${root})
endfunction()

# One library per folder. It sees the headers of the modules that it USES and of no other, so an
# include that points the wrong way does not compile.
function(add_module folder)
  cmake_parse_arguments(MODULE "" "" "USES;LIBRARIES" ${ARGN})
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(autokernel_${name} STATIC ${sources})
  publish_headers(autokernel_${name} PUBLIC ${name})
  target_compile_options(autokernel_${name} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${AUTOKERNEL_WERROR}>:-Werror>)
  target_precompile_headers(autokernel_${name} REUSE_FROM library_headers)
  list(TRANSFORM MODULE_USES PREPEND autokernel_)
  target_link_libraries(autokernel_${name} PUBLIC ${MODULE_USES} ${MODULE_LIBRARIES})
endfunction()

add_module(src/support LIBRARIES ${common_libraries} OpenSSL::Crypto ${CMAKE_DL_LIBS}
  $<TARGET_NAME_IF_EXISTS:shared_templates>)
target_include_directories(autokernel_support SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})

add_module(harness/core USES support)
publish_headers(autokernel_core PUBLIC kernel)
add_module(harness/backend USES core LIBRARIES cuda_headers)
# The CPU device's inner loop is here.
target_compile_options(autokernel_backend PRIVATE -O2)
set_target_properties(autokernel_backend PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
add_module(harness/compile USES backend)
add_module(harness/spec USES compile)
add_module(harness/oracle USES spec)
add_module(harness/measure USES oracle)
# A verdict waits for this one, which plans thousands of sizes.
target_compile_options(autokernel_measure PRIVATE -O1)
add_module(harness/judge USES measure)

add_module(src/conversation USES support)
add_module(src/edit USES conversation)
add_module(src/model USES conversation LIBRARIES CURL::libcurl)
add_module(src/plan USES spec)
add_module(src/store USES conversation plan)
add_module(src/report USES store)
add_module(src/export USES judge plan)
add_module(src/lab USES edit judge store)
add_module(src/agent USES lab model)
add_module(src/search USES agent)
add_module(src/cli USES export report search LIBRARIES CLI11::CLI11)

# clang-tidy reads the same headers for each module, so it gets these as one file, which is never
# built. File-local names must therefore be unique among them.
function(lint_together name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL)
  list(TRANSFORM ARGN PREPEND autokernel_)
  foreach(module IN LISTS ARGN)
    get_target_property(sources ${module} SOURCES)
    target_sources(${name} PRIVATE ${sources})
  endforeach()
  set_target_properties(${ARGN} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
  target_precompile_headers(${name} REUSE_FROM library_headers)
endfunction()
if(AUTOKERNEL_BUILD_ONCE)
  lint_together(joint_harness support core backend compile spec oracle measure judge)
  lint_together(joint_src conversation edit model plan store report lab search)
endif()

embed_folders(autokernel_support kernels prompts harness include src/export/templates
  src/model/data src/report/style src/support src/torch)
target_compile_definitions(autokernel_support PUBLIC AUTOKERNEL_VERSION="${PROJECT_VERSION}")

add_executable(autokernel src/main.cpp)
target_link_libraries(autokernel PRIVATE autokernel_cli)
target_precompile_headers(autokernel REUSE_FROM library_headers)
include(cmake/Package.cmake)

if(AUTOKERNEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
