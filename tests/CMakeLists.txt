find_package(GTest REQUIRED)

add_compile_options(-O0)
link_libraries(GTest::gmock) # All share the flags of the precompiled header.
precompile_headers(test_headers <gmock/gmock.h>)

# One executable per folder, built from its *.cpp, linked with LIBRARIES and needing the targets in
# RUNS. They compile much the same templates, so with AUTOKERNEL_BUILD_ONCE all but those APART
# share one.
function(add_suite name)
  cmake_parse_arguments(SUITE APART "" "LIBRARIES;RUNS;DEFINES" ${ARGN})
  set(program ${name}_tests)
  if(AUTOKERNEL_BUILD_ONCE AND NOT SUITE_APART)
    set(program joint_tests)
  endif()
  if(NOT TARGET ${program})
    add_executable(${program})
    target_include_directories(${program} PRIVATE . ..)
    target_precompile_headers(${program} REUSE_FROM test_headers)
    target_compile_definitions(${program} PRIVATE
      AUTOKERNEL_SOURCE_DIR="${PROJECT_SOURCE_DIR}" AUTOKERNEL_BINARY_DIR="${PROJECT_BINARY_DIR}")
    target_link_libraries(${program} PRIVATE GTest::gtest_main)
    set(list ${CMAKE_CURRENT_BINARY_DIR}/${program}.xml)
    add_custom_command(TARGET ${program} POST_BUILD
      COMMAND ${program} --gtest_list_tests --gtest_output=xml:${list} >/dev/null)
    set_property(DIRECTORY APPEND PROPERTY test_programs ${program})
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  target_sources(${program} PRIVATE ${sources})
  target_compile_definitions(${program} PRIVATE ${SUITE_DEFINES})
  target_link_libraries(${program} PRIVATE ${SUITE_LIBRARIES})
  # The joint program takes longest to compile, and would not begin until these are linked.
  if(SUITE_RUNS AND NOT program STREQUAL joint_tests)
    add_dependencies(${program} ${SUITE_RUNS})
  endif()
endfunction()

add_suite(edit LIBRARIES autokernel_edit)
add_suite(store LIBRARIES autokernel_store)
add_suite(report LIBRARIES autokernel_report)
add_suite(search LIBRARIES autokernel_search)
add_suite(export LIBRARIES autokernel_export autokernel_edit autokernel_store RUNS autokernel)
add_subdirectory(export)

add_subdirectory(server)
if(TARGET reply_server)
  add_suite(model LIBRARIES autokernel_model reply_server)
endif()

add_suite(cli LIBRARIES autokernel_cli $<TARGET_NAME_IF_EXISTS:reply_server>
  RUNS autokernel toy_autokernel DEFINES $<$<TARGET_EXISTS:reply_server>:AUTOKERNEL_HAS_REPLY_SERVER>)
add_executable(toy_autokernel cli/toy/main.cpp search/no_fsync.cpp)
target_include_directories(toy_autokernel PRIVATE . ..)
target_link_libraries(toy_autokernel PRIVATE autokernel_cli)
target_precompile_headers(toy_autokernel REUSE_FROM test_headers)
if(TARGET reply_server)
  add_executable(nights EXCLUDE_FROM_ALL ../benchmarks/nights.cpp)
  target_include_directories(nights PRIVATE .)
  target_compile_definitions(nights PRIVATE AUTOKERNEL_BINARY_DIR="${PROJECT_BINARY_DIR}")
  target_link_libraries(nights PRIVATE autokernel_search reply_server GTest::gtest_main)
  target_precompile_headers(nights REUSE_FROM test_headers)
  add_dependencies(nights autokernel toy_autokernel)
endif()

add_subdirectory(remote)
add_suite(remote LIBRARIES autokernel_cli RUNS autokernel toy_autokernel stub_driver
  DEFINES AUTOKERNEL_STUB_DRIVER_DIR="$<TARGET_FILE_DIR:stub_driver>")

add_suite(install LIBRARIES autokernel_judge)

# The first two have a main of their own, and the last an fsync.
add_suite(harness APART LIBRARIES autokernel_judge autokernel_edit)
add_suite(gpu APART LIBRARIES autokernel_judge autokernel_edit RUNS autokernel)
add_suite(support APART LIBRARIES autokernel_support)

get_directory_property(test_programs test_programs)
configure_file(list_tests.cmake.in list_tests.cmake @ONLY)
set_directory_properties(PROPERTIES TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/list_tests.cmake)

# What host_compiler.sh needs. The flags are compile_for_host's; with others it would go unused.
find_program(HOST_COMPILER c++)
configure_file(host_compiler.sh bin/c++ @ONLY)
set(stand_ins ${PROJECT_SOURCE_DIR}/harness/compile/host_include/autokernel/cuda_on_host.hpp)
set(host_runtime ${PROJECT_SOURCE_DIR}/include/autokernel/kernel/host_runtime.hpp)
add_custom_command(OUTPUT cuda_on_host.gch DEPENDS ${stand_ins} ${host_runtime}
  COMMAND ${CMAKE_COMMAND} -E make_directory host/autokernel
  COMMAND ${CMAKE_COMMAND} -E copy ${host_runtime} host/autokernel
  COMMAND ${HOST_COMPILER} -std=c++20 -O2 -w -fno-strict-aliasing -fno-math-errno
    -fvisibility=hidden -fPIC -Ihost -xc++-header ${stand_ins} -o cuda_on_host.gch)
add_custom_target(host_header ALL DEPENDS cuda_on_host.gch)

add_test(NAME Packages.WorkFromAnEmptyFolder
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/packages_test.sh ${PROJECT_BINARY_DIR})
set_tests_properties(Packages.WorkFromAnEmptyFolder PROPERTIES TIMEOUT 600 LABELS install)

set(faults ${CMAKE_CURRENT_SOURCE_DIR}/faults/run.py --binary $<TARGET_FILE:autokernel> --seed 1)
add_test(NAME Faults.SampleOnTheCpu COMMAND ${faults} --device cpu --count 8 --controls 0)
add_test(NAME Faults.SampleOnTheGpu COMMAND ${faults} --count 100 --jobs 8)
set_tests_properties(Faults.SampleOnTheCpu PROPERTIES TIMEOUT 600 LABELS faults COST 10)
set_tests_properties(Faults.SampleOnTheGpu PROPERTIES
  TIMEOUT 1800 LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu)

add_test(NAME ExampleRun.CompilesAsRecorded WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND autokernel replay --compile-only --run results/example)
set_tests_properties(ExampleRun.CompilesAsRecorded PROPERTIES TIMEOUT 900 LABELS example)
