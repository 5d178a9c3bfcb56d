add_library(stub_driver SHARED stub_driver/driver.cpp)
set_target_properties(stub_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY stub_driver)

add_test(NAME Ssh.RunsTheLoopAndLosesNothing
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/ssh_test.sh $<TARGET_FILE:autokernel>)
set_tests_properties(Ssh.RunsTheLoopAndLosesNothing PROPERTIES COST 20 TIMEOUT 600 LABELS remote)
