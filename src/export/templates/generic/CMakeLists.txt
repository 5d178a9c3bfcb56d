
# The target's describe() turns a size into the kernel's problem. It is CUDA source, which the C++
# compiler reads through the stand-ins in src/host.
enable_language(CXX)
add_library(my_op_describe OBJECT src/describe.cc)
target_include_directories(my_op_describe PRIVATE src/host src target)
target_compile_options(my_op_describe PRIVATE -std=c++20 -O2 -w -fwrapv -fPIC -fvisibility=hidden)
target_link_libraries(my_op PRIVATE my_op_describe)
