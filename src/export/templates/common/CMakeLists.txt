target_include_directories(my_op PUBLIC include PRIVATE src)
# A graph calls back into the library when it is destroyed, so the library is never unloaded.
target_link_options(my_op PRIVATE LINKER:-z,nodelete)

if(SKBUILD)
  install(TARGETS my_op DESTINATION ${OUTER_PACKAGE_FOLDER}my_op)
else()
  install(TARGETS my_op)
  install(DIRECTORY include/ TYPE INCLUDE)
endif()
