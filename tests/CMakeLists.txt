find_package(GTest REQUIRED)
include(GoogleTest)

add_compile_options(-O0)
precompile_headers(test_headers <gmock/gmock.h>)
target_link_libraries(test_headers PRIVATE GTest::gmock)

# One executable per folder, built from its *.cpp and linked with LIBRARIES.
function(add_suite name)
  cmake_parse_arguments(SUITE "" "" "LIBRARIES;PROPERTIES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE . ..)
  target_precompile_headers(${name}_tests REUSE_FROM test_headers)
  target_compile_definitions(${name}_tests PRIVATE
    AUTOKERNEL_SOURCE_DIR="${PROJECT_SOURCE_DIR}" AUTOKERNEL_BINARY_DIR="${PROJECT_BINARY_DIR}")
  target_link_libraries(${name}_tests PRIVATE ${SUITE_LIBRARIES} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name}_tests NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 600 LABELS "${name}" ${SUITE_PROPERTIES})
endfunction()

add_suite(support LIBRARIES autokernel_support)
add_suite(edit LIBRARIES autokernel_edit)
add_suite(harness LIBRARIES autokernel_judge autokernel_edit)
add_suite(gpu LIBRARIES autokernel_judge autokernel_edit PROPERTIES RESOURCE_LOCK gpu)
add_dependencies(gpu_tests autokernel)
add_suite(store LIBRARIES autokernel_store)
add_suite(report LIBRARIES autokernel_report)
add_suite(search LIBRARIES autokernel_search)
add_suite(export LIBRARIES autokernel_export autokernel_edit autokernel_store)
add_dependencies(export_tests autokernel)
add_subdirectory(export)

add_subdirectory(server)
if(TARGET reply_server)
  add_suite(model LIBRARIES autokernel_model reply_server)
endif()

add_suite(cli LIBRARIES autokernel_cli $<TARGET_NAME_IF_EXISTS:reply_server>)
add_executable(toy_autokernel cli/toy/main.cpp search/no_fsync.cpp)
target_include_directories(toy_autokernel PRIVATE . ..)
target_link_libraries(toy_autokernel PRIVATE autokernel_cli)
add_dependencies(cli_tests autokernel toy_autokernel)
if(TARGET reply_server)
  target_compile_definitions(cli_tests PRIVATE AUTOKERNEL_HAS_REPLY_SERVER)
  add_executable(nights EXCLUDE_FROM_ALL ../benchmarks/nights.cpp)
  target_include_directories(nights PRIVATE .)
  target_compile_definitions(nights PRIVATE AUTOKERNEL_BINARY_DIR="${PROJECT_BINARY_DIR}")
  target_link_libraries(nights PRIVATE autokernel_search reply_server GTest::gmock GTest::gtest_main)
  add_dependencies(nights autokernel toy_autokernel)
endif()

add_subdirectory(remote)

add_suite(install LIBRARIES autokernel_judge)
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
