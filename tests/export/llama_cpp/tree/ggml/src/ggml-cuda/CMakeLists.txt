set_source_files_properties(mmvq.cu mmq-few.cu PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -xc++)
add_executable(ggml-cuda mmvq.cu mmq-few.cu calls.cc)
target_link_libraries(ggml-cuda PRIVATE ggml-base)
