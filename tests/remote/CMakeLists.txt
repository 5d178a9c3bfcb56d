add_library(stub_driver SHARED stub_driver/driver.cpp)
set_target_properties(stub_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY stub_driver)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(remote_tests ${sources})
add_dependencies(remote_tests autokernel toy_autokernel stub_driver)
target_include_directories(remote_tests PRIVATE .. ../..)
target_precompile_headers(remote_tests REUSE_FROM test_headers)
target_compile_definitions(remote_tests PRIVATE AUTOKERNEL_BINARY_DIR="${PROJECT_BINARY_DIR}"
  AUTOKERNEL_STUB_DRIVER_DIR="$<TARGET_FILE_DIR:stub_driver>")
target_link_libraries(remote_tests PRIVATE autokernel_cli GTest::gmock GTest::gtest_main)
gtest_discover_tests(remote_tests NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60
  PROPERTIES TIMEOUT 600 LABELS remote)

add_test(NAME Ssh.RunsTheLoopAndLosesNothing
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/ssh_test.sh $<TARGET_FILE:autokernel>)
set_tests_properties(Ssh.RunsTheLoopAndLosesNothing PROPERTIES COST 20 TIMEOUT 600 LABELS remote)
