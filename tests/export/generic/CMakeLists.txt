# A user's C project. It is configured in a folder that holds an export of q4k-matvec as `packed`.
cmake_minimum_required(VERSION 3.22)
project(sizes LANGUAGES C)

add_subdirectory(${CMAKE_BINARY_DIR}/packed ${CMAKE_BINARY_DIR}/packed/build)
add_executable(sizes sizes.c)
target_compile_options(sizes PRIVATE -Wall -Wextra -Werror)
target_link_libraries(sizes PRIVATE packed)
